---Nestings of tables. Boxes and the objects of Torch classes are leaves.
local sorted_keys = require("torch.support.sorted_keys")
local torch = require("torch")

local nest = {}

---@param value any
---@return boolean
local function is_branch(value)
  return type(value) == "table" and not torch.typename(value)
end

---@param fn fun(leaf: any, other: any): any
---@param tree table
---@param other any
---@param copies table<table, table>
---@return table
local function map_branch(fn, tree, other, copies)
  local copy = {}
  copies[tree] = copy
  if not is_branch(other) then other = nil end
  for key, item in pairs(tree) do
    if is_branch(item) then
      copy[key] = copies[item] or map_branch(fn, item, other and other[key], copies)
    else
      copy[key] = fn(item, other and other[key])
    end
  end
  local metatable = getmetatable(tree)
  return type(metatable) == "table" and setmetatable(copy, metatable) or copy
end

---A copy of `tree` with `fn` applied to each leaf, and to what `other` has in the same place.
---A table that occurs twice is visited once.
---@param fn fun(leaf: any, other: any): any
---@param tree any
---@param other? any
---@return any
function nest.map(fn, tree, other)
  if is_branch(tree) then return map_branch(fn, tree, other, {}) end
  return fn(tree, other)
end

---A copy of `tree` in which no table occurs twice, so that each place can have its own gradient.
---A table that holds itself stays as it is there.
---@param tree any
---@param open? table<table, boolean?> the tables that lead here
---@return any
function nest.unshare(tree, open)
  if not is_branch(tree) or open and open[tree] then return tree end
  local copy, metatable = {}, getmetatable(tree)
  open = open or {}
  open[tree] = true
  for key, item in pairs(tree) do
    copy[key] = nest.unshare(item, open)
  end
  open[tree] = nil
  return type(metatable) == "table" and setmetatable(copy, metatable) or copy
end

---Appends the leaves of `tree` to a list, and returns a copy of it with their places there.
---@param tree any
---@param leaves? any[]
---@return any places
---@return any[] leaves
function nest.number(tree, leaves)
  leaves = leaves or {}
  local places = nest.map(function(leaf)
    leaves[#leaves + 1] = leaf
    return #leaves
  end, tree)
  return places, leaves
end

---The reverse of `number`.
---@param places any
---@param leaves any[]
---@return any tree
function nest.fill(places, leaves)
  return nest.map(function(place)
    return leaves[place]
  end, places)
end

---The leaves in the order of their keys, and the list of keys that leads to each.
---@param tree any
---@return any[] leaves
---@return any[][] paths
function nest.flatten(tree)
  local leaves, paths, seen = {}, {}, {}
  local function visit(value, path)
    if not is_branch(value) then
      paths[#leaves + 1], leaves[#leaves + 1] = path, value
    elseif not seen[value] then
      seen[value] = true
      for _, key in ipairs(sorted_keys(value)) do
        local longer = { unpack(path) }
        longer[#longer + 1] = key
        visit(value[key], longer)
      end
    end
  end
  if tree ~= nil then visit(tree, {}) end
  return leaves, paths
end

nest.is_branch = is_branch

return nest
