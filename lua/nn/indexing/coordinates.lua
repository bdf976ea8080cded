---Layers that find elements, place them, and translate the indices of other frameworks.
local check = require("nn.check")
local common = require("nn.reshaping.common")
local native = require("torch.native")
local torch = require("torch")
local values = require("nn.values")

local Module = torch.getmetatable("nn.Module")

---Turns indices that count from 0, or from -1 at the end, into indices from 1. Given several sizes,
---it turns each row of coordinates into one index through those dimensions, in row-major order. One
---that is out of range becomes 0, which every reader refuses. The gradient is zero.
---Shapes: `*` -> the same, or with several sizes `* x #sizes` -> `* x 1`
---@class nn.FromZeroBased: nn.Module
local FromZeroBased = common.define("nn.FromZeroBased", { "sizes" })
FromZeroBased.updateGradInput = common.no_gradient

---@param sizes integer[] of the dimensions that are indexed
function FromZeroBased:__init(sizes)
  Module.__init(self)
  self.sizes = common.size_list(self, sizes)
end

---@param input torch.Tensor
---@return torch.Tensor
function FromZeroBased:updateOutput(input)
  local last, count, total = check.tensor(self, input):dim(), #self.sizes, 1
  local fits = last > 0 and (count == 1 or input:size(last) == count)
  check.that(self, fits, ("rows of %d coordinates"):format(count), input)
  local flat, is_outside
  for i, size in ipairs(self.sizes) do
    local given = torch.floor((count == 1 and input or input:narrow(last, i, 1)):double())
    local outside, index = given:ge(size):add(given:lt(-size)), torch.remainder(given, size)
    flat = flat and flat:mul(size):add(index) or index
    is_outside, total = is_outside and is_outside:cmax(outside) or outside, total * size
  end
  -- A float cannot hold every index of a large tensor.
  local like = total > 2 ^ 24 and flat or input
  self.output = common.buffer(self, "output", like, flat:size()):copy(flat:add(1))
  return self.output:maskedFill(is_outside, 0)
end

---@type onnx.Converter
function FromZeroBased:__onnx(call)
  local graph, sizes, flat = call.graph, call.sized.sizes or self.sizes, nil
  for i, item in ipairs(sizes) do
    local size = graph:value(graph:vector({ item }))
    local given = graph:cast(sizes[2] and graph:slice(call.x, -1, i, i) or call.x, "INT64")
    local is_negative = graph:add("Less", { given, { 0 } })
    local index = graph:add("Where", { is_negative, graph:add("Add", { given, size }), given })
    flat = flat and graph:add("Add", { graph:add("Mul", { flat, size }), index }) or index
  end
  return graph:to_indices(flat)
end

---Lists the elements that are not 0, with a row of indices for each. There must be one at least.
---The result has the input's type, and a gradient of zero.
---Shapes: `*` -> `K x dimensions`
---@class nn.NonZero: nn.Module
local NonZero = common.define("nn.NonZero", {})
NonZero.updateGradInput = common.no_gradient

---@param input torch.Tensor
---@return torch.Tensor
function NonZero:updateOutput(input)
  local found = check.tensor(self, input):nonzero()
  if found:nElement() == 0 then check.fail(self, "every element is 0") end
  self.output = common.buffer(self, "output", input, found:size()):copy(found)
  return self.output
end

function NonZero:__meta_forward()
  check.fail(self, "the size of the output depends on the values of the input")
end

---@param input torch.Tensor
---@param count fun(): integer
---@return integer[]
function NonZero:__probe_sizes(input, count)
  return { count(), check.tensor(self, input):dim() }
end

---@type onnx.Converter
function NonZero.__onnx(_, call)
  return call.graph:to_indices(call.graph:permute(call.graph:add("NonZero", { call.x }), { 2, 1 }))
end

---From `{x, indices, updates}` makes a copy of `x` with `scatter(dim, indices, updates)` applied.
---It is the inverse of nn.Gather. The indices must not name an element twice, unless it adds.
---Shapes: `{x, indices, the same}` -> that of `x`
---@class nn.Scatter: nn.Module
local Scatter = common.define("nn.Scatter", { "dim", "adds" })
Scatter.__arguments = { kinds = { adds = "boolean" } }

---@param dim integer
---@param adds? boolean whether the updates are added to the elements, and do not replace them
function Scatter:__init(dim, adds)
  Module.__init(self)
  self.dim, self.adds = common.whole(self, "the dimension", dim), check.flag(self, "adds", adds)
end

---@param input torch.Tensor[]
---@return torch.Tensor
function Scatter:updateOutput(input)
  local x, indices, updates = unpack(check.list(self, input, nil, 3))
  local dim = check.dimension(self, check.tensor(self, x, "input 1"), self.dim)
  local fits = check.tensor(self, indices, "input 2"):isSameSizeAs(check.tensor(self, updates))
  check.that(self, fits, "an update for each index", updates)
  local y = common.buffer(self, "output", x, x:size()):copy(x)
  local ok, message = pcall(self.adds and native.scatter_add or y.scatter, y, dim, indices, updates)
  if not ok then check.fail(self, "%s", message) end
  self.output = y
  return y
end

---@param input torch.Tensor[]
---@param gradOutput torch.Tensor
---@return torch.Tensor[]
function Scatter:updateGradInput(input, gradOutput)
  local dim, dy = check.dimension(self, input[1], self.dim), common.gradient(self, gradOutput)
  self.gradInput = values.zeros(self.gradInput, input, torch.type(dy))
  self.gradInput[1]:copy(dy)
  if not self.adds then self.gradInput[1]:scatter(dim, input[2], 0) end
  self.gradInput[3]:gather(dy, dim, input[2])
  return self.gradInput
end

---@type onnx.Converter
function Scatter:__onnx(call)
  local graph, dim = call.graph, check.dimension(self, call.input[1], self.dim)
  local indices, reduction =
    graph:from_indices(call.x[2], call.input[1]:size(dim)), self.adds and "add" or nil
  return graph:add(
    "ScatterElements",
    { call.x[1], indices, call.x[3], axis = dim - 1, reduction = reduction }
  )
end
