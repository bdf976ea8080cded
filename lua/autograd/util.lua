---Helpers for functions that are to be differentiated, and for their tables of parameters.
require("autograd.operations.dispatch")
local box = require("autograd.core.box")
local buffers = require("autograd.core.buffers")
local elementwise = require("autograd.rules.elementwise")
local indexing = require("autograd.rules.indexing")
local nest = require("autograd.core.nest")
local reductions = require("autograd.rules.reductions")
local shapes = require("autograd.rules.shapes")
local torch = require("torch")

local plain = box.plain

---@type table<string, function>
local util = {
  -- Each of these three takes `(x [, dim])`; without `dim` it works over all elements.
  logSumExp = reductions.logSumExp,
  softMax = reductions.softMax,
  logSoftMax = reductions.logSoftMax,
  sigmoid = elementwise.ops.sigmoid,
  where = elementwise.choose,
  sortedFlattenKeys = nest.flatten_with_paths,
}

-- Lua's own operators refuse to compare a number with a box.
for name, operator in pairs({ lt = "<", le = "<=", gt = ">", ge = ">=", eq = "==", ne = "~=" }) do
  local compare = assert(load(("return function(a, b) return a %s b end"):format(operator), name))()
  util[name] = function(a, b)
    return compare(plain(a), plain(b))
  end
end

local TYPES =
  { float = "torch.FloatTensor", double = "torch.DoubleTensor", cuda = "torch.CudaTensor" }

---@param params any
---@param name string "float", "double", "cuda" or the name of a tensor type
---@return any converted
function util.cast(params, name)
  return nest.map(function(leaf)
    return torch.isTensor(leaf) and leaf:type(TYPES[name] or name) or leaf
  end, params)
end

---@param labels torch.Tensor a vector of classes, counted from 1
---@param classes? integer by default the highest label
---@return torch.Tensor rows of the labels' type
function util.oneHot(labels, classes)
  labels = plain(labels)
  local rows = labels.new(labels:size(1), classes or labels:max()):zero()
  return rows:scatter(2, labels:contiguous():view(-1, 1), 1)
end

---@param rows autograd.Value a matrix
---@param indices torch.Tensor
---@return autograd.Value picked with the sizes of `indices`, and then that of a row
function util.lookup(rows, indices)
  local sizes = plain(indices):size():totable()
  sizes[#sizes + 1] = -1
  return shapes.reshape(indexing.slices(rows, 1, plain(indices):contiguous():view(-1)), sizes)
end

---Zeroes each element with the given probability, and scales the others to keep the mean.
---@param x autograd.Value
---@param probability? number
---@return autograd.Value
function util.dropout(x, probability)
  local keep = 1 - (probability or 0)
  return torch.cmul(x, buffers.like(plain(x)):bernoulli(keep):mul(keep > 0 and 1 / keep or 0))
end

---Joins two tensors, a list of tensors, or a list of numbers.
---@param first any
---@param second? any
---@param dim? integer
---@return autograd.Value
function util.cat(first, second, dim)
  if nest.is_branch(first) and type(plain(first[1])) == "number" then
    return indexing.stack(util.shallowCopy(first), torch.Tensor())
  end
  return torch.cat(first, second, dim)
end

---@param model autograd.Value
---@param value autograd.Value a number
---@return autograd.Value tensor of the model's type and size
function util.fill(model, value)
  return elementwise.ops.copy(shapes.fit(value, model))
end
util.fillSameSizeAs = util.fill

---@param model autograd.Value gives the type
---@param shaped? autograd.Value gives the size, if not the model
---@return autograd.Value zeros into which a traced value can be written, if the model is one
function util.zerosLike(model, shaped)
  return model.new((shaped or model):size()):zero()
end
util.newTensorLike = util.zerosLike

---@param name string
---@return fun(part: autograd.Value, model: autograd.Value, ...): autograd.Value
local function padder(name)
  return function(part, model, ...)
    local padded = util.zerosLike(part, model)
    padded[name](padded, ...):copy(part)
    return padded
  end
end

-- Each takes `(part, model, dim, ...)`, and returns zeros like the model with the part in place.
util.selectSliceCopy, util.narrowSliceCopy = padder("select"), padder("narrow")

---@param part autograd.Value
---@param model autograd.Value
---@param dim integer
---@param index torch.Tensor
---@return autograd.Value
function util.indexAdd(part, model, dim, index)
  return util.zerosLike(part, model):indexAdd(dim, index, part)
end

---@param tree any
---@return any[] leaves in the order of their keys
function util.sortedFlatten(tree)
  return (nest.flatten_with_paths(tree))
end

---@param tree any
---@param path any[]
---@return any
function util.nestedGet(tree, path)
  for _, key in ipairs(path or {}) do
    tree = tree[key]
  end
  return tree
end

---@param tree table
---@param path any[]
---@param value any
function util.nestedSet(tree, path, value)
  util.nestedGet(tree, { unpack(path, 1, #path - 1) })[path[#path]] = value
end

---@param tree any
---@return any
function util.shallowCopy(tree)
  if not nest.is_branch(tree) then return tree end
  local copy = {}
  for key, item in pairs(tree) do
    copy[key] = item
  end
  return copy
end

---Copies the tables, and shares the tensors.
---@param tree any
---@return any
function util.deepCopy(tree)
  return nest.map(function(leaf)
    return leaf
  end, tree)
end

return util
