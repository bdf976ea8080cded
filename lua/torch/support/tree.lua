---Trees: any nesting of Lua tables. A table is a branch unless it is an object of a Torch class,
---and everything else is a leaf. `lua/binding/tree.c` does the same for C.
---
---Where a function takes `other`, its callback also gets what that tree holds at the leaf's place,
---or nil. Those that build a result visit the leaves in the order of `keys`. `any`, `each`,
---`alike` and mergers allocate nothing, which suits code that runs at every step, and promise no
---order.
local class = require("torch.class")
local new_table = require("table.new")
local sorted_keys = require("torch.support.sorted_keys")

local MAX_DEPTH = 1000

---@param value any
---@return boolean
local function is_plain_table(value)
  return type(value) == "table" and not class.name(value)
end

---@param depth integer
---@return integer
local function deeper(depth)
  if depth < MAX_DEPTH then return depth + 1 end
  error(("tables may be nested %d deep, and not in a cycle"):format(MAX_DEPTH), 0)
end

---@param list table
---@param last integer
---@return integer? position
---@return any item
local function next_position(list, last)
  for position = last + 1, #list do
    if list[position] ~= nil then return position, list[position] end
  end
end

---Like `ipairs`, but goes past any gaps below `#list`.
---@param list table
local function each_position(list)
  return next_position, list, 0
end

---@param list table
---@param each fun(list: table): function, table, integer
---@return integer[]
local function positions_of(list, each)
  local positions = {}
  for position in each(list) do
    positions[#positions + 1] = position
  end
  return positions
end

---The keys of a table: its positions, and then the others in a fixed order.
---@param branch table
---@return any[] keys
---@return integer length the number of positions
local function keys_of(branch)
  if branch[1] == nil then return sorted_keys(branch), 0 end
  local keys = positions_of(branch, ipairs)
  local length = #keys
  for key in next, branch do
    if keys[key] == nil then
      for _, other in ipairs(sorted_keys(branch)) do
        if not (keys[other] == other and other <= length) then keys[#keys + 1] = other end
      end
      break
    end
  end
  return keys, length
end

---The length of a table whose keys are just 1 to n; nil for any other.
---@param branch table
---@return integer?
local function list_length(branch)
  local count = 0
  for key in next, branch do
    count = count + 1
    if key ~= count then return nil end
  end
  return count
end

---@class torch.TreeRules
---@field is_branch? fun(value: any): any which tables to look into
---@field only_lists? boolean whether to leave out every key but the positions
---@field keeps_sharing? boolean whether `map` and what builds on it visit a table once, however
---often it occurs. The result then shares its tables in the same way, and may have cycles.

---The functions of this module, for trees with other rules.
---@param rules torch.TreeRules
---@return torch.Tree
local function with(rules)
  local is_branch = rules.is_branch or is_plain_table
  local ordered = rules.only_lists and positions_of or keys_of
  local items = rules.only_lists and each_position or pairs

  ---@class torch.Tree
  local tree = { with = with, is_branch = is_branch, keys = keys_of }

  ---@param fn function
  ---@param branch table
  ---@param other any
  ---@param depth integer
  ---@param path? any[]
  ---@param copies? table<table, table?>
  ---@return table
  local function map_branch(fn, branch, other, depth, path, copies)
    local length = list_length(branch) -- The usual case needs no list of keys.
    local keys = not length and ordered(branch, items)
    local copy, inner = new_table(length or 0, 0), copies and depth + 1 or deeper(depth)
    if copies then copies[branch] = copy end
    if not is_plain_table(other) then other = nil end
    for i = 1, length or #keys do
      local key = keys and keys[i] or i
      local item, match = branch[key], other and other[key]
      if path then path[inner] = key end
      if is_branch(item) then
        copy[key] = copies and copies[item] or map_branch(fn, item, match, inner, path, copies)
      elseif path then
        copy[key] = fn(path, item, match)
      else
        copy[key] = fn(item, match)
      end
    end
    if path then path[inner] = nil end
    local metatable = getmetatable(branch)
    return type(metatable) == "table" and setmetatable(copy, metatable) or copy
  end

  ---A tree like `value`, with what `fn` returns in place of each leaf.
  ---@param fn fun(leaf: any, other: any): any
  ---@param value any
  ---@param other? any
  ---@return any
  function tree.map(fn, value, other)
    if not is_branch(value) then return fn(value, other) end
    return map_branch(fn, value, other, 0, nil, rules.keeps_sharing and {} or nil)
  end

  ---Like `map`, but `fn` first gets the keys that lead to the leaf, in a list that is reused.
  ---@param fn fun(path: any[], leaf: any, other: any): any
  ---@param value any
  ---@param other? any
  ---@return any
  function tree.map_with_path(fn, value, other)
    if not is_branch(value) then return fn({}, value, other) end
    return map_branch(fn, value, other, 0, {}, rules.keeps_sharing and {} or nil)
  end

  ---Like `map`, over any number of other trees.
  ---@param fn fun(leaf: any, ...: any): any
  ---@param value any
  ---@param ... any
  ---@return any
  function tree.zip(fn, value, ...)
    local others, count = { ... }, select("#", ...)
    return tree.map_with_path(function(path, leaf)
      local matches = { unpack(others, 1, count) }
      for _, key in ipairs(path) do
        for i = 1, count do
          matches[i] = is_plain_table(matches[i]) and matches[i][key] or nil
        end
      end
      return fn(leaf, unpack(matches, 1, count))
    end, value)
  end

  ---@param value any
  ---@param leaves? any[] a list to append to
  ---@return any[] leaves
  ---@return any structure a tree like `value`, of each leaf's index in the list
  function tree.flatten(value, leaves)
    leaves = leaves or {}
    local structure = tree.map(function(leaf)
      leaves[#leaves + 1] = leaf
      return #leaves
    end, value)
    return leaves, structure
  end

  ---The leaves in order, as `flatten` gives them, without the cost of building the structure.
  ---@param value any
  ---@param leaves? any[] a list to append to
  ---@param depth? integer
  ---@return any[] leaves
  function tree.leaves(value, leaves, depth)
    leaves = leaves or {}
    if not is_branch(value) then
      leaves[#leaves + 1] = value
      return leaves
    end
    local length = list_length(value)
    local keys = not length and ordered(value, items)
    for i = 1, length or #keys do
      tree.leaves(value[keys and keys[i] or i], leaves, deeper(depth or 0))
    end
    return leaves
  end

  ---The reverse of `flatten`.
  ---@param structure any
  ---@param leaves any[]
  ---@return any
  function tree.unflatten(structure, leaves)
    return tree.map(function(index)
      return leaves[index]
    end, structure)
  end

  ---@param test function
  ---@param value any
  ---@param other any
  ---@param depth integer
  ---@return any
  local function any(test, value, other, depth)
    if not is_branch(value) then return test(value, other) end
    if not is_plain_table(other) then other = nil end
    for key, item in items(value) do
      local found = any(test, item, other and other[key], deeper(depth))
      if found then return found end
    end
  end

  ---Calls `test` on leaves until it returns a true value, and returns that.
  ---@param test fun(leaf: any, other: any): any
  ---@param value any
  ---@param other? any
  ---@return any
  function tree.any(test, value, other)
    return any(test, value, other, 0)
  end

  ---`any`, with a function that returns nothing and so sees every leaf.
  tree.each = tree.any

  ---@param test function
  ---@param a any
  ---@param b any
  ---@param context any
  ---@param depth integer
  ---@return boolean
  local function alike(test, a, b, context, depth)
    if not is_branch(a) then return not is_branch(b) and test(a, b, context) end
    if not is_branch(b) then return false end
    for key in items(b) do
      if a[key] == nil then return false end
    end
    for key, item in items(a) do
      if not alike(test, item, b[key], context, deeper(depth)) then return false end
    end
    return true
  end

  ---Whether two trees have the same nesting, and `test` holds for each pair of leaves.
  ---@param test fun(a: any, b: any, context: any): boolean
  ---@param a any
  ---@param b any
  ---@param context? any
  ---@return boolean
  function tree.alike(test, a, b, context)
    return alike(test, a, b, context, 0)
  end

  ---Makes `merge(target, source, [context])`, which writes one tree into another and returns it or
  ---its replacement. Each callback gets what the target holds at a place of the source, and what
  ---the source holds, and returns what the target is to hold.
  ---@param on_leaf fun(old: any, leaf: any, context: any): any
  ---@param on_branch fun(old: any, branch: table): table
  ---@return fun(target: any, source: any, context?: any): any
  function tree.merger(on_leaf, on_branch)
    local function merge_branch(target, source, context, depth)
      target, depth = on_branch(target, source), deeper(depth)
      for key, item in items(source) do
        local merge = is_branch(item) and merge_branch or on_leaf
        target[key] = merge(target[key], item, context, depth)
      end
      return target
    end
    return function(target, source, context)
      if is_branch(source) then return merge_branch(target, source, context, 0) end
      return on_leaf(target, source, context)
    end
  end

  ---Removes from a table the keys that `model` lacks.
  ---@param branch table
  ---@param model table
  ---@return table branch
  function tree.prune(branch, model)
    for key in pairs(branch) do
      if rawget(model, key) == nil then branch[key] = nil end
    end
    return branch
  end

  return tree
end

return with({})
