---Layers that take tables apart and put them together. Their outputs hold the input's own tensors.
local check = require("nn.check")
local classes = require("torch.tensor.classes")
local define = require("nn.define")
local nn = require("nn.package")
local stored = require("nn.stored")
local torch = require("torch")
local tree = require("torch.support.tree")
local values = require("nn.values")

local Module = nn.Module

---Declares a class whose results are dropped, not converted, since they may be the caller's.
---@param name string
---@return any class
local function define_routing(name)
  local class = define(name, "nn.Module")
  class.__init = function(self)
    Module.__init(self)
    self.output, self.gradInput = {}, {}
  end
  class.type = function(self, type, tensorCache)
    if type then self:clearState() end
    return Module.type(self, type, tensorCache)
  end
  return class
end

---The list of the slices of a tensor along one dimension.
---Shapes: `*` -> a list of tensors without `dimension`
---@class nn.SplitTable: nn.Module
local SplitTable = define("nn.SplitTable", "nn.Module")
SplitTable.__is_linear = true
SplitTable._getPositiveDimension = check.own_dimension

---@param dimension integer negative to count from the end
---@param nInputDims? integer the dimensions of one sample, within which `dimension` then counts
function SplitTable:__init(dimension, nInputDims)
  Module.__init(self)
  self.dimension, self.nInputDims = check.number(self, "the dimension", dimension), nInputDims
end

---@param input torch.Tensor
---@return torch.Tensor[]
function SplitTable:updateOutput(input)
  local dim, slices = check.dimension(self, input, self.dimension, self.nInputDims), {}
  for i = 1, input:size(dim) do
    slices[i] = input:dim() == 1 and input:narrow(1, i, 1) or input:select(dim, i)
  end
  self.output = slices
  return slices
end

---@param input torch.Tensor
---@param gradOutput torch.Tensor[]
---@return torch.Tensor?
function SplitTable:updateGradInput(input, gradOutput)
  if not self.gradInput then return nil end
  local dim = check.dimension(self, input, self.dimension, self.nInputDims)
  check.list(self, gradOutput, "gradOutput", input:size(dim))
  self.gradInput = values.zeros(values.apart(self.gradInput, gradOutput), input)
  for i = 1, input:size(dim) do
    self.gradInput:narrow(dim, i, 1):copy(gradOutput[i])
  end
  return self.gradInput
end

---@type nn.compile.Rule
function SplitTable:__compile(to, input)
  local graph, count = to.graph, to.graph.scope.length
  if not (count and count > 0 and graph:is_tensor(input) and to:propagates(self)) then
    return nil
  end
  return graph:slices(input, count, graph:read(self, "dimension"), graph:read(self, "nInputDims"))
end

---@type onnx.Converter
function SplitTable:__onnx(call)
  local axis, slices = check.own_dimension(self, call.input) - 1, {}
  for i = 1, #call.output do
    slices[i] = call.graph:select(call.x, call.input:dim(), axis, i)
  end
  return slices
end

---One item of a table.
---Shapes: a table -> one item
---@class nn.SelectTable: nn.Module
local SelectTable = define_routing("nn.SelectTable")
SelectTable.__is_linear = true -- Unlike `lower`, this gives the other items a gradient of 0.
SelectTable.__arguments = { kinds = { index = "any" } }

---@param index integer|string negative to count from the end
function SelectTable:__init(index)
  Module.__init(self)
  self.index, self.gradInput = index, {}
end

---@param self nn.SelectTable
---@param input any
---@return any key
local function selected_key(self, input)
  local key = self.index
  check.list(self, input)
  if type(key) == "number" and key < 0 then key = #input + key + 1 end
  if input[key] == nil then
    check.that(self, false, "a table with item " .. tostring(self.index), input)
  end
  return key
end

---@param input table
---@return nn.Value
function SelectTable:updateOutput(input)
  self.output = input[selected_key(self, input)]
  return self.output
end

---@param input table
---@param gradOutput nn.Value
---@return table
function SelectTable:updateGradInput(input, gradOutput)
  local key = selected_key(self, input)
  self.gradInput = values.zeros(values.apart(self.gradInput, gradOutput), input)
  -- The gradient of indices stays in their type, so that it can be summed with another reader's.
  local is_indices = torch.isTensor(input[key])
    and not classes.type_of(input[key]).dtype.is_floating
  self.gradInput[key] =
    values.copy(self.gradInput[key], gradOutput, is_indices and input[key]:type() or nil)
  return self.gradInput
end

---@param graph nn.Graph
---@param input nn.GraphValue
---@return nn.GraphValue?
function SelectTable:lower(graph, input)
  local key = self.index
  if type(key) ~= "number" or key >= 0 then return graph:item(input, key) end
  return graph:length(input) and input[#input + key + 1]
end

---@return string
function SelectTable:__tostring__()
  return ("%s(%s)"):format(torch.type(self), self.index)
end

---A run of the items of a list.
---Shapes: a list -> a list of `length`
---@class nn.NarrowTable: nn.Module
local NarrowTable = define_routing("nn.NarrowTable")
NarrowTable.__is_linear = true -- Unlike `lower`, this gives the other items a gradient of 0.

---@param offset integer
---@param length? integer 1 by default
function NarrowTable:__init(offset, length)
  Module.__init(self)
  self.offset, self.length = check.number(self, "the offset", offset), length or 1
  check.that(self, offset >= 1, "an offset of at least 1", offset)
  self.output, self.gradInput = {}, {}
end

---@param input nn.Value[]
---@return nn.Value[]
function NarrowTable:updateOutput(input)
  local last = self.offset + self.length - 1
  self.output = table.move(check.list(self, input, nil, last), self.offset, last, 1, {})
  return self.output
end

---@param input nn.Value[]
---@param gradOutput nn.Value[]
---@return nn.Value[]
function NarrowTable:updateGradInput(input, gradOutput)
  check.list(self, gradOutput, "gradOutput", self.length)
  local gradients = values.zeros(values.apart(self.gradInput, gradOutput), input)
  for i = 1, self.length do
    local place = self.offset + i - 1
    gradients[place] = values.copy(gradients[place], gradOutput[i])
  end
  self.gradInput = gradients
  return gradients
end

---@param graph nn.Graph
---@param input nn.GraphValue
---@return nn.GraphValue?
function NarrowTable:lower(graph, input)
  return graph:items(input, self.length, self.offset)
end

---The tensors of nested lists as one list, depth first.
---Shapes: nested lists -> one list
---@class nn.FlattenTable: nn.Module
local FlattenTable = define_routing("nn.FlattenTable")

local list_tree = tree.with({ only_lists = true })

---@param index any
---@param leaf any
---@param leaves any[]
---@return boolean
local function is_at(index, leaf, leaves)
  return index ~= nil and rawequal(leaves[index], leaf)
end

---@param input nn.Value[]
---@return torch.Tensor[]
function FlattenTable:updateOutput(input)
  if not list_tree.alike(is_at, self.input_map, check.list(self, input), self.output) then
    self.output, self.input_map = list_tree.flatten(input)
  end
  return self.output
end

---@param input nn.Value[]
---@param gradOutput torch.Tensor[]
---@return nn.Value[]
function FlattenTable:updateGradInput(input, gradOutput)
  local leaves, structure = list_tree.flatten(check.list(self, input))
  self.gradInput =
    list_tree.unflatten(structure, check.list(self, gradOutput, "gradOutput", #leaves))
  return self.gradInput
end

---Not while an item may yet turn out to be a table.
---@type nn.Lower
function FlattenTable.lower(_, graph, input)
  local is_unknown = not graph:length(input)
    or list_tree.any(function(leaf)
      return graph.values[leaf].is_tensor == nil
    end, input)
  return not is_unknown and list_tree.flatten(input) or nil
end

---From `{{a1, a2}, {b1, b2}}` makes `{{a1, b1}, {a2, b2}}`, for any number of lists.
---Shapes: K lists of L -> L lists of K
---@class nn.ZipTable: nn.Module
local ZipTable = define_routing("nn.ZipTable")

---@param self nn.Module
---@param lists nn.Value[][]
---@param name string
---@return nn.Value[][]
local function zip(self, lists, name)
  local zipped = {}
  for i, list in ipairs(check.list(self, lists, name)) do
    local fits = #check.list(self, list, "each item") <= #lists[math.max(i - 1, 1)]
    check.that(self, fits, "no list that is longer than the one before it", list)
    for j, item in ipairs(list) do
      zipped[j] = zipped[j] or {}
      zipped[j][i] = item
    end
  end
  return zipped
end

---@param input nn.Value[][]
---@return nn.Value[][]
function ZipTable:updateOutput(input)
  self.output = zip(self, input, "the input")
  return self.output
end

---@param _ nn.Value[][]
---@param gradOutput nn.Value[][]
---@return nn.Value[][]
function ZipTable:updateGradInput(_, gradOutput)
  self.gradInput = zip(self, gradOutput, "gradOutput")
  return self.gradInput
end

---Only for lists that are known to have one length.
---@type nn.Lower
function ZipTable:lower(graph, input)
  if not graph:length(input) then return nil end
  for _, list in ipairs(input) do
    if not graph:length(list) or #list ~= #input[1] then return nil end
  end
  return zip(self, input, "the input")
end

---From `{x, {a, b, ...}}` makes `{{x, a}, {x, b}, ...}`.
---Shapes: `{x, a list of K}` -> K pairs
---@class nn.ZipTableOneToMany: nn.Module
local ZipTableOneToMany = define_routing("nn.ZipTableOneToMany")
ZipTableOneToMany.__torch7_fields = { gradInputEl = stored.empty }

---@param input table
---@return nn.Value[][]
function ZipTableOneToMany:updateOutput(input)
  local output = {}
  for i, item in ipairs(check.list(self, check.list(self, input, nil, 2)[2], "input 2")) do
    output[i] = { input[1], item }
  end
  self.output = output
  return output
end

---@param input table
---@param gradOutput nn.Value[][]
---@return table
function ZipTableOneToMany:updateGradInput(input, gradOutput)
  local sum, rest = values.zeros(self.gradInput[1], input[1]), {}
  for i, pair in ipairs(check.list(self, gradOutput, "gradOutput", #input[2])) do
    sum, rest[i] = values.add(sum, pair[1]), pair[2]
  end
  self.gradInput = { sum, rest }
  for i = 3, #input do
    self.gradInput[i] = values.zeros(nil, input[i])
  end
  return self.gradInput
end

---@type nn.Lower
function ZipTableOneToMany.lower(_, graph, input)
  if not (graph:length(input) and graph:length(input[2])) then return nil end
  local output = {}
  for i, item in ipairs(input[2]) do
    output[i] = { input[1], item }
  end
  return output
end
