---Operators that read a tensor's shape, or regroup its elements.
local Builder = require("onnx.import.Builder")
local layout = require("onnx.import.layout")
local nn = require("nn")
local refuse = require("onnx.import.refuse")
local sizes = require("onnx.import.sizes")
local tablex = require("pl.tablex")
local tensors = require("onnx.import.tensors")

local product, reshape = sizes.product, layout.reshape

---@type onnx.Rules
local rules = {}

function rules.Shape(g, node, x)
  local function bound(key, default)
    local index = node:int(key, default)
    return math.min(math.max(index < 0 and index + #x.shape or index, 0), #x.shape)
  end
  for _, size in ipairs(x.shape) do
    if not tonumber(size) then g.holders[size] = x end
  end
  return Builder.of_sizes({ unpack(x.shape, bound("start", 0) + 1, bound("end", #x.shape)) })
end

function rules.Size(_, _, x)
  return Builder.scalar(product(x.shape), tensors.INT64)
end

---The size that -1 stands for.
---@param from onnx.Extent[]
---@param others onnx.Extent[] the rest of the new shape
---@return onnx.Extent
local function remaining(from, others)
  local left, divisor = tablex.copy(from), 1
  for _, size in ipairs(others) do
    local same = tablex.find(left, size)
    divisor = same and divisor or divisor * size
    if same then table.remove(left, same) end
  end
  return sizes.divide(product(left), divisor)
end

---A size of 0 keeps the input's, and one of -1 takes what is left.
function rules.Reshape(g, node, x, given)
  local shape, copies = g:list(given), not node:flag("allowzero")
  if not (given.tensor or given.symbols) then -- Nothing is known until the model runs.
    for dim, size in ipairs(copies and shape or {}) do
      shape[dim] = sizes.where(sizes.equal(size, 0), x.shape[dim] or 0, size)
    end
    local unknown = tablex.new(#shape, false)
    return g:call(
      nn.ReshapeDimension({ 1, -1 }, { 1 }),
      { x },
      unknown,
      nil,
      { settings = { sizes = shape } }
    )
  end
  for dim, size in ipairs(shape) do
    if size == 0 and copies then shape[dim] = x.shape[dim] or refuse("it has no size to keep") end
  end
  local open = tablex.find(shape, -1)
  if open then shape[open] = remaining(x.shape, layout.spliced(shape, open, open, {})) end
  return reshape(g, x, shape)
end

function rules.Flatten(g, node, x)
  local axis, rank = node:int("axis", 1), #x.shape
  local before = axis == rank and rank or layout.dim(axis, rank) - 1
  return reshape(g, x, { product(x.shape, 1, before), product(x.shape, before + 1) })
end

function rules.Squeeze(g, node, x, axes)
  local listed, shape = g:numbers(axes, "axes") or node:ints("axes"), {}
  local is_named = listed and listed[1] and select(2, layout.dims(listed, #x.shape))
  if not (is_named or Builder.count(x.shape)) then
    refuse("without axes, the rank of its output depends on a free size")
  end
  for dim, size in ipairs(x.shape) do
    if not (is_named and is_named[dim] or not is_named and size == 1) then
      table.insert(shape, size)
    end
  end
  return reshape(g, x, shape)
end

function rules.Unsqueeze(g, node, x, axes)
  local listed, shape = g:numbers(axes, "axes") or node:ints("axes"), tablex.copy(x.shape)
  local dims = layout.dims(listed, #shape + #listed)
  table.sort(dims)
  for _, dim in ipairs(dims) do
    table.insert(shape, dim, 1)
  end
  return reshape(g, x, shape)
end

function rules.Transpose(g, node, x)
  local order = node:ints("perm")
  order = order and layout.dims(order, #x.shape) or tablex.range(#x.shape, 1, -1)
  return layout.permute(g, x, order)
end

function rules.Concat(g, node)
  local inputs = node:all_inputs()
  return layout.join(g, inputs, layout.dim(node:int("axis"), #inputs[1].shape))
end

function rules.Split(g, node, x, split)
  local dim, count = layout.dim(node:int("axis", 0), #x.shape), #node.outputs
  local lengths, results, start = g:list(split) or node:ints("split"), {}, 0
  if node:int("num_outputs", count) ~= count then
    refuse("num_outputs is not its count of outputs")
  end
  local usual = sizes.divide_up(x.shape[dim], count)
  for i = 1, count do
    local length = lengths and lengths[i] or i < count and usual or x.shape[dim] - start
    results[i], start = layout.slice(g, x, dim, start, length), start + length
  end
  return { results = results }
end

function rules.Expand(g, _, x, shape)
  return layout.expand(g, x, g:list(shape))
end

function rules.Tile(g, _, x, repeats)
  for dim, count in ipairs(g:list(repeats)) do
    local shape, how =
      layout.resized(x, dim, x.shape[dim] * count), { moves = 1, settings = { n = count } }
    x = count == 1 and x or g:call(nn.Repeat(dim, 1), { x }, shape, nil, how)
  end
  return x
end

function rules.DepthToSpace(g, node, x)
  local r, n, c, h, w = node:int("blocksize"), unpack(x.shape)
  local planes = sizes.divide(c, r * r)
  local shape = { n, planes, h * r, w * r }
  if node:choice("mode", { "DCR", "CRD" }) == "CRD" then
    return g:call(nn.PixelShuffle(r), { x }, shape)
  end
  local blocks = reshape(g, x, { n, r, r, planes, h, w })
  return reshape(g, layout.permute(g, blocks, { 1, 4, 5, 2, 6, 3 }), shape)
end

function rules.SpaceToDepth(g, node, x)
  local r, n, c = node:int("blocksize"), unpack(x.shape)
  local h, w = sizes.divide(x.shape[3], r), sizes.divide(x.shape[4], r)
  local is_crd = node:choice("mode", { "DCR", "CRD" }) == "CRD"
  local order = is_crd and { 1, 2, 4, 6, 3, 5 } or { 1, 4, 6, 2, 3, 5 }
  return reshape(
    g,
    layout.permute(g, reshape(g, x, { n, c, h, r, w, r }), order),
    { n, c * r * r, h, w }
  )
end

return rules
