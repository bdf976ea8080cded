---Operators that reduce, total or rank along dimensions.
local Builder = require("onnx.import.Builder")
local arithmetic = require("onnx.import.arithmetic")
local layout = require("onnx.import.layout")
local nn = require("nn")
local refuse = require("onnx.import.refuse")
local tablex = require("pl.tablex")
local tensors = require("onnx.import.tensors")

local reduce = arithmetic.reduce

---@type onnx.Rules
local rules = {}

---Each takes the builder, the input, the dimensions, and whether those stay.
---@type table<string, fun(g: any, x: onnx.Value, dims: integer[], keeps: boolean): onnx.Value>
local REDUCTIONS = {}

for name, operation in pairs({ Max = "max", Mean = "mean", Min = "min", Sum = "sum" }) do
  REDUCTIONS[name] = function(g, x, dims, keeps)
    return reduce(g, operation, x, dims, keeps)
  end
end

function REDUCTIONS.L1(g, x, dims, keeps)
  return reduce(g, "sum", g:map(nn.Abs(), x), dims, keeps)
end

function REDUCTIONS.SumSquare(g, x, dims, keeps)
  return reduce(g, "sum", g:map(nn.Square(), x), dims, keeps)
end

function REDUCTIONS.L2(g, x, dims, keeps)
  return g:map(nn.Sqrt(), REDUCTIONS.SumSquare(g, x, dims, keeps))
end

function REDUCTIONS.LogSum(g, x, dims, keeps)
  return g:map(nn.Log(), reduce(g, "sum", x, dims, keeps))
end

---The largest element is taken out first, so that nothing overflows.
function REDUCTIONS.LogSumExp(g, x, dims, keeps)
  local largest = g:map(nn.HardTanh(-3e38, 3e38), reduce(g, "max", x, dims, true))
  local rest = REDUCTIONS.LogSum(g, g:map(nn.Exp(), arithmetic.sub(g, x, largest)), dims, keeps)
  return arithmetic.add(g, rest, layout.reshape(g, largest, rest.shape))
end

---Exporters use it for sizes, so it multiplies slice by slice.
function REDUCTIONS.Prod(g, x, dims, keeps)
  local shape = {}
  for dim, size in ipairs(x.shape) do
    shape[#shape + 1] = not tablex.find(dims, dim) and size or keeps and 1 or nil
  end
  for _, dim in ipairs(dims) do
    local product = layout.slice(g, x, dim, 0, 1)
    local size = tonumber(x.shape[dim]) or refuse("the sizes that it reduces must be fixed")
    for index = 1, size - 1 do
      product = arithmetic.mul(g, product, layout.slice(g, x, dim, index, 1))
    end
    x = product
  end
  return layout.reshape(g, x, shape)
end

for name, reduction in pairs(REDUCTIONS) do
  rules["Reduce" .. name] = function(g, node, x, axes)
    local dims = layout.dims(g:numbers(axes, "axes") or node:ints("axes", {}), #x.shape)
    if not (node:flag("noop_with_empty_axes") or dims[1]) then dims = tablex.range(1, #x.shape) end
    local result = reduction(g, x, dims, node:flag("keepdims", true))
    if x.type.is_float or name == "Max" or name == "Min" or name == "Prod" then return result end
    return arithmetic.checked(g, name == "Sum" and result or g:map(nn.Trunc(), result))
  end
end

for op, operation in pairs({ GlobalAveragePool = "mean", GlobalMaxPool = "max" }) do
  rules[op] = function(g, _, x)
    return reduce(g, operation, x, tablex.range(3, #x.shape), true)
  end
end

---@param g onnx.Builder
---@param x onnx.Value
---@param dim integer
---@return onnx.Value
local function reversed(g, x, dim)
  return g:map(nn.Reverse(dim), x)
end

---@param g onnx.Builder
---@param indices onnx.Value from 1
---@return onnx.Value
local function from_zero(g, indices)
  return arithmetic.add(g, layout.alias(indices, indices.shape, tensors.INT64), -1)
end

for op, operation in pairs({ ArgMax = "argmax", ArgMin = "argmin" }) do
  rules[op] = function(g, node, x)
    local dim, takes_last =
      layout.dim(node:int("axis", 0), #x.shape), node:flag("select_last_index")
    local searched = takes_last and reversed(g, x, dim) or x
    local index = from_zero(g, reduce(g, operation, searched, { dim }, node:flag("keepdims", true)))
    if not takes_last then return index end
    return arithmetic.sub(g, Builder.scalar(x.shape[dim] - 1, tensors.INT64), index)
  end
end

function rules.TopK(g, node, x, k)
  node:ignore("sorted")
  local dim, count = layout.dim(node:int("axis", -1), #x.shape), g:list(k)[1]
  local shape = layout.resized(x, dim, count)
  local layer = nn.TopK(1, dim, not node:flag("largest", true))
  local vertex = g:add_vertex(g:configure(layer, { x }, { k = count }))
  local both = { type = x.type, vertex = vertex, shape = shape }
  return g:call(nn.SelectTable(1), { both }, shape, x.type),
    from_zero(g, g:call(nn.SelectTable(2), { both }, shape, x.type))
end

function rules.CumSum(g, node, x, axis)
  local dim, reverses = layout.dim(g:numbers(axis, "axis")[1], #x.shape), node:flag("reverse")
  x = reverses and reversed(g, x, dim) or x
  if node:flag("exclusive") then x = layout.pad(g, x, dim, 1, -1) end
  local totals = arithmetic.checked(g, g:map(nn.CumSum(dim), x))
  return reverses and reversed(g, totals, dim) or totals
end

return rules
