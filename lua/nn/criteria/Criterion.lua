local check = require("nn.check")
local torch = require("torch")

local Module = torch.getmetatable("nn.Module")
local convert = Module.type

---`nn.Criterion()` is the base of the loss functions. A subclass defines `updateOutput(input,
---target)` and `updateGradInput(input, target)`.
---@class nn.Criterion
---@field output number the last loss
---@field gradInput any its gradient, shaped like the input
---@field sizeAverage? boolean whether the loss is a mean, and not a sum
---@field weights? any
local Criterion = torch.class("nn.Criterion")

function Criterion:__init()
  self.output, self.gradInput = 0, torch.Tensor()
end

---@param ... any the input and the target
---@return number loss
function Criterion:updateOutput(...) -- luacheck: no unused args
  return self.output
end

---@param ... any the input and the target
---@return any gradInput
function Criterion:updateGradInput(...) -- luacheck: no unused args
  return self.gradInput
end

---@param input any
---@param target any
---@return number loss
function Criterion:forward(input, target)
  return self:updateOutput(input, target)
end

---@param input any
---@param target any
---@return any gradInput
function Criterion:backward(input, target)
  return self:updateGradInput(input, target)
end

---Runs `forward` and `backward`.
---@param input any
---@param target any
---@return number loss, any gradInput
function Criterion:__call__(input, target)
  self.output = self:forward(input, target)
  self.gradInput = self:backward(input, target)
  return self.output, self.gradInput
end

Criterion.clone = Module.clone

for _, method in ipairs({ "float", "double", "cuda", "cudaDouble", "cudaHalf" }) do
  local name = ("torch.%sTensor"):format(method:gsub("^.", string.upper))
  Criterion[method] = function(self, tensorCache)
    return self:type(name, tensorCache)
  end
end

---Converts every tensor that the criterion holds.
---@param type string such as "torch.FloatTensor"
---@param tensorCache? table keeps tensors shared across calls
---@return nn.Criterion self
function Criterion:type(type, tensorCache)
  return convert(self, check.that(self, type, "the name of a tensor type", type), tensorCache)
end
