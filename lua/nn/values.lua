---What travels between modules: a tensor, or any nesting of tables of them.
local graph_native = require("graph.native")
local native = require("nn.native")
local torch = require("torch")
local tree = require("torch.support.tree")

---@alias nn.Value any

local values = {}

---`value` with what `fn` returns in place of each tensor. Other leaves stay.
---@param value nn.Value
---@param fn fun(tensor: torch.Tensor): any
---@return any
function values.map_tensors(value, fn)
  return tree.map(function(leaf)
    if torch.isTensor(leaf) then return fn(leaf) end
    return leaf
  end, value)
end

---Whether a tensor in one value has the storage of a tensor in the other.
values.share_memory = graph_native.share_memory

---A buffer for a result that is written while `operand` is read. Scripts feed a module its own last
---result, and the buffer is then replaced by an empty one.
---@param buffer nn.Value
---@param operand nn.Value
---@return nn.Value
function values.apart(buffer, operand)
  if not values.share_memory(buffer, operand) then return buffer end
  return torch.isTensor(buffer) and buffer.new() or {}
end

---@param buffer any
---@param branch table
---@return table buffer or its replacement, without the keys that `branch` lacks
local function table_for(buffer, branch)
  return tree.is_branch(buffer) and buffer ~= branch and tree.prune(buffer, branch) or {}
end

---@param buffer any
---@param tensor torch.Tensor
---@param tensor_type? string by default that of `tensor`
---@return torch.Tensor buffer or its replacement
local function tensor_for(buffer, tensor, tensor_type)
  local wanted = tensor_type or torch.typename(tensor)
  if torch.typename(buffer) == wanted and not rawequal(buffer, tensor) then return buffer end
  return tensor.new():type(wanted)
end

---`values.copy(buffer, value, [tensor_type])` copies a value, reusing what it can of the buffer,
---and returns the copy. Leaves that are not tensors are carried over as they are.
values.copy = tree.merger(function(buffer, leaf, tensor_type)
  if not torch.isTensor(leaf) then return leaf end
  buffer = tensor_for(buffer, leaf, tensor_type)
  native.assign(buffer, leaf)
  return buffer
end, table_for)

---The same, with zeros in each tensor.
values.zeros = tree.merger(function(buffer, leaf, tensor_type)
  if not torch.isTensor(leaf) then return leaf end
  buffer = tensor_for(buffer, leaf, tensor_type)
  if not buffer:isSameSizeAs(leaf) then buffer:resize(leaf:size()) end
  return buffer:zero()
end, table_for)

---`values.add(sum, term)` adds one gradient to another, and returns the sum or its replacement.
---A part that is missing or empty counts as zero. Other leaves fill only the places that are free.
values.add = tree.merger(function(sum, term)
  if native.try_sum(sum, sum, term) then return sum end
  if not torch.isTensor(term) or term:dim() == 0 then return sum or values.copy(nil, term) end
  if torch.isTensor(sum) and sum:dim() > 0 then return sum:add(term) end
  return values.copy(sum, term)
end, function(sum)
  return tree.is_branch(sum) and sum or {}
end)

---The sum of two gradients, in what can be reused of the buffer.
---@param buffer nn.Value
---@param a nn.Value
---@param b nn.Value
---@return nn.Value
function values.sum(buffer, a, b)
  if native.try_sum(buffer, a, b) then return buffer end
  return values.add(values.copy(buffer, a), b)
end

---Whether `test` holds for any tensor in `value`.
---@param value nn.Value
---@param test fun(tensor: torch.Tensor): any
---@return boolean
function values.any(value, test)
  local found = tree.any(function(leaf)
    return torch.isTensor(leaf) and test(leaf)
  end, value)
  return found and true or false
end

---Drops the items of a list after the first `length`.
---@param list any replaced if it is not a table
---@param length integer
---@return table
function values.trim(list, length)
  if type(list) ~= "table" then return {} end
  for i = #list, length + 1, -1 do
    list[i] = nil
  end
  return list
end

return values
