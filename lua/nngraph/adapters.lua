---The modules that nngraph puts into a graph by itself.
local check = require("nn.check")
local torch = require("torch")
local tree = require("torch.support.tree")
local values = require("nn.values")

---Takes the one item out of a table.
---@class nngraph.JustElement: nn.Module
local JustElement, parent = torch.class("nngraph.JustElement", "nn.Module")

---@param input any[]
---@return any
function JustElement:updateOutput(input)
  check.that(self, type(input) == "table" and #input == 1, "a table of one item", input)
  self.output = input[1]
  return self.output
end

---@param gradOutput any
---@return any[]
function JustElement:updateGradInput(_, gradOutput)
  self.gradInput = values.trim(self.gradInput, 1)
  self.gradInput[1] = gradOutput
  return self.gradInput
end

---@type nn.Lower
function JustElement.lower(_, graph, input)
  return graph:length(input) == 1 and input[1] or nil
end

---Puts its input in a table.
---@class nngraph.JustTable: nn.Module
local JustTable = torch.class("nngraph.JustTable", "nn.Module")

---@param input any
---@return any[]
function JustTable:updateOutput(input)
  self.output = values.trim(self.output, 1)
  self.output[1] = input
  return self.output
end

---@param gradOutput any[]
---@return any
function JustTable:updateGradInput(_, gradOutput)
  self.gradInput = gradOutput[1]
  return self.gradInput
end

---@type nn.Lower
function JustTable.lower(_, _, input)
  return { input }
end

---Takes {prediction, target} and gives the loss as a tensor of one element. The gradient of the
---target is zero.
---Shapes: `{input, target}` -> `1`
---@class nn.ModuleFromCriterion: nn.Module
---@field criterion table
local FromCriterion = torch.class("nn.ModuleFromCriterion", "nn.Module")

---@param criterion table
function FromCriterion:__init(criterion)
  parent.__init(self)
  self.criterion, self.gradInput = criterion, {}
end

FromCriterion.__is_repeatable = torch.getmetatable("nn.Criterion").__is_repeatable

---@param input any[]
---@return torch.Tensor
function FromCriterion:updateOutput(input)
  check.list(self, input)
  local loss = self.criterion:updateOutput(input[1], input[2])
  return self.output:resize(1):fill(loss)
end

---@param input any[]
---@param gradOutput torch.Tensor
---@return any[]
function FromCriterion:updateGradInput(input, gradOutput)
  local gradient = self.criterion:updateGradInput(input[1], input[2])
  self.gradInput[1] = values.zeros(self.gradInput[1], input[1])
  tree.map(function(term, sum)
    if torch.isTensor(term) then sum:add(gradOutput[1], term) end
  end, gradient, self.gradInput[1])
  for i = 2, #input do
    self.gradInput[i] =
      values.zeros(self.gradInput[i], type(input[i]) == "number" and 0 or input[i])
  end
  return self.gradInput
end

---@return integer[]
function FromCriterion.__output_sizes()
  return { 1 }
end
