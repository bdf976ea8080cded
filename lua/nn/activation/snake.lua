local check = require("nn.check")
local define = require("nn.define")
local parameters = require("nn.parameters")

---`x + sin(alpha * x)^2 / alpha`, a periodic activation for audio. The weight holds a learned
---`alpha` for each channel, which starts at 1.
---Shapes: `N x channels x *` -> the same
---@class nn.Snake: nn.Module
local Snake, Module = define("nn.Snake", "nn.Module", "Snake")

---@param channels integer
function Snake:__init(channels)
  Module.__init(self)
  self.weight, self.gradWeight = parameters.new(self, check.size(self, "channels", channels))
  self:reset()
end

function Snake:reset()
  self.weight:fill(1)
end
