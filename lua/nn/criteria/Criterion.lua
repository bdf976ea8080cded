local check = require("nn.check")
local predictions = require("nn.criteria.predictions")
local torch = require("torch")
local values = require("nn.values")

local Module = torch.getmetatable("nn.Module")
local convert = Module.type

---`nn.Criterion()` is the base of the loss functions. A subclass defines `updateOutput(input,
---target)` and `updateGradInput(input, target)`.
---Shapes: those that a subclass defines
---@class nn.Criterion
---@field output number the last loss
---@field gradInput any its gradient, shaped like the input
---@field sizeAverage? boolean whether the loss is a mean, and not a sum
---@field weights? any
---@field [string] any
local Criterion = torch.class("nn.Criterion")
Criterion.__results = Module.__results
Criterion.__construct = require("nn.arguments").construct

function Criterion:__init()
  self.output, self.gradInput = 0, torch.Tensor()
end

---Whether a model that holds this criterion may run its forward pass a second time. It cannot see
---the modules in here, which may draw random numbers or keep statistics.
---@return boolean
function Criterion:__is_repeatable()
  for _, inner in pairs(self.criterions or { self.criterion }) do
    if not Criterion.__is_repeatable(inner) then return false end
  end
  return not (self.inputModule or self.targetModule)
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

-- Batches in parts

---What the last `forward` divided its sum by, or nil if the loss is a sum. With it the losses of
---parts of a batch combine into that of the whole. By default the loss is a mean over the samples,
---unless `sizeAverage` is false, here or in a criterion that this one wraps.
---@param input nn.Value
---@param target nn.Value
---@param samples integer how many the batch holds
---@return number?
function Criterion:divisor(input, target, samples) -- luacheck: no unused args
  local criterion = self --[[@as table]]
  while type(criterion) == "table" do
    if criterion.sizeAverage == false then return nil end
    criterion = criterion.nll or criterion.criterion or (criterion.criterions or {})[1]
  end
  return samples
end

---A summand of a loss. A compound criterion has several, each normalised in its own way.
---@class nn.LossTerm
---@field loss number
---@field divisor? number
---@field output? string the name of the model's output that it is on
---@field unweighted? number the loss before that output's weight

---Runs `forward`, and lists the terms that add up to the loss.
---@param input nn.Value
---@param target nn.Value
---@param samples integer
---@return nn.LossTerm[]
function Criterion:_terms(input, target, samples)
  local loss = self:forward(input, target)
  return { { loss = loss, divisor = self:divisor(input, target, samples) } }
end

---Runs `backward` with a factor on each term.
---@param input nn.Value
---@param target nn.Value
---@param next_factor fun(): number gives them in the order of `_terms`
---@return nn.Value
function Criterion:_scaledBackward(input, target, next_factor)
  local gradient, factor = self:backward(input, target), next_factor()
  if factor == 1 then return gradient end
  return values.map_tensors(gradient, function(tensor)
    return tensor:dim() > 0 and tensor * factor or tensor
  end)
end

---The classes that the input predicts and the true ones, for accuracy. See predictions.lua.
Criterion._predictions = predictions.from_shapes

-- Types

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
