local check = require("nn.check")
local compiled = require("nn.compile.layers")
local define = require("nn.define")
local nn = require("nn.package")
local parameters = require("nn.parameters")
local substitute = require("nn.substitute")
local torch = require("torch")

local Module = nn.Module

---An embedding: replaces each index in the input with that row of the weight.
---Shapes: indices of `*` -> `* x nOutput`
---@class nn.LookupTable: nn.Module
local LookupTable = define("nn.LookupTable", "nn.Module", "LookupTable")
LookupTable.__torch7_fields = { _count = false }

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
  local indices, count = input:long():contiguous():view(-1), self.weight:size(1)
  local worst = indices:min() < 1 and indices:min() or indices:max()
  check.that(self, worst >= 1 and worst <= count, "indices from 1 to " .. count, worst)
  local rows = self.weight:index(1, indices)
  self.weight:indexCopy(1, indices, rows:renorm(self.normType or 2, 1, self.maxNorm))
end

local look_up = LookupTable.updateOutput

---@param input torch.Tensor
---@return torch.Tensor
function LookupTable:updateOutput(input)
  self:renorm(input)
  return look_up(self, input)
end

LookupTable.sharedAccUpdateGradParameters = Module.defaultAccUpdateGradParameters

---The row that stands for padding does not learn.
---@return integer?
function LookupTable:__frozen_row()
  local row = self.gradWeight and self.gradWeight:dim() > 0 and self.paddingValue or 0
  return row >= 1 and row <= self.gradWeight:size(1) and row or nil
end

---For subclasses. It does nothing, since old files are upgraded as they load.
function LookupTable.backCompatibility() end

---Limiting the norms would read values.
---@param input torch.Tensor
---@param forward function
---@return torch.Tensor
function LookupTable:__meta_forward(input, forward)
  self.maxNorm = nil
  return forward(self, input)
end

---@type nn.compile.Rule
function LookupTable:__compile(to, input)
  local is_plain = not to.guards:read(self, "maxNorm") and to.guards:read(self, "gradWeight")
  return is_plain and compiled.emit(self, to, input)
end

---@type autograd.LayerRule
function LookupTable:__functional(F, x, given)
  if (self.paddingValue or 0) ~= 0 or self.maxNorm or self.shouldScaleGradByFreq then return nil end
  return F.lookup(given[self.weight], x)
end

---@type onnx.Converter
function LookupTable:__onnx(call)
  local graph, weight = call.graph, self.weight
  if self.maxNorm then weight = torch.renorm(weight, self.normType or 2, 1, self.maxNorm) end
  return graph:add("Gather", { weight, graph:from_indices(call.x, weight:size(1)) })
end

-- Several ranks

---How often the whole batch names each row.
---@param self nn.LookupTable
---@param total nn.Total
---@param input torch.Tensor
---@return torch.Tensor counts
---@return torch.Tensor indices this rank's, as a vector
local function row_counts(self, total, input)
  local indices = input:long():contiguous():view(-1)
  local ones = torch.DoubleTensor(indices:size(1)):fill(1)
  return total(torch.DoubleTensor(self.weight:size(1)):zero():indexAdd(1, indices, ones)), indices
end

LookupTable.__couplings = {
  {
    applies = function(self)
      return self.maxNorm
    end,
    methods = {
      renorm = function(original, total, self, input)
        original(self, row_counts(self, total, input):nonzero())
      end,
    },
  },
  {
    applies = function(self)
      return self.shouldScaleGradByFreq
    end,
    methods = {
      accGradParameters = function(original, total, self, input, gradOutput, scale)
        local counts, indices = row_counts(self, total, input)
        local rows = gradOutput:clone():view(indices:size(1), -1)
        rows:cdiv(counts:index(1, indices):typeAs(rows):view(-1, 1):expandAs(rows))
        local unscaled = { shouldScaleGradByFreq = false }
        substitute(self, unscaled, original, input, rows:viewAs(gradOutput), scale)
      end,
    },
  },
}

---Applies `maxNorm` to the rows that other ranks have scaled down, which are those that are longer
---here than on average.
---@param world table
function LookupTable:__after_local_forward(world)
  if not self.maxNorm then return end
  local norms = self.weight:norm(self.normType or 2, 2):double():view(-1)
  local means = world.all_reduce(norms:clone()):div(world.size)
  self:renorm(norms:gt(means:mul(1 + 1e-12)):nonzero())
end
