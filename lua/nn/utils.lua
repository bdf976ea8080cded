---nn.utils: operations on nested tables of tensors, for those who write modules.
local nn = require("nn.package")
local torch = require("torch")
local tree = require("torch.support.tree")

local utils = {}
nn.utils = utils

---Whole storages are converted, once each, so that tensors that shared memory still do.
---@param tensor torch.Tensor
---@param name string
---@param cache table
---@return torch.Tensor
local function convert_tensor(tensor, name, cache)
  if cache[tensor] then return cache[tensor] end
  local converted = tensor.new():type(name)
  if tensor:dim() > 0 then
    local storage = tensor:storage()
    local key = torch.pointer(storage)
    -- The tensor, as a key, keeps its storage alive, so that no other can take its address.
    cache[key] = cache[key] or tensor.new(storage):type(name):storage()
    converted:set(cache[key], tensor:storageOffset(), tensor:size(), tensor:stride())
  end
  cache[tensor] = converted
  return converted
end

---Converts every tensor in `value` to a type. Tables and modules are changed in place.
---@generic T
---@param value T
---@param type string such as "torch.FloatTensor"
---@param tensorCache? table the same one keeps memory shared across several calls
---@return T
function utils.recursiveType(value, type, tensorCache)
  local cache = tensorCache or {}
  local item = value --[[@as any]]
  if torch.isTensor(item) then
    return torch.typename(item) == type and item or convert_tensor(item, type, cache)
  end
  local plain = torch.type(item) == "table"
  if not (plain or torch.isTypeOf(item, "nn.Module") or torch.isTypeOf(item, "nn.Criterion")) then
    return value
  end
  if cache[item] then return value end -- a cycle leads back to what is being converted
  cache[item] = true
  if plain then
    for key, field in pairs(item) do
      item[key] = utils.recursiveType(field, type, cache)
    end
  else
    item:type(type, cache)
  end
  cache[item] = nil
  return value
end

---@param caller string
---@param value any
---@return torch.Tensor
local function check_tensor(caller, value)
  if torch.isTensor(value) then return value end
  error(
    ("nn.utils.%s: expected tensors or tables of them, got %s"):format(caller, torch.type(value)),
    0
  )
end

---As in Torch7, a tensor that stands where a table is due becomes its first item.
---@param to any
---@return table
local function as_table(to)
  return tree.is_branch(to) and to or { to }
end

---@param to any
---@param from table
---@return table
local function with_keys_of(to, from)
  return tree.prune(as_table(to), from)
end

---@param to any
---@param from any
---@param caller string
---@return torch.Tensor
local function resize_tensor(to, from, caller)
  check_tensor(caller, from)
  return (torch.isTensor(to) and to or from.new()):resize(from:size())
end

local resize = tree.merger(resize_tensor, with_keys_of)

local copy = tree.merger(function(to, from)
  return resize_tensor(to, from, "recursiveCopy"):copy(from)
end, with_keys_of)

local fill = tree.merger(function(_, leaf, number)
  return check_tensor("recursiveFill", leaf):fill(number)
end, as_table)

local add = tree.merger(function(to, from, scale)
  if torch.type(from) == "nn.SequenceLayout" then return from end -- It has no gradient.
  check_tensor("recursiveAdd", from)
  if torch.isTensor(to) then return to:add(scale, from) end
  error("nn.utils.recursiveAdd: cannot add a tensor to a " .. torch.type(to), 0)
end, as_table)

---Resizes `to`, which may be nil, like `from`.
---@param to nn.Value
---@param from nn.Value
---@return nn.Value to
---@return nn.Value from
function utils.recursiveResizeAs(to, from)
  return resize(to, from, "recursiveResizeAs"), from
end

---Resizes `to`, which may be nil, like `from`, and copies it.
---@param to nn.Value
---@param from nn.Value
---@return nn.Value to
---@return nn.Value from
function utils.recursiveCopy(to, from)
  return copy(to, from), from
end

---@param value nn.Value
---@param number number
---@return nn.Value value
function utils.recursiveFill(value, number)
  return fill(value, value, number)
end

---Adds `scale * from` to `to`. The scale may be left out.
---@param to nn.Value
---@param scale any
---@param from? nn.Value
---@return nn.Value to
---@return nn.Value from
function utils.recursiveAdd(to, scale, from)
  if from == nil then
    scale, from = 1, scale
  end
  return add(to, from, scale or 1), from
end

---A view with a new dimension of size 1: `addSingletonDimension([view,] tensor [, dim])`.
---@param ... any
---@return torch.Tensor
function utils.addSingletonDimension(...)
  local view, tensor, dim = ...
  if not torch.isTensor(tensor) then
    view, tensor, dim = nil, view, tensor
  end
  if not torch.isTensor(tensor) then
    error("nn.utils.addSingletonDimension: expected a tensor, got " .. torch.type(tensor), 2)
  end
  dim = dim or 1
  local sizes, strides = tensor:size():totable(), tensor:stride():totable()
  if dim < 1 or dim > #sizes + 1 or #sizes == 0 then
    error(
      ("nn.utils.addSingletonDimension: invalid dimension %d for a %dD tensor"):format(dim, #sizes),
      2
    )
  end
  table.insert(strides, dim, sizes[dim] and sizes[dim] * strides[dim] or 1)
  table.insert(sizes, dim, 1)
  return (view or tensor.new()):set(
    tensor:storage(),
    tensor:storageOffset(),
    torch.LongStorage(sizes),
    torch.LongStorage(strides)
  )
end

---Makes `output`, which may be nil, show `input` under new sizes, as a copy if it must.
---@param output torch.Tensor?
---@param input torch.Tensor
---@param ... any sizes
---@return torch.Tensor
function utils.contiguousView(output, input, ...)
  return (output or input.new()):set(input:contiguous():view(...))
end

---Empties fields of a module, named one by one or in a list. The old tensors are left as they are,
---since they may be someone else's.
---@generic T: table
---@param module T
---@param ... any
---@return T module
function utils.clear(module, ...)
  local fields = { ... }
  for _, field in ipairs(type(fields[1]) == "table" and fields[1] or fields) do
    local value = module[field]
    if torch.isTensor(value) then
      module[field] = value.new()
    elseif value then
      module[field] = type(value) == "table" and {} or nil
    end
  end
  return module
end

return utils
