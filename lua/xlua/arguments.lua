---Functions that take their arguments by name or in order, and describe themselves.
local torch = require("torch")

---@class xlua.Parameter
---@field arg? string its name
---@field type? string
---@field help? string
---@field req? boolean whether it must be given
---@field default? any
---@field defaulta? string an earlier parameter whose value is the default

local arguments = {}

---@param value any
---@return string
local function literal(value)
  if type(value) == "table" then return arguments.table2string(value) end
  return type(value) == "string" and (("%q"):format(value):gsub("\n", "n")) or tostring(value)
end

---A table as Lua source: its list, then its other fields in order of name.
---@param fields table
---@param newline? boolean whether to show one field a line instead
---@return string
function arguments.table2string(fields, newline)
  local listed, named = {}, {}
  for i, value in ipairs(fields) do
    listed[i] = literal(value)
  end
  for key, value in pairs(fields) do
    if not listed[key] then
      local name = type(key) == "string" and key:match("^[%a_][%w_]*$")
        or "[" .. literal(key) .. "]"
      named[#named + 1] = name .. (newline and " : " or "=") .. literal(value)
    end
  end
  table.sort(named)
  table.move(named, 1, #named, #listed + 1, listed)
  if newline then return "{\n   " .. table.concat(listed, "\n   ") .. "\n}" end
  return "{" .. table.concat(listed, ",") .. "}"
end

---@param parameter xlua.Parameter
---@return string
local function describe(parameter)
  local form = (parameter.arg and parameter.arg .. " = " or "") .. (parameter.type or "any")
  local default = parameter.default ~= nil and literal(parameter.default) or parameter.defaulta
  return ("  %-36s %s%s"):format(
    parameter.req and form or "[" .. form .. "]",
    parameter.help or "",
    default and " (default: " .. default .. ")" or ""
  )
end

---The help text of a function. An empty string among the parameters starts another form.
---@param name string
---@param description? string
---@param example? string
---@param ... xlua.Parameter|""
---@return string
function arguments.usage(name, description, example, ...)
  local lines = { description and name .. ": " .. description or name, "usage:" }
  for _, parameter in ipairs({ ... }) do
    lines[#lines + 1] = type(parameter) == "table" and describe(parameter) or "or:"
  end
  lines[#lines + 1] = example
  return table.concat(lines, "\n")
end

---Matches `args`, which are in order or are one table of names, against the parameters.
---@param args any[] the caller's `{...}`
---@param name string
---@param description? string
---@param ... xlua.Parameter
---@return table values by name and by position, with the help text as `usage`
---@return any ... the values in order
function arguments.unpack(args, name, description, ...)
  local parameters, first = { ... }, args[1]
  local by_name = table.maxn(args) == 1 and torch.type(first) == "table" and #first == 0
  local usage = setmetatable({}, {
    __tostring = function()
      return arguments.usage(name, description, nil, unpack(parameters))
    end,
  })
  local values = { usage = usage }
  for i, parameter in ipairs(parameters) do
    local value = (by_name and first or args)[by_name and parameter.arg or i]
    if value == nil and parameter.req then
      error(("%s: the argument '%s' is missing\n%s"):format(name, parameter.arg, usage), 3)
    end
    if value == nil then value = parameter.default end
    if value == nil then value = values[parameter.defaulta] end
    values[i], values[parameter.arg] = value, value
  end
  return values, unpack(values, 1, #parameters)
end

---Like `xlua.unpack`, but stores the values as fields of `object`.
---@param object table
---@param ... any the arguments of `xlua.unpack`
function arguments.unpack_class(object, ...)
  for key, value in pairs((arguments.unpack(...))) do
    if type(key) == "string" then object[key] = value end
  end
end

return arguments
