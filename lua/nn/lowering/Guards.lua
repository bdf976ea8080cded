---The fields that lowering has read of a model. A compiled graph stands while they are unchanged.
---
---Every forward pass checks this, so objects of one class that had the same fields read form a
---group, with a loop that is generated for it. LuaJIT looks up a key that is written in the source
---several times faster than one from a list.
local torch = require("torch")

---The items of a longer list are checked by an ordinary loop.
local LONGEST_SPELT_OUT = 8

---How many levels of tables within a field are watched.
local LEVELS = 4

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
  watch(self, object, ("object[%q]"):format(key), value)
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

---@param items table
---@return fun(): boolean
local function table_unchanged(items)
  local copy, count = {}, 0
  for key, item in pairs(items) do
    copy[key], count = item, count + 1
  end
  return function()
    local left = count
    for key, item in pairs(items) do
      if not rawequal(copy[key], item) then return false end
      left = left - 1
    end
    return left == 0
  end
end

---@param list any a table or a storage
---@return fun(): boolean
local function list_unchanged(list)
  local items = torch.isStorage(list) and list:totable() or table.move(list, 1, #list, 1, {})
  return function()
    if #list ~= #items then return false end
    for i = 1, #items do
      if not rawequal(list[i], items[i]) then return false end
    end
    return true
  end
end

---@param items table
---@return boolean
local function is_list(items)
  for key in pairs(items) do
    if type(key) ~= "number" or key < 1 or key > #items then return false end
  end
  return true
end

---Watches the items of a storage or a plain table, and of those within it.
---@param items any
---@param levels? integer
function Guards:watch_items(items, levels)
  levels = levels or LEVELS
  if torch.isStorage(items) then table.insert(self.tests, list_unchanged(items)) end
  if type(items) ~= "table" or getmetatable(items) or levels == 0 then return end
  if not (items[1] and is_list(items)) then
    table.insert(self.tests, table_unchanged(items))
  elseif #items > LONGEST_SPELT_OUT then
    table.insert(self.tests, list_unchanged(items))
  else
    for i = 1, #items + 1 do
      watch(self, items, ("object[%d]"):format(i), items[i])
    end
  end
  for _, item in pairs(items) do
    self:watch_items(item, levels - 1)
  end
end

---Reads a field, and watches its items too.
---@param object table
---@param key any
---@return any
function Guards:read_deep(object, key)
  local value = object[key]
  if type(key) == "string" then
    self:read(object, key)
  else
    table.insert(self.tests, function()
      return rawequal(object[key], value)
    end)
  end
  self:watch_items(value)
  return value
end

---Calls a method on a proxy of `object`, and watches each field that it reads. The method may still
---change them, so their values are taken once it has returned.
---@param object table
---@param method function
---@param ... any
---@return any
function Guards:record(object, method, ...)
  local keys, seen = { "lower" }, {}
  local function index(_, key)
    if not seen[key] then
      keys[#keys + 1], seen[key] = key, true
    end
    return object[key]
  end
  local result = method(setmetatable({}, { __index = index, __newindex = object }), ...)
  for _, key in ipairs(keys) do
    self:read_deep(object, key)
  end
  return result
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
