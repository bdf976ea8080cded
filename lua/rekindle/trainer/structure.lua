---What a model and its criterion are made of, as plain data for a checkpoint: the class of each
---module, its settings and the wiring, each under a path such as `model.2.negval`.
local describe = require("nn.describe")
local sorted_keys = require("torch.support.sorted_keys")
local state = require("nn.state")
local torch = require("torch")

local structure = {}

---@class rekindle.Structure
---@field facts table<string, string|number|boolean>
---@field objects table<string, table> each module and criterion
---@field arguments table<string, { [1]: table, [2]: string }> the owner and field of each fact that
---is named like an argument of the owner's constructor

local MOST_LEVELS = 8

---Fields that say how or what a module last ran, or what it is called, and not what it computes.
local PASSING = {}
for field in
  ([[output gradInput loss train forwarded continues carries counted shared inplace
  name labels verbose oldSizeAverage]]):gmatch("%S+")
do
  PASSING[field] = true
end

---The text of a setting; nil for anything but numbers, strings, flags and collections of them.
---@param value any
---@param level integer
---@return string?
local function text_of(value, level)
  if torch.isStorage(value) then value = value:totable() end
  local kind = torch.type(value)
  if kind == "number" or kind == "string" or kind == "boolean" then return tostring(value) end
  if kind ~= "table" or level > MOST_LEVELS then return nil end
  local keys, positions = describe.keys(value)
  local parts = {}
  for i, key in ipairs(keys) do
    local name = i <= positions and "" or type(key) ~= "table" and text_of(key, level)
    local item = name and text_of(value[key], level + 1)
    if not item then return nil end
    parts[i] = name == "" and item or name .. " = " .. item
  end
  return "{" .. table.concat(parts, ", ") .. "}"
end

---The names of the arguments of an object's constructor, as keys.
---@param object table
---@return table<string, true>
local function arguments_of(object)
  local names, constructor = {}, object.__init
  for i = 2, constructor and debug.getinfo(constructor, "u").nparams or 0 do
    names[debug.getlocal(constructor, i) or ""] = true
  end
  return names
end

---For each node of a gModule, the nodes that it reads.
---@param nodes table[]
---@return integer[][]
local function sources_of(nodes)
  local numbers, sources = {}, {}
  for number, node in ipairs(nodes) do
    numbers[node.data], sources[number] = number, { item = node.data.selectindex }
    for i, source in ipairs(node.data.mapindex) do
      sources[number][i] = numbers[source]
    end
  end
  return sources
end

---@param value any
---@return boolean
local function is_part(value)
  return torch.isTypeOf(value, "nn.Module") or torch.isTypeOf(value, "nn.Criterion")
end

---@param found rekindle.Structure
---@param object table
---@param path string
local function note_settings(found, object, path)
  local arguments = arguments_of(object)
  for field in pairs(arguments) do
    if object[field] == nil and not PASSING[field] then
      found.facts[path .. "." .. field] = "nil"
    end
  end
  for field, value in pairs(object) do
    local is_rate = field == "factor" and torch.isTypeOf(object, "nn.LearningRateFactor")
    if type(field) == "string" and field:find("^%a") and not (PASSING[field] or is_rate) then
      local place, is_exact = path .. "." .. field, type(value) == "number" and value == value
      found.facts[place] = is_exact and value or text_of(value, 1)
      if is_exact and arguments[field] then found.arguments[place] = { object, field } end
    end
  end
  if object.forwardnodes then
    found.facts[path .. ".wiring"] = text_of(sources_of(object.forwardnodes), 1)
  end
end

---@param model nn.Module
---@param criterion nn.Criterion
---@return rekindle.Structure
function structure.of(model, criterion)
  local found, paths = { facts = {}, objects = {}, arguments = {} }, {}
  local function visit(object, path)
    while state.is_wrapper(object) do
      object = object.modules[1]
    end
    if paths[object] then
      found.facts[path] = "the same as " .. paths[object]
      return
    end
    paths[object], found.objects[path] = path, object
    found.facts[path] = torch.type(object):gsub("^cudnn%.", "nn.")
    note_settings(found, object, path)
    local parts = object.modules or object.criterions
    if parts then found.facts[path .. " (number of parts)"] = #parts end
    for i, part in ipairs(parts or {}) do
      visit(part, path .. "." .. i)
    end
    for _, field in ipairs(sorted_keys(object)) do
      local value = rawget(object, field)
      local is_new = type(field) == "string" and is_part(value) and not paths[value]
      if is_new then visit(value, path .. "." .. field) end
    end
  end
  visit(model, "model")
  visit(criterion, "criterion")
  return found
end

---How a run began, and what it has changed since.
---@class rekindle.SavedStructure
---@field start table<string, string|number|boolean> the facts before the first step
---@field changed table<string, string|number|boolean> the present value of those that training
---changes, such as a counter or an annealed setting; false for one that is gone

---Notes which facts have changed.
---@param saved rekindle.SavedStructure
---@param now rekindle.Structure
function structure.update(saved, now)
  for place, fact in pairs(saved.start) do
    if now.facts[place] ~= fact or saved.changed[place] ~= nil then
      saved.changed[place] = now.facts[place] or false
    end
  end
end

---The first way in which a run differs from a saved one. Fields that only one of them has do not
---count, since layers add such fields as they run.
---@param saved rekindle.SavedStructure
---@param now rekindle.Structure
---@return string?
function structure.difference(saved, now)
  for _, place in ipairs(sorted_keys(saved.start)) do
    local was, is = saved.start[place], now.facts[place]
    if is ~= nil and is ~= was and saved.changed[place] == nil then
      return ("its %s is %s, but this run's is %s"):format(place, was, is)
    end
  end
end

---Repeats the changes that the saved run made to constructors' settings, such as a dropout rate.
---@param saved rekindle.SavedStructure
---@param now rekindle.Structure
function structure.catch_up(saved, now)
  for place, value in pairs(saved.changed) do
    local argument = now.arguments[place]
    if argument and type(value) == "number" and now.facts[place] == saved.start[place] then
      argument[1][argument[2]] = value
    end
  end
end

return structure
