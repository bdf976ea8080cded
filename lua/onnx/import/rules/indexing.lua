---Operators that pick or place elements. Their indices count from 0, or from -1 at the end.
local arithmetic = require("onnx.import.arithmetic")
local layout = require("onnx.import.layout")
local nn = require("nn")
local refuse = require("onnx.import.refuse")
local sizes = require("onnx.import.sizes")
local tablex = require("pl.tablex")
local tensors = require("onnx.import.tensors")

local product, reshape, spliced = sizes.product, layout.reshape, layout.spliced

---@type onnx.Rules
local rules = {}

---A bound of a slice, brought within a range. Exporters write a huge number for "to the end".
---@param index onnx.Extent
---@param size onnx.Extent
---@param least integer
---@param most onnx.Extent
---@return onnx.Extent
local function clamped(index, size, least, most)
  if tonumber(index) and math.abs(index) >= 2 ^ 31 - 1 then return index > 0 and most or least end
  return sizes.min(sizes.max(layout.from_start(index, size), least), most)
end

function rules.Slice(g, node, x, starts, ends, axes, steps)
  starts, ends = g:list(starts) or node:ints("starts"), g:list(ends) or node:ints("ends")
  axes, steps = g:numbers(axes, "axes") or node:ints("axes"), g:numbers(steps, "steps") or {}
  local dims = axes and layout.dims(axes, #x.shape) or tablex.range(1, #starts)
  for i, dim in ipairs(dims) do
    local size, step = x.shape[dim], steps[i] or 1
    local least, most = step > 0 and 0 or -1, step > 0 and size or size - 1
    local start, stop = clamped(starts[i], size, 0, most), clamped(ends[i], size, least, most)
    local count = sizes.divide_up(step > 0 and stop - start or start - stop, math.abs(step))
    x = layout.slice(g, x, dim, start, tonumber(count) and math.max(count, 0) or count, step)
  end
  return x
end

function rules.Gather(g, node, x, indices)
  return layout.gather(g, x, layout.dim(node:int("axis", 0), #x.shape), indices)
end

---`x` without the slices that `indices` does not reach, in the dimensions other than `dim`.
---@param g onnx.Builder
---@param x onnx.Value
---@param indices onnx.Value
---@param dim integer
---@return onnx.Value
local function cropped(g, x, indices, dim)
  for other, size in ipairs(indices.shape) do
    x = other == dim and x or layout.slice(g, x, other, 0, size)
  end
  return x
end

function rules.GatherElements(g, node, x, indices)
  local dim = layout.dim(node:int("axis", 0), #x.shape)
  local inputs = { cropped(g, x, indices, dim), layout.from_one(g, indices, { x.shape[dim] }) }
  return g:call(nn.Gather(dim), inputs, indices.shape, nil, { moves = 1 })
end

---@param node onnx.Node
---@param dim integer
---@return nn.Module
local function scatterer(node, dim)
  return nn.Scatter(dim, node:choice("reduction", { "none", "add" }) == "add")
end

function rules.ScatterElements(g, node, x, indices, updates)
  local dim = layout.dim(node:int("axis", 0), #x.shape)
  return g:call(
    scatterer(node, dim),
    { x, layout.from_one(g, indices, { x.shape[dim] }), updates },
    x.shape
  )
end

---Merges the leading dimensions of `x` that rows of coordinates index.
---@param g onnx.Builder
---@param x onnx.Value
---@param indices onnx.Value
---@return onnx.Value rows a matrix
---@return onnx.Value indices of rows, from 1
---@return onnx.Extent[] shape of what the coordinates pick
local function as_rows(g, x, indices)
  local rank = #indices.shape
  local depth = tonumber(indices.shape[rank]) or refuse("its count of coordinates must be fixed")
  if depth < 1 or depth > #x.shape then
    refuse("it has %d coordinates for rank %d", depth, #x.shape)
  end
  local rows = reshape(g, x, { product(x.shape, 1, depth), product(x.shape, depth + 1) })
  local shape = spliced(x.shape, 1, depth, layout.resized(indices, rank))
  return rows, layout.from_one(g, indices, { unpack(x.shape, 1, depth) }), shape
end

---Puts before each row of coordinates its own position in the first `count` dimensions.
---@param g onnx.Builder
---@param indices onnx.Value
---@param count integer
---@return onnx.Value
local function with_batch(g, indices, count)
  local rank, parts = #indices.shape, {}
  for dim = 1, count do
    local size = indices.shape[dim]
    local positions =
      reshape(g, layout.range(g, 0, size), spliced(tablex.new(rank, 1), dim, dim, { size }))
    parts[dim] = layout.expand(g, positions, layout.resized(indices, rank, 1))
  end
  parts[#parts + 1] = indices
  return layout.join(g, parts, rank)
end

function rules.GatherND(g, node, x, indices)
  local batch_dims = node:int("batch_dims", 0)
  local rows, flat, shape = as_rows(g, x, with_batch(g, indices, batch_dims))
  local result = reshape(g, layout.pick(g, rows, 1, flat), shape)
  result.picked_from, result.picked_at = x, batch_dims == 0 and indices or nil
  return result
end

function rules.ScatterND(g, node, x, indices, updates)
  local module = scatterer(node, 1)
  -- This is `x[mask] = y[mask]`, in which the mask may well pick nothing.
  local is_masked = indices.mask and updates.picked_at == indices and not module.adds
  if is_masked and layout.equal(updates.picked_from.shape, x.shape) then
    local shape = spliced(tablex.new(#x.shape, 1), 1, #indices.mask.shape, indices.mask.shape)
    return arithmetic.where(g, reshape(g, indices.mask, shape), updates.picked_from, x)
  end
  local rows, flat = as_rows(g, x, indices)
  local shape = { product(flat.shape), rows.shape[2] }
  flat = layout.expand(g, reshape(g, flat, { shape[1], 1 }), shape)
  return reshape(g, g:call(module, { rows, flat, reshape(g, updates, shape) }, rows.shape), x.shape)
end

function rules.NonZero(g, _, x)
  if not x.nonzero then
    local count = x.tensor and not x.is_learned and x.tensor:ne(0):sum() or false
    local found = g:call(nn.NonZero(), { x }, { count or false, #x.shape }, tensors.INT64)
    x.nonzero = g:map(nn.AddConstant(-1), found)
    x.nonzero.mask = x
  end
  return layout.transpose(g, x.nonzero)
end

function rules.OneHot(g, node, indices, depth, values)
  local size, rank = math.floor(g:numbers(depth, "depth")[1]), #indices.shape + 1
  local dim = layout.dim(node:int("axis", -1), rank)
  indices = reshape(
    g,
    arithmetic.cast(g, indices, tensors.INT64),
    spliced(indices.shape, dim, dim - 1, { 1 })
  )
  local function is_at(first)
    local classes =
      reshape(g, layout.range(g, first, size), spliced(tablex.new(rank, 1), dim, dim, { size }))
    return arithmetic.eq(g, indices, classes)
  end
  local is_hot = arithmetic.max(g, is_at(0), is_at(-size))
  return arithmetic.where(g, is_hot, layout.select(g, values, 1, 1), layout.select(g, values, 1, 0))
end

return rules
