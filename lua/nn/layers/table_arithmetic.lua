---Layers that combine a list of tensors into one. The elementwise ones broadcast smaller tensors to
---the size of the largest.
local check = require("nn.check")
local define = require("nn.define")
local nn = require("nn.package")
local values = require("nn.values")

---@param self nn.Module
local function initialize(self)
  nn.Module.__init(self)
  self.gradInput = {}
end

---@param name string
---@return any class
local function define_over_list(name)
  local class = define("nn." .. name, "nn.Module", name)
  class.__init = initialize
  return class
end

---The elementwise sum of a list of tensors.
---@class nn.CAddTable: nn.Module
local CAddTable = define_over_list("CAddTable")

---@param inplace? boolean whether the sum may overwrite the first
function CAddTable:__init(inplace)
  initialize(self)
  self.inplace = inplace
end

---The first of two tensors less the second.
---@class nn.CSubTable: nn.Module
define_over_list("CSubTable")

---The elementwise product of a list of tensors.
---@class nn.CMulTable: nn.Module
define_over_list("CMulTable")

---The first of two tensors divided by the second, element by element.
---@class nn.CDivTable: nn.Module
define_over_list("CDivTable")

---The elementwise maximum of a list of tensors. The first of equals takes the gradient.
---@class nn.CMaxTable: nn.Module
define_over_list("CMaxTable")

---The elementwise minimum of a list of tensors. The first of equals takes the gradient.
---@class nn.CMinTable: nn.Module
define_over_list("CMinTable")

---Joins a list of tensors along a dimension.
---@class nn.JoinTable: nn.Module
local JoinTable = define_over_list("JoinTable")

---@param dimension integer negative to count from the end
---@param nInputDims? integer the dimensions of one sample, within which `dimension` then counts
function JoinTable:__init(dimension, nInputDims)
  initialize(self)
  self.dimension, self.nInputDims = dimension, nInputDims
end

---From `{x, {a, b, ...}}` makes `{x + a, x + b, ...}`.
---@class nn.CAddTensorTable: nn.Module
local CAddTensorTable = define("nn.CAddTensorTable", "nn.Module")

CAddTensorTable.__init = initialize

---@param input table
---@return torch.Tensor[]
function CAddTensorTable:updateOutput(input)
  local common = check.tensor(self, check.list(self, input, nil, 2)[1], "input 1")
  self.output = values.copy(self.output, check.list(self, input[2], "input 2"))
  for _, sum in ipairs(self.output) do
    local fits = check.tensor(self, sum, "each item of input 2"):nElement() == common:nElement()
    check.that(self, fits, "items with as many elements as input 1", sum)
    sum:add(common)
  end
  return self.output
end

---@param input table
---@param gradOutput torch.Tensor[]
---@return table
function CAddTensorTable:updateGradInput(input, gradOutput)
  local gradients = values.zeros(self.gradInput, input)
  gradients[2] = values.copy(gradients[2], check.list(self, gradOutput, "gradOutput", #input[2]))
  for _, gradient in ipairs(gradOutput) do
    gradients[1]:add(gradient)
  end
  self.gradInput = gradients
  return gradients
end
