local check = require("nn.check")
local define = require("nn.define")
local nn = require("nn.package")
local parameters = require("nn.parameters")
local torch = require("torch")

local Module = nn.Module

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
