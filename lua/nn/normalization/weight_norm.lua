---Weight normalisation: each row of a weight is learned as a direction `v` and a length `g`.
local check = require("nn.check")
local define = require("nn.define")
local formula = require("nn.formula")
local nn = require("nn.package")
local parameters = require("nn.parameters")
local substitute = require("nn.substitute")
local torch = require("torch")
local utils = require("nn.utils")

local Module = nn.Module
local per_row = formula.per_row

---What WeightNorm adds to the squared length of a direction.
local GUARD = 1e-4

---@param self nn.Module
---@param lengths torch.Tensor of the rows of `v`
---@return torch.Tensor factors what `v` is multiplied by to give the weight
local function stretch(self, lengths)
  return per_row(torch.cdiv(self.g:viewAs(lengths), lengths), self.v)
end

---Adds to the gradients of `v` and `g` what follows from that of the weight, which it overwrites.
---@param self nn.Module
---@param grad torch.Tensor shaped like `v`
---@param lengths torch.Tensor
local function distribute(self, grad, lengths)
  local along = formula.row_dots(grad, self.v):cdiv(lengths)
  self.gradG:add(along:viewAs(self.gradG))
  -- A length that is held at `eps` does not follow `v`.
  if self.eps then along:maskedFill(lengths:le(self.eps), 0) end
  grad:addcmul(-1, self.v, per_row(along:cdiv(lengths), grad)):cmul(stretch(self, lengths))
  self.gradV:add(grad:viewAs(self.gradV))
end

---@param self nn.Module
---@return torch.Tensor[] weights
---@return torch.Tensor[] gradients
local function learned(self)
  return { self.v, self.g, self.bias }, { self.gradV, self.gradG, self.bias and self.gradBias }
end

---Sharing `weight` or `gradWeight` shares what they are made from.
---@param self nn.Module
---@param other nn.Module
---@param ... string
---@return nn.Module self
local function share(self, other, ...)
  local sources = { weight = { "v", "g" }, gradWeight = { "gradV", "gradG" } }
  for _, field in ipairs({ ... }) do
    Module.share(self, other, unpack(sources[field] or { field }))
  end
  return self
end

---nn.Linear with weight normalisation.
---Shapes: `* x inputSize` -> `* x outputSize`
---@class nn.LinearWeightNorm: nn.Linear
local LinearWeightNorm, Linear = define("nn.LinearWeightNorm", "nn.Linear")

---@param inputSize integer
---@param outputSize integer
---@param bias? boolean true by default
---@param eps? number the least length of a direction; 1e-16 by default
function LinearWeightNorm:__init(inputSize, outputSize, bias, eps)
  Module.__init(self)
  self.inputSize, self.outputSize, self.eps = inputSize, outputSize, eps or 1e-16
  self.v, self.gradV = parameters.new(self, outputSize, inputSize)
  self.g, self.gradG = parameters.new(self, outputSize, 1)
  self.weight, self.norm, self.scale = self.v:clone(), self.g:clone(), self.g:clone()
  if bias ~= false then
    self.bias, self.gradBias = parameters.new(self, outputSize)
  end
  self:reset()
end

---@param stdv? number
---@return nn.LinearWeightNorm self
function LinearWeightNorm:reset(stdv)
  self.weight:resizeAs(self.v)
  Linear.reset(self, stdv)
  return self:initFromWeight()
end

---Sets `v` and `g` so that they give this weight.
---@param weight? torch.Tensor by default the module's own
---@return nn.LinearWeightNorm self
function LinearWeightNorm:initFromWeight(weight)
  self.g:copy(self.v:copy(weight or self.weight):norm(2, 2):cmax(self.eps))
  return self
end

---A module that computes what `linear` does.
---@param linear nn.Linear
---@return nn.LinearWeightNorm
function LinearWeightNorm.fromLinear(linear)
  local weight = linear.weight
  local module = nn.LinearWeightNorm(weight:size(2), weight:size(1), linear.bias ~= nil)
  module:type(torch.type(weight)):initFromWeight(weight):updateWeightMatrix()
  if linear.bias then module.bias:copy(linear.bias) end
  return module
end

---A plain layer that computes what this one does.
---@return nn.Linear
function LinearWeightNorm:toLinear()
  local linear = nn.Linear(self.inputSize, self.outputSize, self.bias ~= nil)
  self:updateWeightMatrix()
  linear:type(torch.type(self.v)).weight:copy(self.weight)
  if self.bias then linear.bias:copy(self.bias) end
  return linear
end

---Computes `weight` from `v` and `g`.
function LinearWeightNorm:updateWeightMatrix()
  self.norm = self.v:norm(2, 2):cmax(self.eps)
  self.weight:cmul(self.v, stretch(self, self.norm))
end

---@param input torch.Tensor
---@return torch.Tensor
function LinearWeightNorm:updateOutput(input)
  self:updateWeightMatrix()
  return Linear.updateOutput(self, input)
end

---@param ... any the input, gradOutput and scale
function LinearWeightNorm:accGradParameters(...)
  local grad = self.v.new():resizeAs(self.v):zero()
  substitute(self, { gradWeight = grad }, Linear.accGradParameters, ...)
  distribute(self, grad, self.norm)
end

LinearWeightNorm.__onnx = Linear.__onnx -- An export calls `evaluate` first.

function LinearWeightNorm:evaluate()
  self:updateWeightMatrix()
  Linear.evaluate(self)
end

---@return nn.Module self
function LinearWeightNorm:clearState()
  return Linear.clearState(utils.clear(self, "weight", "norm", "scale"))
end

---@return string
function LinearWeightNorm:__tostring__()
  return substitute(self, { weight = self.v }, Linear.__tostring__)
end

LinearWeightNorm.parameters, LinearWeightNorm.share = learned, share
LinearWeightNorm.defaultAccUpdateGradParameters = Module.sharedAccUpdateGradParameters
LinearWeightNorm.sharedAccUpdateGradParameters = Module.sharedAccUpdateGradParameters

---Gives weight normalisation to any module that has a `weight`.
---@class nn.WeightNorm: nn.Decorator
local WeightNorm, Decorator = define("nn.WeightNorm", "nn.Decorator")

---@param module nn.Module
---@param outputDim? integer the dimension of its weight that counts the outputs; 1 by default
function WeightNorm:__init(module, outputDim)
  Decorator.__init(self, module)
  local weight = check.tensor(self, module.weight, "the module's weight")
  check.tensor(self, module.gradWeight, "the module's gradWeight")
  self.weight, self.gradWeight = weight, module.gradWeight
  self.bias, self.gradBias = module.bias, module.gradBias
  self.outputDim = check.dimension(self, weight, outputDim or 1)
  local outputs = weight:size(self.outputDim)
  self.otherDims = weight:nElement() / outputs
  self.viewIn = torch.LongStorage({ outputs, self.otherDims })
  self.weightSize, self.viewOut = weight:size(), self:permuteIn(weight):size()
  self.v, self.g = weight.new(self.viewIn), weight.new(outputs, 1)
  self.gradV, self.gradG = self.v:clone():zero(), self.g:clone():zero()
  self:resetInit()
end

---A view of a tensor shaped like the weight, with the outputs' dimension first.
---@param tensor torch.Tensor
---@return torch.Tensor
function WeightNorm:permuteIn(tensor)
  local order = torch.range(1, tensor:dim()):totable()
  table.insert(order, 1, table.remove(order, self.outputDim))
  return tensor:permute(unpack(order))
end

---The inverse of `permuteIn`.
---@param tensor torch.Tensor
---@return torch.Tensor
function WeightNorm:permuteOut(tensor)
  local order = torch.range(1, tensor:dim()):totable()
  table.insert(order, self.outputDim, table.remove(order, 1))
  return tensor:permute(unpack(order))
end

---Draws the directions afresh, and zeroes the bias.
function WeightNorm:resetInit()
  self.g:copy(self.v:normal(0, math.sqrt(2 / self.otherDims)):norm(2, 2))
  if self.bias then self.bias:zero() end
end

---Computes the module's weight from `v` and `g`.
function WeightNorm:updateWeight()
  self._norm = formula.row_dots(self.v, self.v):add(GUARD):sqrt()
  self:permuteIn(self.modules[1].weight):copy(torch.cmul(self.v, stretch(self, self._norm)))
end

---@param input nn.Value
---@return nn.Value
function WeightNorm:updateOutput(input)
  self:updateWeight()
  return Decorator.updateOutput(self, input)
end

---@param ... any the input, gradOutput and scale
function WeightNorm:accGradParameters(...)
  if not self._norm or self._norm:dim() == 0 then self:updateWeight() end
  local scratch = self.modules[1].gradWeight:zero()
  Decorator.accGradParameters(self, ...)
  distribute(self, self:permuteIn(scratch):contiguous():viewAs(self.v), self._norm)
end

function WeightNorm:evaluate()
  self:updateWeight()
  Decorator.evaluate(self)
end

---@type onnx.Converter
function WeightNorm.__onnx(_, call)
  return (call.inner(call.x))
end

---Torch7 saves the module without its weight. Such a file loads to the state that it has in
---Torch7, where both gradients hold the weight until they are zeroed.
---@param file any
function WeightNorm:read(file)
  Decorator.read(self, file)
  local module = self.modules[1]
  if module.weight then return end
  self.weight, self.gradWeight = self.v.new(self.weightSize), self.v.new(self.weightSize)
  module.weight, module.gradWeight = self.weight, self.gradWeight
  self:updateWeight()
  self.gradV:resize(self.viewOut):copy(self:permuteIn(self.gradWeight:copy(self.weight)))
end

WeightNorm.parameters, WeightNorm.share = learned, share
WeightNorm.zeroGradParameters = Module.zeroGradParameters
WeightNorm.updateParameters = Module.updateParameters
WeightNorm.accUpdateGradParameters = Module.sharedAccUpdateGradParameters
WeightNorm.sharedAccUpdateGradParameters = Module.sharedAccUpdateGradParameters
