---Layers that are linear in their input or in their weight.
local check = require("nn.check")
local define = require("nn.define")
local draw = require("nn.draw")
local nn = require("nn.package")
local parameters = require("nn.parameters")
local torch = require("torch")
local unsized = require("nn.shapes.unsized")

local Module = nn.Module

---`weight * x + bias`, for a vector or a batch of them.
---@class nn.Linear: nn.Module
local Linear = define("nn.Linear", "nn.Module", "Linear")

---@param inputSize integer? nil to take it from the first shape or input
---@param outputSize integer
---@param bias? boolean true by default
function Linear:__init(inputSize, outputSize, bias)
  if unsized.postpone(self, inputSize, outputSize, bias) then return end
  Module.__init(self)
  check.size(self, "inputSize", inputSize)
  check.size(self, "outputSize", outputSize)
  self.weight, self.gradWeight = parameters.new(self, outputSize, inputSize)
  if bias ~= false then
    self.bias, self.gradBias = parameters.new(self, outputSize)
  end
  self:reset()
end

---@return nn.Linear self
function Linear:noBias()
  self.bias, self.gradBias = nil, nil
  return self
end

---@param stdv? number
---@return nn.Linear self
function Linear:reset(stdv)
  draw(self.weight, stdv, self.weight:size(2))
  if self.bias then draw(self.bias, stdv, self.weight:size(2)) end
  return self
end

---For subclasses: makes `addBuffer` a vector with a 1 for each sample.
---@param input torch.Tensor
function Linear:updateAddBuffer(input)
  self.addBuffer = (self.addBuffer or input.new()):resize(input:size(1)):fill(1)
end

Linear.sharedAccUpdateGradParameters = Module.defaultAccUpdateGradParameters

---@return string
function Linear:__tostring__()
  local text = ("%s(%d -> %d)"):format(torch.type(self), self.weight:size(2), self.weight:size(1))
  return self.bias and text or text .. " without bias"
end

---Adds a learned bias to each sample.
---@class nn.Add: nn.Module
local Add = define("nn.Add", "nn.Module", "CAdd")

---@param inputSize integer|torch.Storage the size of one sample
---@param scalar? boolean|integer whether one number serves all elements, or a sample's second size
---@param third? integer its third size
function Add:__init(inputSize, scalar, third)
  Module.__init(self)
  if type(scalar) == "number" and (third or scalar ~= 1) then
    inputSize, scalar = check.sizes(self, inputSize, scalar, third), nil
  else
    check.that(self, third == nil, "nothing after scalar", third)
  end
  self.scalar = scalar
  self.bias, self.gradBias = parameters.new(self, scalar and 1 or inputSize)
  self:reset()
end

---@param stdv? number
function Add:reset(stdv)
  draw(self.bias, stdv, self.bias:size(1))
end

---Adds a learned bias, which is repeated along its dimensions of size 1 and over the batch.
---@class nn.CAdd: nn.Module
local CAdd = define("nn.CAdd", "nn.Module", "CAdd")

---@param ... any the sizes of the bias, as numbers or a LongStorage
function CAdd:__init(...)
  Module.__init(self)
  self.bias, self.gradBias = parameters.new(self, ...)
  self.size = self.bias:size()
  self.output:resize(self.size):zero()
  self:reset()
end

---@param stdv? number
function CAdd:reset(stdv)
  draw(self.bias, stdv, self.bias:nElement())
end

---Multiplies by one learned number.
---@class nn.Mul: nn.Module
local Mul = define("nn.Mul", "nn.Module", "CMul")

function Mul:__init()
  Module.__init(self)
  self.weight, self.gradWeight = parameters.new(self, 1)
  self:reset()
end

---@param stdv? number
function Mul:reset(stdv)
  draw(self.weight, stdv, 1)
end

---Multiplies by a learned weight, which is repeated along its dimensions of size 1 and over the
---batch.
---@class nn.CMul: nn.Module
local CMul = define("nn.CMul", "nn.Module", "CMul")

---@param ... any the sizes of the weight, as numbers or a LongStorage
function CMul:__init(...)
  Module.__init(self)
  self.weight, self.gradWeight = parameters.new(self, ...)
  self.size = self.weight:size()
  self.output:resize(self.size):zero()
  self:reset()
end

---@param stdv? number
function CMul:reset(stdv)
  draw(self.weight, stdv, self.weight:nElement())
end

---An embedding: replaces each position in the input with that row of the weight.
---@class nn.LookupTable: nn.Module
local LookupTable = define("nn.LookupTable", "nn.Module", "LookupTable")

LookupTable.__version = 4

---@param nIndex integer the number of rows
---@param nOutput integer their length
---@param paddingValue? integer a row that does not learn
---@param maxNorm? number rows that are looked up are first scaled down to this norm
---@param normType? number 2 by default
function LookupTable:__init(nIndex, nOutput, paddingValue, maxNorm, normType)
  Module.__init(self)
  check.size(self, "nIndex", nIndex)
  check.size(self, "nOutput", nOutput)
  self.weight, self.gradWeight = parameters.new(self, nIndex, nOutput)
  self.paddingValue = paddingValue or 0
  self.maxNorm, self.normType = maxNorm, normType
  self:reset()
end

---@param stdv? number 1 by default
function LookupTable:reset(stdv)
  self.weight:normal(0, stdv or 1)
end

local setters = { setPadding = "paddingValue", setMaxNorm = "maxNorm", setNormType = "normType" }
for method, field in pairs(setters) do
  LookupTable[method] = function(self, value)
    self[field] = value
    return self
  end
end

---Divides each row's gradient by the number of times that it occurs in the input.
---@return nn.LookupTable self
function LookupTable:scaleGradByFreq()
  self.shouldScaleGradByFreq = true
  return self
end

---Drops `gradWeight`, for training by `accUpdateGradParameters` alone.
---@return nn.LookupTable self
function LookupTable:accUpdateOnly()
  self.gradWeight = nil
  return self
end

---For subclasses: the input as a contiguous LongTensor.
---@param input torch.Tensor
---@return torch.Tensor
function LookupTable:makeInputContiguous(input)
  return input:long():contiguous()
end

---Scales the rows that `input` names down to `maxNorm`, if that is set.
---@param input torch.Tensor
function LookupTable:renorm(input)
  if not self.maxNorm or not torch.isTensor(input) or input:dim() == 0 then return end
  local positions, count = input:long():contiguous():view(-1), self.weight:size(1)
  local worst = positions:min() < 1 and positions:min() or positions:max()
  check.that(self, worst >= 1 and worst <= count, "positions from 1 to " .. count, worst)
  local rows = self.weight:index(1, positions)
  self.weight:indexCopy(1, positions, rows:renorm(self.normType or 2, 1, self.maxNorm))
end

local look_up = LookupTable.updateOutput

---@param input torch.Tensor
---@return torch.Tensor
function LookupTable:updateOutput(input)
  self:renorm(input)
  return look_up(self, input)
end

LookupTable.sharedAccUpdateGradParameters = Module.defaultAccUpdateGradParameters
