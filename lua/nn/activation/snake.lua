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

---@type onnx.Converter
function Snake:__onnx(call)
  local graph, alpha = call.graph, self.weight
  for dim = 1, call.input:dim() - 2 do
    alpha = alpha:unfold(dim, 1, 1)
  end
  local sine = graph:add("Sin", { graph:add("Mul", { call.x, alpha }) })
  local term = graph:add("Div", { graph:add("Mul", { sine, sine }), alpha + 1e-9 })
  return graph:add("Add", { call.x, term })
end
