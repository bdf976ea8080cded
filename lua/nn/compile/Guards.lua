---Guards, as in torch.compile: the fields that were read of a model while it was compiled. The
---compiled form is valid for as long as none of them changes.
---
---Every pass checks them, so objects of one class that had the same fields read form a group, with
---a loop that is generated for it. LuaJIT looks up a key that is written in the source several
---times faster than one from a list.
local torch = require("torch")

---The items of a longer list are checked by an ordinary loop.
local LONGEST_SPELT_OUT = 8

---How many levels of tables within a field are watched.
local LEVELS = 4

---The conditions on one object, as Lua source in which `?` stands for the next of `values`.
---@class nn.compile.Watch
---@field conditions string[]
---@field values any[] the object comes first
---@field has table<string, boolean> the expressions that are watched

---@class nn.compile.Guards
---@field watches table<table, nn.compile.Watch> by object
---@field order nn.compile.Watch[] as first read, which is about the order of the objects in memory
---@field tests (fun(): boolean)[] for what no generated loop checks
---@field groups? { holds: (fun(values: any[]): boolean), values: any[] }[] made on the first check
local Guards = {}
Guards.__index = Guards

---@return nn.compile.Guards
function Guards.new()
  return setmetatable({ watches = {}, order = {}, tests = {} }, Guards)
end

---@param self nn.compile.Guards
---@param object table
---@param expression string
---@param value any
local function watch(self, object, expression, value)
  local entry = self.watches[object]
  if not entry then
    entry = { conditions = {}, values = { object }, has = {} }
    self.watches[object], self.order[#self.order + 1] = entry, entry
  end
  if entry.has[expression] then return end
  entry.has[expression], entry.values[#entry.values + 1] = true, value
  table.insert(
    entry.conditions,
    (value == nil and "%s == nil" or "rawequal(%s, ?)"):format(expression)
  )
end

---Reads a field, and watches it. One that is inherited is looked up once for the whole class.
---@param object table
---@param key string a name
---@return any
function Guards:read(object, key)
  local value, own, class = object[key], rawget(object, key), debug.getmetatable(object)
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
  local keys, seen = {}, {}
  -- A `lower` that an object is given later only describes its passes again, and those are watched.
  self:read(rawget(object, "lower") and object or debug.getmetatable(object), "lower")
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
local getmetatable, rawequal, rawget = debug.getmetatable, rawequal, rawget
return function(values)
  for i = 1, #values, %d do
    local object = values[i]
    if not (%s) then return false end
  end
  return true
end]]

---The loops that have been generated, by the class and the conditions that they check.
---@type table<string, fun(values: any[]): boolean>
local loops = {}

---@param entry nn.compile.Watch
---@return fun(values: any[]): boolean
local function loop_for(entry)
  local condition, offset = table.concat(entry.conditions, " and "), 0
  local name = torch.type(entry.values[1]) .. ": " .. condition
  if not loops[name] then
    condition = condition:gsub("%?%)", function()
      offset = offset + 1
      return ("values[i + %d])"):format(offset)
    end)
    loops[name] = assert(loadstring(LOOP:format(#entry.values, condition), "=guards"))()
  end
  return loops[name]
end

---@param watches nn.compile.Watch[]
---@return table[] groups each with the values of its objects in one flat list
local function grouped(watches)
  local groups, by_loop = {}, {}
  for _, entry in ipairs(watches) do
    local holds = loop_for(entry)
    if not by_loop[holds] then
      by_loop[holds] = {}
      table.insert(groups, { holds = holds, values = by_loop[holds] })
    end
    table.move(entry.values, 1, #entry.values, #by_loop[holds] + 1, by_loop[holds])
  end
  return groups
end

---Whether every field is unchanged. Nothing more may be read once this has been called.
---@return boolean
function Guards:hold()
  self.groups = self.groups or grouped(self.order)
  for _, group in ipairs(self.groups) do
    if not group.holds(group.values) then return false end
  end
  for _, test in ipairs(self.tests) do
    if not test() then return false end
  end
  return true
end

return Guards
