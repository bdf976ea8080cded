---Layers that make one tensor from the elements of several.
local check = require("nn.check")
local common = require("nn.reshaping.common")
local describe = require("nn.describe")
local native = require("torch.native")
local torch = require("torch")
local values = require("nn.values")

local Module = torch.getmetatable("nn.Module")

---@param self table
---@param dim integer
local function initialize(self, dim)
  Module.__init(self)
  self.dim, self.gradInput = common.whole(self, "the dimension", dim), {}
end

---@param self table
---@param input any
---@param length integer the least that will do
---@return torch.Tensor[] input
local function tensors(self, input, length)
  for i, item in ipairs(check.list(self, input, nil, length)) do
    check.that(self, check.tensor(self, item, "input " .. i):dim() > 0, "some elements", item)
  end
  return input
end

---@param self table
---@param input torch.Tensor[]
---@param a integer
---@param b integer
local function mismatch(self, input, a, b)
  local format = "size mismatch: input %d is %s, but input %d is %s"
  check.fail(self, format, a, describe.value(input[a]), b, describe.value(input[b]))
end

---`nn.StackTable(dim)` stacks tensors of one size along a new dimension, which is `dim` of the
---output. nn.JoinTable joins along an old one.
---Shapes: K tensors of `*` -> the same, with K inserted at `dim`
---@class nn.StackTable: nn.Module
local Stack = common.define("nn.StackTable", { "dim" })

Stack.__init = initialize

---@param self nn.StackTable
---@param input torch.Tensor[]
---@return integer
local function new_dimension(self, input)
  local dims = tensors(self, input, 1)[1]:dim() + 1
  local expected = ("a dimension of an output of %d"):format(dims)
  check.that(self, math.abs(self.dim) <= dims, expected, self.dim)
  return self.dim < 0 and dims + self.dim + 1 or self.dim
end

---@param input torch.Tensor[]
---@return torch.Tensor
function Stack:updateOutput(input)
  local dim, sizes = new_dimension(self, input), input[1]:size():totable()
  table.insert(sizes, dim, #input)
  self.output = common.buffer(self, "output", input[1], sizes)
  for i, item in ipairs(input) do
    if not item:isSameSizeAs(input[1]) then mismatch(self, input, 1, i) end
    self.output:select(dim, i):copy(item)
  end
  return self.output
end

---@param input torch.Tensor[]
---@param gradOutput torch.Tensor
---@return torch.Tensor[]
function Stack:updateGradInput(input, gradOutput)
  local dim, dy = new_dimension(self, input), common.gradient(self, gradOutput)
  self.gradInput = values.trim(self.gradInput, #input)
  for i = 1, #input do
    self.gradInput[i] = values.copy(self.gradInput[i], dy:select(dim, i))
  end
  return self.gradInput
end

---@type onnx.Converter
function Stack:__onnx(call)
  local parts = { axis = new_dimension(self, call.input) - 1 }
  for i, x in ipairs(call.x) do
    parts[i] = call.graph:unsqueeze(x, parts.axis)
  end
  return call.graph:add("Concat", parts)
end

---`nn.Gather(dim)` makes `x:gather(dim, indices)` from `{x, indices}`: one element for each
---index. nn.Index picks whole slices.
---Shapes: `{x, indices}` -> that of the indices
---@class nn.Gather: nn.Module
local Gather = common.define("nn.Gather", { "dim" })

Gather.__init = initialize

---@param input torch.Tensor[]
---@return torch.Tensor
function Gather:updateOutput(input)
  local x, indices = unpack(tensors(self, input, 2))
  local dim, y = check.dimension(self, x, self.dim), common.buffer(self, "output", x)
  local ok, message = pcall(y.gather, y, x, dim, indices)
  if not ok then check.fail(self, "%s", message) end
  self.output = y
  return y
end

---@param input torch.Tensor[]
---@param gradOutput torch.Tensor
---@return torch.Tensor[]
function Gather:updateGradInput(input, gradOutput)
  local x, indices = unpack(tensors(self, input, 2))
  local dx = common.no_gradient(self, input)[1]
  native.scatter_add(
    dx,
    check.dimension(self, x, self.dim),
    indices,
    common.gradient(self, gradOutput)
  )
  return self.gradInput
end

---@type onnx.Converter
function Gather:__onnx(call)
  local dim = check.dimension(self, call.input[1], self.dim)
  local indices = call.graph:from_indices(call.x[2], call.input[1]:size(dim))
  return call.graph:add("GatherElements", { call.x[1], indices, axis = dim - 1 })
end

---From `{condition, a, b}` takes each element from `a` where the condition is not 0, and from `b`
---elsewhere. The three are broadcast to one size. What is not taken has no effect, even NaN.
---Shapes: three tensors that broadcast -> their common size
---@class nn.Where: nn.Module
local Where = common.define("nn.Where", {})

---@param self nn.Where
---@param input torch.Tensor[]
---@return integer[] sizes
local function broadcast_sizes(self, input)
  local dims = math.max(input[1]:dim(), input[2]:dim(), input[3]:dim())
  local sizes, givers = {}, {}
  for i = 1, 3 do
    for own, size in ipairs(input[i]:size():totable()) do
      local dim = own + dims - input[i]:dim()
      if (sizes[dim] or 1) == 1 then
        sizes[dim], givers[dim] = size, i
      elseif size ~= 1 and size ~= sizes[dim] then
        mismatch(self, input, givers[dim], i)
      end
    end
  end
  return sizes
end

---@param input torch.Tensor[]
---@return torch.Tensor
function Where:updateOutput(input)
  local condition, a, b = unpack(tensors(self, input, 3))
  local y = common.buffer(self, "output", a, broadcast_sizes(self, input))
  local other = common.buffer(self, "other", a, y:size()):copy(b:expandAs(y))
  y:copy(a:expandAs(y)):maskedFill(condition:eq(0):expandAs(y), 0)
  self.output = y:add(other:maskedFill(condition:ne(0):expandAs(y), 0))
  return y
end

---@param input torch.Tensor[]
---@param gradOutput torch.Tensor
---@return torch.Tensor[]
function Where:updateGradInput(input, gradOutput)
  local condition, dy = tensors(self, input, 3)[1], common.gradient(self, gradOutput)
  common.no_gradient(self, input)
  for i, passed_over in pairs({ [2] = condition:eq(0), [3] = condition:ne(0) }) do
    local sum = common.buffer(self, "other", dy, dy:size()):copy(dy)
    sum:maskedFill(passed_over:expandAs(dy), 0)
    for dim = 1, dy:dim() do
      local own = dim - dy:dim() + input[i]:dim()
      if dy:size(dim) > 1 and (own < 1 or input[i]:size(own) == 1) then sum = sum:sum(dim) end
    end
    self.gradInput[i]:copy(sum)
  end
  return self.gradInput
end

---@type onnx.Converter
function Where.__onnx(_, call)
  return call.graph:add(
    "Where",
    { call.graph:add("Equal", { call.x[1], 0 }), call.x[3], call.x[2] }
  )
end
