---A `print` that shows what tables hold.
local sorted_keys = require("torch.support.sorted_keys")
local terminal = require("sys.terminal")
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
  return terminal.paint(COLORS[type(value)] or "red", text)
end

---@param lines string[] receives the text
---@param fields table
---@param depth integer how many tables it lies within
---@param ancestors table<table, boolean> those tables
local function list_fields(lines, fields, depth, ancestors)
  local margin = ("    "):rep(depth)
  ancestors[fields] = true
  lines[#lines + 1] = margin .. "{"
  for _, key in ipairs(sorted_keys(fields)) do
    local value, label = rawget(fields, key), ("%s  %s : "):format(margin, tostring(key))
    if type(value) ~= "table" then
      lines[#lines + 1] = label .. printer.summary(value)
    elseif next(value) == nil then
      lines[#lines + 1] = label .. "{}"
    elseif ancestors[value] or depth + 1 >= printer.depth then
      lines[#lines + 1] = label .. "{...}"
    else
      lines[#lines + 1] = label
      list_fields(lines, value, depth + 1, ancestors)
    end
  end
  lines[#lines + 1] = margin .. "}"
  ancestors[fields] = nil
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

---The text that `print` shows: values separated by tabs, or by a newline after a multi-line one.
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
