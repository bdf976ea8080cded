local log = require("torch.file.log")
local sorted_keys = require("torch.support.sorted_keys")
local torch = require("torch.package")

---@class torch.CmdLine.Entry
---@field key string as it was declared
---@field help? string
---@field type? string
---@field default? any only options have one

---Parses a script's options and arguments, explains them, and logs its output.
---@class torch.CmdLine
---@field options table<string, torch.CmdLine.Entry> by key
---@field arguments torch.CmdLine.Entry[]
---@field helplines (string|torch.CmdLine.Entry)[]
---@field argseparator string
---@field keyseparator string
---@field silentio boolean
---@field dateformat? string
local CmdLine = torch.class("torch.CmdLine")

local ASKS_FOR_HELP = { ["-help"] = true, ["--help"] = true, ["-h"] = true }

---The field of the parsed table that holds the value for `key`.
---@param key string
---@return string
local function field_of(key)
  return (key:gsub("^%-+", ""))
end

---@param argseparator? string goes between the settings in `string`; a comma by default
---@param keyseparator? string goes between a name and its value there; "=" by default
function CmdLine:__init(argseparator, keyseparator)
  self.argseparator, self.keyseparator = argseparator or ",", keyseparator or "="
  self.options, self.arguments, self.helplines = {}, {}, {}
  self.silentio = false
end

---Adds a line to the help.
---@param text? string
function CmdLine:text(text)
  if text ~= nil and type(text) ~= "string" then
    error(("CmdLine:text takes a string, not a %s"):format(type(text)), 2)
  end
  table.insert(self.helplines, text or "")
end

---Declares an option. A boolean one takes no value: naming it gives the opposite of `default`.
---@param key string such as "-rate"
---@param default any
---@param help? string
---@param kind? string the type of `default`
function CmdLine:option(key, default, help, kind)
  if default == nil then error(("option %s has no default value"):format(key), 2) end
  if kind and kind ~= type(default) then
    error(("option %s is a %s, but its default is a %s"):format(key, kind, type(default)), 2)
  end
  self.options[key] = { key = key, default = default, help = help, type = type(default) }
  table.insert(self.helplines, self.options[key])
end

---Declares the next positional argument.
---@param key string
---@param help? string
---@param kind? "string"|"number"
function CmdLine:argument(key, help, kind)
  local argument = { key = key, help = help, type = kind }
  table.insert(self.arguments, argument)
  table.insert(self.helplines, argument)
end

---The default of every option.
---@return table<string, any>
function CmdLine:default()
  local params = {}
  for key, option in pairs(self.options) do
    params[field_of(key)] = option.default
  end
  return params
end

---@param entry torch.CmdLine.Entry
---@return string
local function label_of(entry)
  return entry.default ~= nil and entry.key or ("<%s>"):format(field_of(entry.key))
end

---Prints the usage.
---@param words? string[] the command line, for the name of the script
function CmdLine:help(words)
  local usage = { "Usage:", words and words[0] }
  usage[#usage + 1] = "[options]"
  for _, argument in ipairs(self.arguments) do
    usage[#usage + 1] = label_of(argument)
  end
  io.write(table.concat(usage, " "), "\n")

  local width = 0
  for _, line in ipairs(self.helplines) do
    if type(line) == "table" then width = math.max(width, #label_of(line)) end
  end
  for _, line in ipairs(self.helplines) do
    if type(line) == "table" then
      local label = label_of(line)
      local help = line.help and " " .. line.help or ""
      local default = line.default ~= nil and (" [%s]"):format(tostring(line.default)) or ""
      line = "  " .. label .. (" "):rep(width - #label) .. help .. default
    end
    io.write(line, "\n")
  end
end

---Prints `message` and the usage, and ends the program.
---@param message string
function CmdLine:error(message)
  io.stderr:write("\n", message, "\n\n")
  self:help()
  os.exit(1, true)
end

---@param self torch.CmdLine
---@param entry torch.CmdLine.Entry
---@param word any
---@return any
local function value_of(self, entry, word)
  local value = entry.type == "number" and tonumber(word) or word
  if entry.type and type(value) ~= entry.type then
    local role = entry.default ~= nil and "option" or "argument"
    local message = "invalid type for %s %s (should be %s): %s"
    self:error(message:format(role, entry.key, entry.type, word))
  end
  return value
end

---Returns the value of every option and argument, under its key without the leading dashes.
---A mistake or a request for help ends the program.
---@param words? string[] the script's own command line by default
---@return table<string, any>
function CmdLine:parse(words)
  words = words or rawget(_G, "arg") or {}
  local params, position, given = self:default(), 1, 0
  while position <= #words do
    local word = words[position]
    local option = self.options[word]
    if option and option.type == "boolean" then
      params[field_of(word)] = not option.default
    elseif option then
      position = position + 1
      if words[position] == nil then self:error("missing argument for option " .. word) end
      params[field_of(word)] = value_of(self, option, words[position])
    elseif ASKS_FOR_HELP[word] then
      self:help(words)
      os.exit(0, true)
    elseif given < #self.arguments then
      given = given + 1
      params[field_of(self.arguments[given].key)] = value_of(self, self.arguments[given], word)
    else
      self:error("invalid argument: " .. tostring(word))
    end
    position = position + 1
  end
  if given < #self.arguments then
    self:error(("not enough arguments: %s is missing"):format(label_of(self.arguments[given + 1])))
  end
  return params
end

---A name for an experiment: `prefix`, the arguments, and the options that differ from their
---defaults.
---@param prefix string
---@param params table<string, any>
---@param ignore? table<string, boolean> fields to leave out
---@return string
function CmdLine:string(prefix, params, ignore)
  ---@param list string[]
  ---@param field string
  ---@param default? any
  local function add(list, field, default)
    local value = params[field]
    if value == nil or value == default or (ignore and ignore[field]) then return end
    if type(value) == "boolean" then value = value and "t" or "f" end
    list[#list + 1] = field .. self.keyseparator .. tostring(value)
  end

  local parts, changes = { prefix }, {}
  for _, argument in ipairs(self.arguments) do
    add(parts, field_of(argument.key))
  end
  for field, default in pairs(self:default()) do
    add(changes, field, default)
  end
  table.sort(changes)
  -- Arguments are followed by a separator even if no option is: old folders have such names.
  if #parts + #changes > 1 then parts[#parts + 1] = table.concat(changes, self.argseparator) end
  return table.concat(parts, self.argseparator)
end

---Makes `print` write to the log only.
function CmdLine:silent()
  self.silentio = true
end

---Starts each line of the log with the time.
---@param name? string shown after the time
---@param format? string as for `os.date`
function CmdLine:addTime(name, format)
  if format ~= nil and type(format) ~= "string" then
    error(("the format of the time must be a string, not a %s"):format(type(format)), 2)
  end
  local label = name and ("[%s]"):format(name):gsub("%%", "%%%%") or ""
  self.dateformat = (format or "%Y-%m-%d %H:%M:%S") .. label .. ": "
end

---The `print` from before the first log, so that a second log takes the place of the first.
---@type function?
local screen_print

---Replaces the global `print` with one that also writes to a file, and prints `params`.
---@param target string|file* a path, or an open file
---@param params? table<string, any>
function CmdLine:log(target, params)
  local name = type(target) == "string" and target or "the log"
  local file = type(target) == "string" and log.open(target, "w") or target --[[@as file*]]
  screen_print = screen_print or print
  rawset(_G, "print", function(...)
    if not self.silentio then screen_print(...) end
    local words = { self.dateformat and os.date(self.dateformat) }
    for i = 1, select("#", ...) do
      words[#words + 1] = tostring((select(i, ...)))
    end
    log.append(file, name, table.concat(words, " ") .. "\n")
  end)
  print(("[program started on %s]"):format(os.date()))
  print("[command line arguments]")
  params = params or {}
  for _, field in ipairs(sorted_keys(params)) do
    print(field, params[field])
  end
  print("[----------------------]")
end
