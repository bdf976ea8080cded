---Operations that move elements, for the rules to build on. Dimensions count from 1. Each gives its
---input back if it has nothing to do, and merges with an operation of its kind before it.
local Builder = require("onnx.import.Builder")
local nn = require("nn")
local refuse = require("onnx.import.refuse")
local sizes = require("onnx.import.sizes")
local tablex = require("pl.tablex")
local tensors = require("onnx.import.tensors")

local layout = {}

local MOVES = { moves = 1 }

---@param a any[]
---@param b any[]
---@return boolean
function layout.equal(a, b)
  return tablex.compare(a, b, "==")
end

---@param list any[]
---@param first integer
---@param last integer
---@param items any[]
---@return any[] copy with the items in the place of those from `first` to `last`
function layout.spliced(list, first, last, items)
  local result = table.move(items, 1, #items, first, { unpack(list, 1, first - 1) })
  return table.move(list, last + 1, #list, #result + 1, result)
end

local equal, spliced = layout.equal, layout.spliced

---@param x onnx.Value
---@param dim integer
---@param size? onnx.Extent|false
---@return onnx.Extent[] shape with another size for one dimension, or without it
function layout.resized(x, dim, size)
  return spliced(x.shape, dim, dim, { size })
end

---The dimension that an ONNX axis stands for.
---@param axis integer from 0, or from -1 at the end
---@param rank integer
---@return integer
function layout.dim(axis, rank)
  if axis < -rank or axis >= rank then refuse("axis %s is out of range for rank %d", axis, rank) end
  return axis % rank + 1
end

---@param axes integer[]
---@param rank integer
---@return integer[] dims
---@return table<integer, boolean?> is_named
function layout.dims(axes, rank)
  local dims, is_named = {}, {}
  for i, axis in ipairs(axes) do
    dims[i] = layout.dim(axis, rank)
    if is_named[dims[i]] then refuse("axis %d is named twice", axis) end
    is_named[dims[i]] = true
  end
  return dims, is_named
end

---The same elements under another shape or type, with no layer between.
---@param x onnx.Value
---@param shape onnx.Extent[]
---@param type? onnx.Type
---@param tensor? torch.Tensor a view of its own
---@return onnx.Value
function layout.alias(x, shape, type, tensor)
  local alias = { shape = shape, type = type or x.type, tensor = tensor or x.tensor, fill = x.fill }
  alias.symbols, alias.is_learned, alias.initializer = x.symbols, x.is_learned, x.initializer
  alias.vertex = not tensor and x.vertex or nil
  return alias
end

---The layer for a reshape. It names only the dimensions that change, so that the others stay free.
---@param from onnx.Extent[]
---@param to onnx.Extent[]
---@return nn.Module
---@return table? settings
local function reshaper(from, to)
  local first, last, extra = 1, #from, #to - #from
  while first <= math.min(#from, #to) and from[first] == to[first] do
    first = first + 1
  end
  while last >= first and last + extra >= first and from[last] == to[last + extra] do
    last = last - 1
  end
  if last < first and extra == 1 then return nn.Unsqueeze(first) end
  if last < first or last + extra < first then -- Sizes of 1 come or go, beside a neighbour.
    first, last = math.max(first - 1, 1), first > 1 and last or last + 1
  end
  local list, longest = { unpack(to, first, last + extra) }, nil
  for i, size in ipairs(list) do
    if sizes.weight(size) > (longest and sizes.weight(list[longest]) or 1) then longest = i end
  end
  if longest and not tablex.find(list, -1) then list[longest] = -1 end
  return nn.ReshapeDimension(first == last and first or { first, last }, { 1 }), { sizes = list }
end

---@param g onnx.Builder
---@param x onnx.Value
---@param shape onnx.Extent[]
---@return onnx.Value
function layout.reshape(g, x, shape)
  if equal(x.shape, shape) then return x end
  x = x.reshaped or x
  if equal(x.shape, shape) then return x end
  -- PyTorch merges the leading dimensions of keys to transpose them, and parts them again.
  local keys = x.permuted and equal(x.order, { 1, 3, 2 }) and x.permuted.reshaped
  if keys and #keys.shape == 4 and keys.shape[4] == x.shape[2] then
    local transposed = { keys.shape[1], keys.shape[2], keys.shape[4], keys.shape[3] }
    if keys.shape[3] == x.shape[3] and equal(transposed, shape) then
      return layout.transpose(g, keys)
    end
  end
  Builder.check_shape(shape)
  local count, wanted = Builder.count(x.shape), Builder.count(shape)
  if count and wanted and count ~= wanted then
    refuse("%.0f elements cannot become %s", count, table.concat(shape, "x"))
  end
  local from, to = x.shape[1] and x.shape or { 1 }, shape[1] and shape or { 1 }
  if equal(from, to) then return layout.alias(x, shape) end
  if wanted and x.symbols then return Builder.of_sizes(x.symbols, shape, x.type) end
  if wanted and x.initializer and x.tensor:isContiguous() then
    return layout.alias(x, shape, nil, x.tensor:view(unpack(to)))
  end
  local module, settings = reshaper(from, to)
  local result = g:call(module, { x }, shape, nil, { moves = 1, settings = settings })
  result.reshaped = x
  return result
end

---@param g onnx.Builder
---@param x onnx.Value
---@param rank integer
---@return onnx.Value x with leading sizes of 1
function layout.to_rank(g, x, rank)
  return layout.reshape(g, x, spliced(x.shape, 1, 0, tablex.new(rank - #x.shape, 1)))
end

---@param g onnx.Builder
---@param x onnx.Value
---@param order integer[] dimension `i` of the result is dimension `order[i]` of `x`
---@return onnx.Value
function layout.permute(g, x, order)
  if #order ~= #x.shape then refuse("it orders %d dimensions of %d", #order, #x.shape) end
  if x.permuted then
    x, order = x.permuted, tablex.index_by(x.order, order)
  end
  if equal(order, tablex.range(1, #order)) then return x end
  local shape = tablex.index_by(x.shape, order)
  local result = x.initializer and layout.alias(x, shape, nil, x.tensor:permute(unpack(order)))
    or g:call(nn.Permute(order), { x }, shape, nil, MOVES)
  result.permuted, result.order = x, order
  return result
end

---@param g onnx.Builder
---@param x onnx.Value
---@return onnx.Value x with its last two dimensions swapped
function layout.transpose(g, x)
  local order, rank = tablex.range(1, #x.shape), #x.shape
  order[rank - 1], order[rank] = rank, rank - 1
  return layout.permute(g, x, order)
end

---@param g onnx.Builder
---@param x onnx.Value
---@param dim integer
---@param start onnx.Extent from 0
---@param count onnx.Extent
---@param step? integer
---@return onnx.Value
function layout.slice(g, x, dim, start, count, step)
  local size, shape = x.shape[dim], layout.resized(x, dim, count)
  step = step or 1
  if start == 0 and count == size then return x end
  if x.initializer and step == 1 and tonumber(start) and (tonumber(count) or 0) > 0 then
    return layout.alias(x, shape, nil, x.tensor:narrow(dim, start + 1, count))
  end
  local settings = { first = start + 1, last = start + 1 + (count - 1) * step }
  -- A slice that turns out empty must fail, and not count from the end.
  if step > 1 then settings.last = sizes.max(settings.last, 0) end
  for field, index in pairs(settings) do -- One that counts from the end needs no formula.
    local from_end = not tonumber(index) and tonumber(index - size - 1)
    settings[field] = from_end and from_end < 0 and from_end or index
  end
  return g:call(nn.Slice(dim, 1, -1, step), { x }, shape, nil, { moves = 1, settings = settings })
end

---One slice, without its dimension.
---@param g onnx.Builder
---@param x onnx.Value
---@param dim integer
---@param index onnx.Extent from 0
---@return onnx.Value
function layout.select(g, x, dim, index)
  local shape = layout.resized(x, dim)
  if x.shape[dim] == 1 or not shape[1] or x.initializer then
    return layout.reshape(g, layout.slice(g, x, dim, index, 1), shape)
  end
  local from_end = not tonumber(index) and tonumber(index - x.shape[dim])
  local settings = { index = from_end and from_end < 0 and from_end or index + 1 }
  return g:call(nn.Select(dim, 1), { x }, shape, nil, { moves = 1, settings = settings })
end

---@param g onnx.Builder
---@param values onnx.Value[]
---@param dim integer
---@return onnx.Value
function layout.join(g, values, dim)
  local parts, shape = {}, layout.resized(values[1], dim, 0)
  for _, value in ipairs(values) do
    if #value.shape ~= #shape then refuse("it joins tensors of different ranks") end
    for d, size in ipairs(value.shape) do
      shape[d] = d == dim and shape[d] + size or tonumber(shape[d]) or tonumber(size) or shape[d]
    end
    parts[#parts + 1] = value.shape[dim] ~= 0 and value or nil
  end
  if not parts[2] then return parts[1] or values[1] end
  return g:call(nn.JoinTable(dim), parts, shape, nil, { moves = #parts })
end

---Joins along a new dimension.
---@param g onnx.Builder
---@param values onnx.Value[]
---@param dim integer
---@return onnx.Value
function layout.stack(g, values, dim)
  local parts = {}
  for i, value in ipairs(values) do
    parts[i] = layout.reshape(g, value, layout.spliced(value.shape, dim, dim - 1, { 1 }))
  end
  return layout.join(g, parts, dim)
end

---The shape that two broadcast to.
---@param a onnx.Extent[]
---@param b onnx.Extent[]
---@return onnx.Extent[]
function layout.broadcast(a, b)
  local shape, rank = {}, math.max(#a, #b)
  for dim = 1, rank do
    local m, n = a[dim - rank + #a] or 1, b[dim - rank + #b] or 1
    if tonumber(m) and tonumber(n) and m ~= n and m ~= 1 and n ~= 1 then
      refuse("sizes %d and %d do not broadcast", m, n)
    end
    shape[dim] = n == 1 and m or m == 1 and n or tonumber(m) or tonumber(n) or sizes.max(m, n)
  end
  return shape
end

---@param g onnx.Builder
---@param x onnx.Value
---@param target onnx.Extent[]
---@return onnx.Value x broadcast with that shape
function layout.expand(g, x, target)
  local shape, list = layout.broadcast(x.shape, target), {}
  if equal(shape, spliced(x.shape, 1, 0, tablex.new(#shape - #x.shape, 1))) then
    return layout.reshape(g, x, shape)
  end
  for dim, size in ipairs(target) do
    list[dim] = size == x.shape[dim - #target + #x.shape] and 1 or size
  end
  return g:call(nn.Expand({ 1 }), { x }, shape, nil, { moves = 1, settings = { sizes = list } })
end

---@param g onnx.Builder
---@param x onnx.Value
---@param dim integer
---@param before onnx.Extent a negative amount crops
---@param after onnx.Extent
---@param mode? string as for nn.Pad
---@param value? onnx.Extent
---@return onnx.Value
function layout.pad(g, x, dim, before, after, mode, value)
  local size = x.shape[dim] + before + after
  local settings =
    { before = sizes.max(before, 0), after = sizes.max(after, 0), value = value or 0 }
  if settings.before ~= 0 or settings.after ~= 0 then
    local shape = layout.resized(x, dim, x.shape[dim] + settings.before + settings.after)
    x = g:call(nn.Pad(dim, 0, 0, mode), { x }, shape, nil, { settings = settings })
  end
  return layout.slice(g, x, dim, settings.before - before, size)
end

---@param g onnx.Builder
---@param first onnx.Extent
---@param count onnx.Extent
---@param step? onnx.Extent
---@param type? onnx.Type
---@return onnx.Value
function layout.range(g, first, count, step, type)
  local settings = { first = first, count = count, step = step or 1 }
  return g:call(nn.Range(0, 1), {}, { count }, type or tensors.INT64, { settings = settings })
end

-- Indices, which in ONNX count from 0, or from -1 at the end

---@param index onnx.Extent
---@param size onnx.Extent
---@return onnx.Extent index from 0
function layout.from_start(index, size)
  return sizes.where(sizes.less(index, 0), index + size, index)
end

---Indices as Torch's layers take them.
---@param g onnx.Builder
---@param indices onnx.Value
---@param indexed onnx.Extent[] one size, or as many as the last dimension has coordinates
---@return onnx.Value
function layout.from_one(g, indices, indexed)
  local shape = indexed[2] and layout.resized(indices, #indices.shape, 1) or indices.shape
  return g:call(
    nn.FromZeroBased({ 1 }),
    { indices },
    shape,
    nil,
    { settings = { sizes = indexed } }
  )
end

---@param g onnx.Builder
---@param x onnx.Value
---@param dim integer
---@param indices onnx.Value from 1
---@return onnx.Value slices with one dimension for all the indices
function layout.pick(g, x, dim, indices)
  local count = sizes.product(indices.shape)
  local inputs = { x, layout.reshape(g, indices, { count }) }
  return g:call(nn.Index(dim), inputs, layout.resized(x, dim, count), nil, { moves = 1 })
end

---The slices at some indices, whose dimensions take the place of `dim`.
---@param g onnx.Builder
---@param x onnx.Value
---@param dim integer
---@param indices onnx.Value
---@return onnx.Value
function layout.gather(g, x, dim, indices)
  local size, shape = x.shape[dim], spliced(x.shape, dim, dim, indices.shape)
  local index = Builder.count(indices.shape) == 1 and (Builder.symbols(indices) or {})[1]
  if index then
    index = layout.from_start(index, size)
    if sizes.less(index, 0) == 1 or sizes.less(index, size) == 0 then
      refuse("its index is out of range")
    end
    return layout.reshape(g, layout.select(g, x, dim, index), shape)
  end
  indices = layout.from_one(g, indices, { size })
  if x.initializer and x.is_learned and dim == 1 and #x.shape == 2 and indices.shape[1] then
    return g:call(g:learn(nn.LookupTable(1, 1), "weight", x), { indices }, shape, x.type)
  end
  return layout.reshape(g, layout.pick(g, x, dim, indices), shape)
end

return layout
