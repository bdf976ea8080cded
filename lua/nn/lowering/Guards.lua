---What a lowering has read of the modules. It stands while all of that is unchanged.
---
---Every forward pass checks this, so objects of one class that had the same fields read form a
---group, with a loop that is generated for it. LuaJIT looks up a key that is written in the source
---several times faster than one from a list.
local torch = require("torch")

---The items of a longer list are checked by an ordinary loop.
local LONGEST_SPELT_OUT = 8

---@class nn.lowering.Watch
---@field expressions string[] over `object`, in Lua
---@field row any[] the object, and then the value of each expression
---@field has table<string, boolean>

---@class nn.lowering.Guards
---@field watches table<table, nn.lowering.Watch> by object
---@field tests (fun(): boolean)[]
---@field groups? { holds: (fun(rows: any[][]): boolean), rows: any[][] }[] made on the first check
local Guards = {}
Guards.__index = Guards

---@return nn.lowering.Guards
function Guards.new()
  return setmetatable({ watches = {}, tests = {} }, Guards)
end

---@param self nn.lowering.Guards
---@param object table
---@param expression string
---@param value any
local function watch(self, object, expression, value)
  local entry = self.watches[object] or { expressions = {}, row = { object }, has = {} }
  self.watches[object] = entry
  if entry.has[expression] then return end
  table.insert(entry.expressions, expression)
  entry.has[expression], entry.row[#entry.expressions + 1] = true, value
end

---Reads a field, and watches it. One that is inherited is looked up once for the whole class.
---@param object table
---@param key string a name
---@return any
function Guards:read(object, key)
  local value, own, class = object[key], rawget(object, key), getmetatable(object)
  if own == nil and class and type(class.__index) == "table" then
    watch(self, object, ("rawget(object, %q)"):format(key), nil)
    watch(self, object, "getmetatable(object)", class)
    object = class.__index
  end
  watch(self, object, "object." .. key, value)
  return value
end

---Whether a field is set. Only that is watched, so its value may change.
---@param object table
---@param key string a name
---@return boolean
function Guards:read_presence(object, key)
  local lacks = not object[key]
  watch(self, object, "not object." .. key, lacks)
  return not lacks
end

---@param list any a table or a storage
---@param items any[] a copy
---@return fun(): boolean
local function unchanged(list, items)
  return function()
    if #list ~= #items then return false end
    for i = 1, #items do
      if not rawequal(list[i], items[i]) then return false end
    end
    return true
  end
end

---Watches the items of a list or a storage.
---@param list any
---@param levels integer of lists within the list
function Guards:watch_items(list, levels)
  if torch.isStorage(list) then table.insert(self.tests, unchanged(list, list:totable())) end
  if type(list) ~= "table" then return end
  if #list > LONGEST_SPELT_OUT then
    table.insert(self.tests, unchanged(list, table.move(list, 1, #list, 1, {})))
  else
    for i = 1, #list + 1 do
      watch(self, list, ("object[%d]"):format(i), list[i])
    end
  end
  for i = 1, levels > 0 and #list or 0 do
    self:watch_items(list[i], levels - 1)
  end
end

---Reads a field that holds a list or a storage, and watches its items too.
---@param object table
---@param key string a name
---@param levels? integer of lists within the list
---@return any
function Guards:read_list(object, key, levels)
  local list = self:read(object, key)
  self:watch_items(list, levels or 0)
  return list
end

local LOOP = [[
local getmetatable, rawequal, rawget = getmetatable, rawequal, rawget
return function(rows)
  for i = 1, #rows do
    local row = rows[i]
    local object = row[1]
    if not (%s) then return false end
  end
  return true
end]]

---The loops that have been generated, by the class and the expressions that they check.
---@type table<string, fun(rows: any[][]): boolean>
local loops = {}

---@param entry nn.lowering.Watch
---@return fun(rows: any[][]): boolean
local function loop_for(entry)
  local name = torch.type(entry.row[1]) .. ": " .. table.concat(entry.expressions, ", ")
  if not loops[name] then
    local terms = {}
    for i, expression in ipairs(entry.expressions) do
      terms[i] = ("rawequal(%s, row[%d])"):format(expression, i + 1)
    end
    loops[name] = assert(loadstring(LOOP:format(table.concat(terms, " and ")), "=guards"))()
  end
  return loops[name]
end

---@param watches table<table, nn.lowering.Watch>
---@return table[] groups
local function grouped(watches)
  local groups, by_loop = {}, {}
  for _, entry in pairs(watches) do
    local holds = loop_for(entry)
    if not by_loop[holds] then
      by_loop[holds] = {}
      table.insert(groups, { holds = holds, rows = by_loop[holds] })
    end
    table.insert(by_loop[holds], entry.row)
  end
  return groups
end

---Nothing more may be read once this has been called.
---@return boolean
function Guards:hold()
  self.groups = self.groups or grouped(self.watches)
  for _, group in ipairs(self.groups) do
    if not group.holds(group.rows) then return false end
  end
  for _, test in ipairs(self.tests) do
    if not test() then return false end
  end
  return true
end

return Guards
