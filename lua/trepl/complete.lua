---Tab completion of globals, fields, methods and, within a string, file names.
local paths = require("paths")
local terminal = require("sys.terminal")
local torch = require("torch")

---The string keys of a value and of the classes behind it.
---@param value any
---@return string[]
local function fields_of(value)
  local names, seen = {}, {}
  while value ~= nil and not seen[value] do
    seen[value] = true
    for key in next, type(value) == "table" and value or {} do
      if type(key) == "string" then names[#names + 1] = key end
    end
    local metatable = debug.getmetatable(value)
    local index = metatable and rawget(metatable, "__index")
    local class = type(value) == "userdata" and torch.typename(value)
    value = class and torch.getmetatable(class) or (type(index) == "table" and index or metatable)
  end
  return names
end

---@param line string
---@return string? text of the string that is still open at the end of the line
local function open_string(line)
  local at = 1
  while true do
    local _, start, quote = line:find("([\"'])", at)
    if not start then return nil end
    local close = line:find(quote, start + 1, true)
    if not close then return line:sub(start + 1) end
    at = close + 1
  end
end

---@param line string
---@return string start what has been typed of the word
---@return string[] words that could complete it
local function candidates(line)
  local path = open_string(line) or line:match("^%s*%$.-(%S*)$")
  if path then
    local folder, start = path:match("^(.-)([^/]*)$")
    local names = {}
    for name in paths.files(folder .. ".", start == "" and "^[^.]" or nil) do
      names[#names + 1] = paths.dirp(folder .. name) and name .. "/" or name
    end
    return start, names
  end
  local owner, start = line:match("[%w_.:]*$"):gsub("^.*%.%.", ""):match("^(.-)([%w_]*)$")
  local value = _G
  for name in owner:gmatch("[%w_]+") do
    value = value[name]
  end
  return start, fields_of(value)
end

---@param words string[]
---@return string
local function in_columns(words)
  local width, cells = 0, {}
  for _, word in ipairs(words) do
    width = math.max(width, #word + 2)
  end
  local columns = math.max(math.floor((terminal.width() or 80) / width), 1)
  for i, word in ipairs(words) do
    cells[i] = word .. (i % columns == 0 and i < #words and "\n" or (" "):rep(width - #word))
  end
  return table.concat(cells)
end

---Completes the word at the end of `line`. Raises an error if that is a field of a nil value.
---@param line string the text before the cursor
---@return string? insertion the continuation that all the choices have in common
---@return string? choices to show, if they have nothing more in common
return function(line)
  local start, words = candidates(line)
  local matches, seen = {}, {}
  for _, word in ipairs(words) do
    local hidden = start == "" and word:find("^__")
    if word:sub(1, #start) == start and not seen[word] and not hidden then
      matches[#matches + 1], seen[word] = word, true
    end
  end
  if #matches == 0 then return nil end
  table.sort(matches)
  local first, last, shared = matches[1], matches[#matches], #start
  while shared < #first and first:byte(shared + 1) == last:byte(shared + 1) do
    shared = shared + 1
  end
  if shared > #start or #matches == 1 then return first:sub(#start + 1, shared) end
  return nil, in_columns(matches)
end
