---Layers that pick or place elements by index. The gradient of an index is zero.
local arguments = require("nn.arguments")
local check = require("nn.check")
local define = require("nn.define")
local torch = require("torch")
local values = require("nn.values")

---From `{x, indices}` makes `x:index(dimension, indices)`.
---Shapes: `{*, K}` -> the first, with K along `dimension`
---@class nn.Index: nn.Module
local Index, Module = define("nn.Index", "nn.Module")

---@param dimension integer
function Index:__init(dimension)
  Module.__init(self)
  self.dimension = check.number(self, "the dimension", dimension)
  self.gradInput = { torch.Tensor(), torch.Tensor() }
end

---@param self nn.Module
---@param input any
---@return torch.Tensor source
---@return torch.Tensor selector
local function operands(self, input)
  check.list(self, input, nil, 2)
  local source = check.tensor(self, input[1], "input 1")
  if torch.type(self.output) ~= torch.type(source) then self.output = source.new() end
  return source, check.tensor(self, input[2], "input 2")
end

---@param input torch.Tensor[]
---@return torch.Tensor
function Index:updateOutput(input)
  local source, indices = operands(self, input)
  return self.output:index(source, check.dimension(self, source, self.dimension), indices)
end

---@param input torch.Tensor[]
---@param gradOutput torch.Tensor
---@return torch.Tensor[]
function Index:updateGradInput(input, gradOutput)
  local source, indices = operands(self, input)
  self.gradInput = values.zeros(values.apart(self.gradInput, gradOutput), input, torch.type(source))
  self.gradInput[1]:indexAdd(check.dimension(self, source, self.dimension), indices, gradOutput)
  return self.gradInput
end

---@type onnx.Converter
function Index:__onnx(call)
  local graph, dim = call.graph, check.dimension(self, call.input[1], self.dimension)
  local indices = graph:from_indices(call.x[2], call.input[1]:size(dim))
  return graph:add("Gather", { call.x[1], graph:reshape(indices, { -1 }), axis = dim - 1 })
end

---From `{x, mask}` makes the vector of the elements of `x` where the mask is set.
---Shapes: `{*, the same}` -> a vector
---@class nn.MaskedSelect: nn.Module
local MaskedSelect = define("nn.MaskedSelect", "nn.Module")

---@param input torch.Tensor[]
---@return torch.Tensor
function MaskedSelect:updateOutput(input)
  local source, mask = operands(self, input)
  self.output:maskedSelect(source, mask)
  return self.output
end

---@param input torch.Tensor[]
---@param gradOutput torch.Tensor
---@return torch.Tensor[]
function MaskedSelect:updateGradInput(input, gradOutput)
  local _, mask = operands(self, input)
  self.gradInput = values.zeros(values.apart(self.gradInput, gradOutput), input)
  self.gradInput[1]:maskedCopy(mask, gradOutput)
  return self.gradInput
end

function MaskedSelect:__meta_forward()
  check.fail(self, "the size of the output depends on the values of the mask")
end

---@param input torch.Tensor[]
---@param count fun(): integer
---@return integer[]
function MaskedSelect:__probe_sizes(input, count)
  local source, mask = operands(self, input)
  check.that(self, mask:nElement() == source:nElement(), "a mask with as many elements", mask)
  return { count() }
end

---@type onnx.Converter
function MaskedSelect.__onnx(_, call)
  local graph = call.graph
  local mask = graph:cast(graph:reshape(call.x[2], { -1 }), "BOOL")
  local places = graph:reshape(graph:add("NonZero", { mask }), { -1 })
  return graph:add("Gather", { graph:reshape(call.x[1], { -1 }), places })
end

---Replaces each index in the input, a tensor or a number, with a vector that has a 1 there.
---Shapes: indices of `*` -> `* x outputSize`
---@class nn.OneHot: nn.Module
local OneHot = define("nn.OneHot", "nn.Module")
OneHot.__arguments = { extra = arguments.ignore_number }

---@param outputSize integer the length of the vectors
function OneHot:__init(outputSize)
  Module.__init(self)
  self.outputSize = check.number(self, "outputSize", outputSize)
end

---@param input torch.Tensor|number
---@return torch.Tensor
function OneHot:updateOutput(input)
  local sizes, indices = {}, input
  if type(input) == "number" then
    indices = torch.LongTensor({ input })
  else
    sizes = check.tensor(self, input):size():totable()
    check.that(self, #sizes > 0, "indices", input)
  end
  ---@cast indices torch.Tensor
  table.insert(sizes, self.outputSize)
  local rows = self.output:resize(unpack(sizes)):zero():view(-1, self.outputSize)
  local ok, message = pcall(rows.scatter, rows, 2, indices:contiguous():view(-1, 1), 1)
  if not ok then check.fail(self, "%s", message) end
  return self.output
end

---@param input torch.Tensor|number
---@return torch.Tensor|number
function OneHot:updateGradInput(input)
  if type(input) == "number" then return 0 end
  self.gradInput = values.zeros(self.gradInput, input, torch.type(self.output))
  return self.gradInput
end

---@type onnx.Converter
function OneHot:__onnx(call)
  local indices = call.graph:from_indices(call.x, self.outputSize)
  return call.graph:add("OneHot", { indices, { self.outputSize }, torch.Tensor({ 0, 1 }) })
end
