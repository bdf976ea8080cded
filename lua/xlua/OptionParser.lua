---@class xlua.Option
---@field [integer] string its spellings, such as "-s" and "--size"
---@field dest string the field that receives its value
---@field action? "store"|"store_true"|"store_false"
---@field default? any
---@field req? boolean
---@field help? string
---@field metavar? string

---A command-line parser in the manner of Python's optparse. Values stay strings.
---@class xlua.OptionParser
---@field usage string
---@field options table<string, any> the result of `parse`
---@field option_descriptions xlua.Option[]
---@field option_of table<string, xlua.Option>
local OptionParser = {}
OptionParser.__index = OptionParser

local SWITCHES = { store_true = true, store_false = false }

---@return string
local function program()
  return arg and arg[0] or "th"
end

---Declares an option.
---@param option xlua.Option
function OptionParser:option(option)
  table.insert(self.option_descriptions, option)
  for _, spelling in ipairs(option) do
    self.option_of[spelling] = option
  end
end

---The option as the help shows it, such as "-s SIZE, --size=SIZE".
---@param option xlua.Option
---@return string
function OptionParser:flags(option)
  local forms = { unpack(option) }
  if SWITCHES[option.action] == nil then
    for i, spelling in ipairs(forms) do
      forms[i] = spelling
        .. (#spelling > 2 and "=" or " ")
        .. (option.metavar or option.dest:upper())
    end
  end
  return table.concat(forms, ", ")
end

---Prints the usage line and the options.
function OptionParser:help()
  local width = 0
  for _, option in ipairs(self.option_descriptions) do
    width = math.max(width, #self:flags(option))
  end
  io.write("Usage: ", (self.usage:gsub("%%prog", program)), "\n\nOptions:\n")
  for _, option in ipairs(self.option_descriptions) do
    local flags = self:flags(option)
    local default = option.default and (" [default = %s]"):format(option.default) or ""
    io.write("  ", flags, (" "):rep(width - #flags + 2), option.help or "")
    io.write(option.req and " [REQUIRED]" or default, "\n")
  end
end

---Ends the program with `message` and the help.
---@param message string
function OptionParser:fail(message)
  io.stderr:write(message, "\n")
  self:help()
  os.exit(1, true)
end

---Reads the global `arg`.
---@param options? table<string, any> values that take the place of the defaults
---@return table<string, any> options
---@return string[] others the words that are not options
function OptionParser:parse(options)
  options = options or {}
  local words, others = { unpack(arg or {}) }, {}
  while #words > 0 do
    local word = table.remove(words, 1)
    local spelling, value = word:match("^(%-%-[^=]+)=(.*)")
    local option = self.option_of[spelling or word]
    if option then
      if SWITCHES[option.action] ~= nil then value = SWITCHES[option.action] end
      if value == nil then value = table.remove(words, 1) or option.default end
      if value == nil then self:fail(("the option %s needs a value"):format(word)) end
      options[option.dest] = value
    elseif word:find("^%-.") then
      self:fail("unknown option " .. word)
    else
      table.insert(others, word)
    end
  end
  if options.help then
    self:help()
    os.exit(0, true)
  end
  for _, option in ipairs(self.option_descriptions) do
    if options[option.dest] == nil then options[option.dest] = option.default end
    if arg and option.req and options[option.dest] == nil then
      self:fail(("the option %s is required"):format(option[1]))
    end
  end
  options.__main__ = arg ~= nil
  self.options = options
  return options, others
end

---The parsed values, one a line, or as one word that can be a file name.
---@param as_file_name? boolean
---@param only? string[] the first spellings of the options to put in the file name
---@return string
function OptionParser:tostring(as_file_name, only)
  local parts = {}
  if not as_file_name then
    for name, value in pairs(self.options) do
      parts[#parts + 1] = (" + %s = %s\n"):format(name, value)
    end
    table.sort(parts)
    return ("<%s> configuration:\n%s"):format(program():gsub("%.lua$", ""), table.concat(parts))
  end
  local wanted = require("pl.tablex").makeset(only or {})
  for _, option in ipairs(self.option_descriptions) do
    local value = self.options[option.dest]
    if value and (wanted[option[1]] or not next(wanted)) then
      parts[#parts + 1] = ("%s=%s"):format(option[1], value)
    end
  end
  return (table.concat(parts, ","):gsub("[/ ]", { ["/"] = "|", [" "] = "_" }))
end

---Prints what `tostring` returns.
---@param as_file_name? boolean
function OptionParser:summarize(as_file_name)
  io.write(self:tostring(as_file_name))
end

---Makes a command-line parser; see its methods `option` and `parse`.
---@param usage? string "%prog" stands for the script's name
---@return xlua.OptionParser
return function(usage)
  local fields = { usage = usage or "%prog [options]", option_descriptions = {}, option_of = {} }
  local parser = setmetatable(fields, OptionParser)
  parser:option({ "-h", "--help", action = "store_true", dest = "help", help = "show this help" })
  return parser
end
