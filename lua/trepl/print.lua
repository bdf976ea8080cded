---A `print` that shows what tables hold.
local colorize = require("trepl.colorize")
local torch = require("torch")

local COLORS = { number = "cyan", boolean = "blue", string = "green", ["function"] = "magenta" }

local printer = { depth = 5 }

---A value on one line: a tensor or storage by its type and size, a string in quotes.
---@param value any
---@return string
function printer.summary(value)
  local text
  if torch.isTensor(value) or torch.isStorage(value) then
    local size = torch.isTensor(value) and value:size():totable() or { value:size() }
    text = torch.type(value):gsub("^torch%.", "")
      .. (#size == 0 and " - empty" or " - size: " .. table.concat(size, "x"))
  else
    text = type(value) == "string" and '"' .. value .. '"' or tostring(value)
  end
  return colorize[COLORS[type(value)] or "red"](text)
end

---Numbers come first, in order, and then the other keys by their text.
---@param a any
---@param b any
---@return boolean
local function comes_before(a, b)
  if type(a) ~= type(b) then
    return type(a) == "number" or (type(b) ~= "number" and type(a) < type(b))
  end
  if type(a) == "number" then return a < b end
  return tostring(a) < tostring(b)
end

---@param lines string[] receives the text
---@param fields table
---@param depth integer how many tables it lies within
---@param open table<table, boolean> those tables
local function list_fields(lines, fields, depth, open)
  local margin, keys = ("    "):rep(depth), {}
  for key in next, fields do
    keys[#keys + 1] = key
  end
  table.sort(keys, comes_before)
  open[fields] = true
  lines[#lines + 1] = margin .. "{"
  for _, key in ipairs(keys) do
    local value, label = rawget(fields, key), ("%s  %s : "):format(margin, tostring(key))
    if type(value) ~= "table" then
      lines[#lines + 1] = label .. printer.summary(value)
    elseif next(value) == nil then
      lines[#lines + 1] = label .. "{}"
    elseif open[value] or depth + 1 >= printer.depth then
      lines[#lines + 1] = label .. "{...}"
    else
      lines[#lines + 1] = label
      list_fields(lines, value, depth + 1, open)
    end
  end
  lines[#lines + 1] = margin .. "}"
  open[fields] = nil
end

---@param value any
---@return string
local function show(value)
  local metatable = debug.getmetatable(value)
  if type(value) ~= "table" or printer.depth == 0 or (metatable and metatable.__tostring) then
    return tostring(value)
  end
  if next(value) == nil then return "{}" end
  local lines = {}
  list_fields(lines, value, 0, {})
  return table.concat(lines, "\n")
end

---The text that `print` shows: values apart by tabs, with a new line after one of several lines.
---@param ... any
---@return string
function printer.format(...)
  local values, count, parts = { ... }, select("#", ...), {}
  for i = 1, count do
    local text = show(values[i])
    local is_block = type(values[i]) ~= "string" and text:find("\n", 1, true)
    parts[i] = i == count and text or text .. (is_block and "\n" or "\t")
  end
  return table.concat(parts)
end

---Prints the values, with the contents of tables. The output is flushed, so a log stays current.
---@param ... any
function printer.print(...)
  io.stdout:write(printer.format(...), "\n")
  io.stdout:flush()
end

return printer
