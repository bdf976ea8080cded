---The modules that nngraph puts into a graph by itself.
local torch = require("torch")

---Takes the one item out of a table.
---@class nngraph.JustElement: nn.Module
local JustElement, parent = torch.class("nngraph.JustElement", "nn.Module")

---@param input any[]
---@return any
function JustElement:updateOutput(input)
  if type(input) ~= "table" or #input ~= 1 then
    error("nngraph.JustElement: the input must be a table of one item", 0)
  end
  self.output = input[1]
  return self.output
end

---@param module table
---@param field string
---@param item any
---@return any[] list the field, now a table of that item
local function wrap(module, field, item)
  if type(module[field]) ~= "table" then module[field] = {} end
  module[field][1] = item
  return module[field]
end

---@param gradOutput any
---@return any[]
function JustElement:updateGradInput(_, gradOutput)
  return wrap(self, "gradInput", gradOutput)
end

---Puts its input in a table.
---@class nngraph.JustTable: nn.Module
local JustTable = torch.class("nngraph.JustTable", "nn.Module")

---@param input any
---@return any[]
function JustTable:updateOutput(input)
  return wrap(self, "output", input)
end

---@param gradOutput any[]
---@return any
function JustTable:updateGradInput(_, gradOutput)
  self.gradInput = gradOutput[1]
  return self.gradInput
end

---The results of these two are other modules' tensors, which are dropped and not emptied.
---@param self table
---@return table self
local function drop_results(self)
  self.output, self.gradInput = torch.Tensor():type(self:type()), torch.Tensor():type(self:type())
  return self
end

JustElement.clearState, JustTable.clearState = drop_results, drop_results

---Takes {prediction, target} and gives the loss as a tensor of one element. The gradient of the
---target is zero.
---@class nn.ModuleFromCriterion: nn.Module
---@field criterion table
local FromCriterion = torch.class("nn.ModuleFromCriterion", "nn.Module")

---@param criterion table
function FromCriterion:__init(criterion)
  parent.__init(self)
  self.criterion, self.gradInput = criterion, {}
end

---@param input any[]
---@return torch.Tensor
function FromCriterion:updateOutput(input)
  if type(input) ~= "table" then
    error("nn.ModuleFromCriterion: the input must be a table of prediction and target", 0)
  end
  return self.output:resize(1):fill(self.criterion:updateOutput(input[1], input[2]))
end

---Makes `result` the same nesting as `value`, with each tensor multiplied by `factor`.
---@param result any what the last call returned
---@param value any
---@param factor number
---@return any
local function scaled(result, value, factor)
  if type(value) == "table" then
    result = type(result) == "table" and result or {}
    for i = 1, math.max(#result, #value) do
      result[i] = scaled(result[i], value[i], factor)
    end
    return result
  end
  if not torch.isTensor(value) then return type(value) == "number" and value * factor or nil end
  if torch.type(result) ~= torch.type(value) then result = value.new() end
  return factor == 0 and result:resizeAs(value):zero() or result:mul(value, factor)
end

---@param input any[]
---@param gradOutput torch.Tensor
---@return any[]
function FromCriterion:updateGradInput(input, gradOutput)
  local gradient = self.criterion:updateGradInput(input[1], input[2])
  self.gradInput[1] = scaled(self.gradInput[1], gradient, gradOutput[1])
  self.gradInput[2] = scaled(self.gradInput[2], input[2], 0)
  return self.gradInput
end
