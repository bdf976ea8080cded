---Layers that regroup or cut a tensor. Where they take the number of dimensions of one sample,
---an input with more is a batch.
local check = require("nn.check")
local define = require("nn.define")
local nn = require("nn.package")
local torch = require("torch")

local Module = nn.Module

---Says how many dimensions one sample has.
---@param self nn.Module
---@param numInputDims integer
---@return nn.Module self
local function set_sample_dims(self, numInputDims)
  self.numInputDims = numInputDims
  return self
end

---Shows the input under new sizes, one of which may be -1 for the rest. Whatever they leave over
---becomes a batch dimension; `setNumInputDims` makes that certain.
---Shapes: `[N x] *` -> `[N x] sizes`
---@class nn.View: nn.Module
local View = define("nn.View", "nn.Module", "View")

---@param ... any sizes, as numbers or a LongStorage
function View:__init(...)
  Module.__init(self)
  self.size, self.numElements = torch.LongStorage(), 1
  if select("#", ...) > 0 then self:resetSize(...) end
end

---@param ... any sizes, as numbers or a LongStorage
---@return nn.View self
function View:resetSize(...)
  local sizes, count, open = check.sizes(self, ...), 1, 0
  for _, size in ipairs(sizes:totable()) do
    open = open + (size == -1 and 1 or 0)
    local is_valid = size >= 0 or size == -1 and open == 1
    check.that(self, is_valid, "positive sizes and at most one -1", size)
    count = count * math.abs(size)
  end
  self.size, self.numElements = sizes, count
  return self
end

View.setNumInputDims = set_sample_dims

---@return string
function View:__tostring__()
  return ("%s(%s)"):format(torch.type(self), table.concat(self.size:totable(), ", "))
end

---Gives the input, or each sample of a batch, new sizes.
---Shapes: `[N x] *` -> `[N x] sizes`
---@class nn.Reshape: nn.Module
local Reshape = define("nn.Reshape", "nn.Module", "Reshape")

---@param ... any sizes, as numbers or a LongStorage; then, optionally, whether the input is a batch
function Reshape:__init(...)
  Module.__init(self)
  local sizes = { ... }
  if type(sizes[#sizes]) == "boolean" then self.batchMode = table.remove(sizes) end
  self.size = check.sizes(self, unpack(sizes))
  self.batchsize = torch.LongStorage({ 0, unpack(self.size:totable()) })
  self.nelement = 1
  for _, size in ipairs(self.size:totable()) do
    self.nelement = self.nelement * size
  end
end

---@return string
function Reshape:__tostring__()
  return ("%s(%s)"):format(torch.type(self), table.concat(self.size:totable(), "x"))
end

---Flattens each sample into a vector.
---Shapes: `[N x] *` -> `[N x] D`
---@class nn.Collapse: nn.Module
local Collapse = define("nn.Collapse", "nn.Module", "Collapse")

---@param nInputDim integer the dimensions of one sample
function Collapse:__init(nInputDim)
  Module.__init(self)
  self.nInputDim = nInputDim
end

---Passes the input and gradOutput on, as contiguous copies if they are not contiguous.
---Shapes: `*` -> the same
---@class nn.Contiguous: nn.Module
local Contiguous = define("nn.Contiguous", "nn.Module", "Contiguous")
Contiguous.__is_linear = true

---@type onnx.Converter
function Contiguous.__onnx(_, call)
  return call.x
end

---Removes dimensions of size 1.
---Shapes: `*` -> the same, without sizes of 1
---@class nn.Squeeze: nn.Module
local Squeeze = define("nn.Squeeze", "nn.Module", "Squeeze")

---@param dim? integer the only one to remove
---@param numInputDims? integer
function Squeeze:__init(dim, numInputDims)
  Module.__init(self)
  self.dim, self.numInputDims = dim, numInputDims
end

Squeeze.setNumInputDims = set_sample_dims

---Inserts a dimension of size 1.
---Shapes: `*` -> the same, with a size of 1 at `pos`
---@class nn.Unsqueeze: nn.Module
local Unsqueeze = define("nn.Unsqueeze", "nn.Module", "Unsqueeze")

---@param pos integer
---@param numInputDims? integer
function Unsqueeze:__init(pos, numInputDims)
  Module.__init(self)
  self.pos, self.numInputDims = check.number(self, "the index", pos), numInputDims
end

Unsqueeze.setNumInputDims = set_sample_dims

---@return string
function Unsqueeze:__tostring__()
  return ("%s(dim %d)"):format(torch.type(self), self.pos)
end

---Swaps pairs of dimensions, in order.
---Shapes: `*` -> the same sizes, reordered
---@class nn.Transpose: nn.Module
local Transpose = define("nn.Transpose", "nn.Module", "Transpose")
Transpose.__is_linear = true

---@param ... integer[] up to eight pairs
function Transpose:__init(...)
  Module.__init(self)
  self.permutations = { ... }
  for _, pair in ipairs(self.permutations) do
    check.that(self, type(pair) == "table" and #pair == 2, "a pair of dimensions", pair)
  end
end

Transpose.setNumInputDims = set_sample_dims

---@type onnx.Converter
function Transpose:__onnx(call)
  local order = {}
  for d = 1, call.input:dim() do
    order[d] = d - 1
  end
  local leading = math.max(#order - (self.numInputDims or #order), 0)
  local function resolve(dim)
    return check.dimension(self, call.input, dim > 0 and dim + leading or dim)
  end
  for _, pair in ipairs(self.permutations) do
    local a, b = resolve(pair[1]), resolve(pair[2])
    order[a], order[b] = order[b], order[a]
  end
  return call.graph:add("Transpose", { call.x, perm = order })
end

---A run of slices along one dimension. Negative arguments count from the end, but a negative
---offset with a positive length drops that many slices from the end.
---Shapes: `*` -> the same, with `length` along `dimension`
---@class nn.Narrow: nn.Module
local Narrow = define("nn.Narrow", "nn.Module", "Narrow")
Narrow.__is_linear = true

---@param dimension integer
---@param offset integer
---@param length? integer 1 by default; -1 reaches the last slice
function Narrow:__init(dimension, offset, length)
  Module.__init(self)
  self.dimension = check.number(self, "the dimension", dimension)
  self.index = check.number(self, "the offset", offset)
  self.length = length or 1
end

---A negative offset with a positive length drops slices from the end.
---@type onnx.Converter
function Narrow:__onnx(call)
  local first, length = self.index, self.length or 1
  local last = length < 0 and length or first + length - 1
  if first < 0 and length > 0 then
    first, last = 1, -1 - length
  end
  return call.graph:slice(call.x, check.own_dimension(self, call.input) - 1, first, last)
end

---One slice along a dimension, without that dimension. Negative arguments count from the end.
---Shapes: `*` -> the same, without `dimension`
---@class nn.Select: nn.Module
local Select = define("nn.Select", "nn.Module", "Select")
Select.__is_linear = true

---@param dimension integer
---@param index integer
function Select:__init(dimension, index)
  Module.__init(self)
  self.dimension, self.index = dimension, index
end

---@type onnx.Converter
function Select:__onnx(call)
  local axis = check.own_dimension(self, call.input) - 1
  local graph, x, index = call.graph, call.x, call.sized.index
  if index then x = graph:add("Gather", { x, graph:offset(x, axis, index), axis = axis }) end
  return graph:select(x, call.input:dim(), axis, index and 1 or self.index)
end

---Repeats the input along a new dimension, without copying it.
---Shapes: `*` -> the same, with `nFeature` inserted at `dim`
---@class nn.Replicate: nn.Module
local Replicate = define("nn.Replicate", "nn.Module", "Replicate")
Replicate.__is_linear = true

---@param nFeature integer how many times
---@param dim? integer 1 by default
---@param ndim? integer the dimensions of one sample
function Replicate:__init(nFeature, dim, ndim)
  Module.__init(self)
  self.nfeatures, self.dim, self.ndim = nFeature, dim or 1, ndim
  check.that(self, self.dim >= 1, "a positive dimension", dim)
end

---@type onnx.Converter
function Replicate:__onnx(call)
  local dims, counts = call.input:dim(), call.output:size():fill(1):totable()
  local dim = self.dim + (self.ndim and self.ndim > 0 and dims > self.ndim and 1 or 0)
  counts[dim] = self.nfeatures
  return call.graph:add("Expand", { call.graph:unsqueeze(call.x, dim - 1), counts })
end
