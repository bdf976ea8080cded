-- Separates the memory of loaded modules from that of the data saved beside them.
--
-- A module's results may be views of its last input, or the very tensors that a script kept and
-- saved. Its next pass would overwrite them. So where a result shares a storage with data outside
-- all modules, the modules get a copy of the range that they use. Sharing among the modules, and
-- among the data, is kept. A storage that holds parameters stays shared.
local torch = require("torch.package")

---A module or a criterion: an instance whose class has `__results`, a set of fields.
---@alias torch.file.Owner table

---What has been read from a file so far. Storages and tensors are identified by their addresses.
---@class torch.file.Sharing
---@field owners table<torch.file.Owner, true>
---@field new_owners torch.file.Owner[] whose fields have not been looked at
---@field new_data any[] outermost objects that have not been looked into
---@field data table<any, true> the tables, functions and storages outside all owners
---@field result table<any, true> storages and tables

local sharing = {}

---@return torch.file.Sharing
function sharing.new()
  return { owners = {}, new_owners = {}, new_data = {}, data = {}, result = {} }
end

---Takes note of an instance that was read.
---@param state torch.file.Sharing
---@param object table
function sharing.add(state, object)
  local class = getmetatable(object)
  if not (class and class.__results) then return end
  state.owners[object] = true
  table.insert(state.new_owners, object)
end

---@param value any
---@return any? key of a table, a function, or the storage that `value` is or shows
local function key_of(value)
  if type(value) ~= "userdata" then
    return (type(value) == "table" or type(value) == "function") and value or nil
  end
  local storage = torch.isTensor(value) and value:storage() or value
  return torch.isStorage(storage) and torch.pointer(storage) or nil
end

---Adds to `found` all that is reachable from `pending`, stopping at owners. Empties `pending`.
---@param state torch.file.Sharing
---@param pending any[]
---@param found table<any, true>
---@param other table<any, true>
---@return boolean overlaps whether any of it is in `other` too
local function collect(state, pending, found, other)
  local overlaps = false
  while #pending > 0 do
    local value = table.remove(pending)
    local key = key_of(value)
    if key and not found[key] and not state.owners[key] then
      found[key], overlaps = true, overlaps or other[key] or false
      if type(value) == "table" then
        for item_key, item in next, value do
          if type(item_key) ~= "number" then pending[#pending + 1] = item_key end
          if type(item) ~= "number" then pending[#pending + 1] = item end
        end
      elseif type(value) == "function" then
        for position = 1, debug.getinfo(value, "u").nups do
          pending[#pending + 1] = select(2, debug.getupvalue(value, position))
        end
      end
    end
  end
  return overlaps
end

---@param tensor torch.Tensor
---@return integer offset in its storage
local function last_element(tensor)
  local offset = tensor:storageOffset()
  for dim = 1, tensor:dim() do
    offset = offset + (tensor:size(dim) - 1) * tensor:stride(dim)
  end
  return offset
end

---Copies tensors of one storage onto one new storage, where they overlap as they did.
---@param tensors torch.Tensor[]
---@param copies table<any, any> gets the copy of each, by its address
local function copy_together(tensors, copies)
  local first, last = math.huge, 0
  for _, tensor in ipairs(tensors) do
    first, last = math.min(first, tensor:storageOffset()), math.max(last, last_element(tensor))
  end
  local new = tensors[1].new
  local storage = new(tensors[1]:storage(), first, last - first + 1):clone():storage()
  for _, tensor in ipairs(tensors) do
    local offset = tensor:storageOffset() - first + 1
    copies[torch.pointer(tensor)] = new():set(storage, offset, tensor:size(), tensor:stride())
  end
end

---@param state torch.file.Sharing
---@return table<any, true> storages of parameters and their gradients
local function parameter_storages(state)
  local lists, storages = {}, {}
  for owner in pairs(state.owners) do
    local ok, weights, gradients = pcall(getmetatable(owner).parameters, owner)
    if ok then table.insert(lists, { weights, gradients }) end
  end
  collect(state, lists, storages, {})
  return storages
end

---Gives the owners their own copy of each table and storage that is both a result and data.
---@param state torch.file.Sharing
local function separate(state)
  local parameters = parameter_storages(state)
  local function is_shared(key)
    return state.result[key] and state.data[key] and not parameters[key]
  end
  local holders, own, slots, by_storage = {}, {}, {}, {}
  for owner in pairs(state.owners) do
    holders[#holders + 1], own[owner] = owner, owner
  end
  for _, holder in ipairs(holders) do -- the list grows meanwhile
    for field, value in next, holder do
      local key = key_of(value)
      if type(value) == "table" and not own[value] then
        if is_shared(key) and not getmetatable(value) then
          own[value] = {}
          for item_key, item in next, value do
            own[value][item_key] = item
          end
        elseif not state.data[key] then
          own[value] = value
        end
        holders[#holders + 1] = own[value]
      elseif torch.isTensor(value) and value:dim() > 0 and is_shared(key) then
        by_storage[key] = by_storage[key] or {}
        table.insert(by_storage[key], value)
        table.insert(slots, { holder, field })
      end
      if type(value) == "table" and own[value] then rawset(holder, field, own[value]) end
    end
  end
  local copies = {}
  for _, tensors in pairs(by_storage) do
    copy_together(tensors, copies)
  end
  for _, slot in ipairs(slots) do
    rawset(slot[1], slot[2], copies[torch.pointer(rawget(slot[1], slot[2]))])
  end
end

---Call with each outermost object once it is read. Makes the copies that are then needed.
---@param state torch.file.Sharing
---@param object any
function sharing.resolve(state, object)
  if not state.owners[object] and key_of(object) then table.insert(state.new_data, object) end
  if not (next(state.owners) and (state.new_data[1] or next(state.data))) then return end
  local results = {}
  for _, owner in ipairs(state.new_owners) do
    local is_result = getmetatable(owner).__results
    for field, value in next, owner do
      if is_result[field] then table.insert(results, value) end
    end
  end
  state.new_owners = {}
  local overlaps = collect(state, results, state.result, state.data)
  if collect(state, state.new_data, state.data, state.result) or overlaps then separate(state) end
end

return sharing
