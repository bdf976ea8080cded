---`?name`: documentation from the comments in the installed Lua source, the annotations of native
---modules, and the manual.
local paths = require("paths")
local sorted_keys = require("torch.support.sorted_keys")
local tablex = require("pl.tablex")
local torch = require("torch")
local utils = require("pl.utils")

local OVERVIEW = [[
EXPRESSION     print its value and the time taken; end it with ; to print no value
?NAME          show help on a function, class or package: ?nn.Linear, ?torch.randn
$ COMMAND      run a shell command
_LAST          the latest value; _RESULTS holds them all
who()          list your global variables
Tab            complete a name or, within a string, a file name
Up, Ctrl-R     recall or search earlier lines
Ctrl-C         stop what is running
Ctrl-D, exit   leave]]

local HIDDEN_TAGS =
  tablex.makeset({ "class", "diagnostic", "operator", "package", "private", "type" })

---The pages of the manual that list a package's functions without the package's name.
local PAGES = { torch = { "tensors.md", "files.md" } }

local SHARE = paths.install_lua_path .. "/rekindle-manual"

---@param path string
---@return string[]
local function lines_of(path)
  return utils.readlines(path) or {}
end

---The files under a folder with one extension, in order.
---@param folder string
---@param extension string
---@param found? string[]
---@return string[]
local function files_under(folder, extension, found)
  found = found or {}
  for name in paths.files(folder, "^[^.]") do
    local path = folder .. "/" .. name
    if paths.dirp(path) then files_under(path, extension, found) end
    if paths.extname(name) == extension then found[#found + 1] = path end
  end
  return found
end

---The doc comment (the run of `---` lines) around line `at`, formatted for display.
---@param lines string[]
---@param at integer
---@return string?
local function comment_at(lines, at)
  local text = {}
  while (lines[at] or ""):find("^%s*%-%-%-") do
    at = at - 1
  end
  for i = at + 1, #lines do
    local line = lines[i]:match("^%s*%-%-%-(.*)")
    if not line then break end
    local tag = line:match("^@field (p[a-z]+) %S+ %S") or line:match("^@(%a+)")
    local is_bare_method = line:find("^@field %S+ torch%.%a*Method$")
    if not (HIDDEN_TAGS[tag] or is_bare_method) then
      text[#text + 1] = line:gsub("^@param ", "  "):gsub("^@(%a+) ", "  %1: ")
    end
  end
  return #text > 0 and table.concat(text, "\n") or nil
end

---@param fn function
---@param name string
---@return string?
local function from_definition(fn, name)
  local place = debug.getinfo(fn, "S")
  local lines = lines_of(place.source:match("^@(.*)") or "")
  local parameters = (lines[place.linedefined] or ""):match("function[^(]*(%b())")
  local comment = parameters and comment_at(lines, place.linedefined - 1)
  return comment and name .. parameters .. "\n" .. comment
end

---The same for a constructor. One that is not declared as a method names the instance first.
---@param init function
---@param class string
---@return string?
local function from_constructor(init, class)
  local text, instance = from_definition(init, class), debug.getlocal(init, 1)
  if not (text and instance) then return text end
  return (
    text
      :gsub("^([^(]*%()" .. instance .. "%f[,)],? ?", "%1")
      :gsub("\n  " .. instance .. " [^\n]*", "", 1)
  )
end

---The doc comment of the first line, in any Lua file under `folder`, that starts with `opening`
---followed by `pattern`.
---@param folder string
---@param opening string literal, so that a plain search can skip most files
---@param pattern string
---@return string?
local function from_declaration(folder, opening, pattern)
  pattern = "^" .. utils.escape(opening) .. pattern
  for _, path in ipairs(files_under(folder, "lua")) do
    local may_hold = (utils.readfile(path) or ""):find(opening, 1, true)
    local lines = may_hold and lines_of(path) or {}
    for at, line in ipairs(lines) do
      local comment = (line .. " "):find(pattern)
        and comment_at(lines, line:find("^%-%-%-") and at or at - 1)
      if comment then return comment end
    end
  end
end

---The table rows of a page whose first cell matches.
---@param page string
---@param pattern string
---@return string?
local function rows_of(page, pattern)
  local rows = {}
  for _, line in ipairs(lines_of(page)) do
    local first, rest = line:match("^| (`.-) | (.*) |$")
    if first and first:find(pattern) then rows[#rows + 1] = first .. "\n  " .. rest end
  end
  return #rows > 0 and table.concat(rows, "\n"):gsub("`", "") or nil
end

---@param owner string
---@param field string
---@return string?
local function from_manual(owner, field)
  local ending, found = field .. "%f[^%w_]", nil
  for _, page in ipairs(PAGES[owner] or { owner .. ".md" }) do
    found = found or rows_of(SHARE .. "/docs/" .. page, "[`.:]" .. ending)
  end
  for _, page in ipairs(files_under(SHARE .. "/docs", "md")) do
    found = found or rows_of(page, owner .. "[.:]" .. ending)
  end
  return found
end

---@param owner string
---@param field string
---@return string?
local function from_types(owner, field)
  return from_declaration(SHARE .. "/types", "function " .. owner, "[.:]" .. field .. "%(")
end

---@param name string such as "nn.Linear" or "x:add"
---@return any value
---@return any owner the value of which it is a field
local function look_up(name)
  ---@type any, any
  local value, owner = _G, nil
  for field, after in name:gmatch("([%w_]+)()") do
    local ok, found = pcall(function()
      return value and value[field] or require(name:sub(1, after - 1))
    end)
    value, owner = ok and found or nil, value
  end
  return value, owner
end

---@param class string
---@return string?
local function about_class(class)
  local declared =
    class:gsub("^torch%.%w+Tensor$", "torch.Tensor"):gsub("^torch%.%w+Storage$", "torch.Storage")
  local function declaration_in(folder)
    return from_declaration(folder, "---@class " .. declared, "[%s:]")
  end
  local comment = declaration_in(paths.install_lua_path .. "/" .. class:match("^[^.]*"))
    or declaration_in(SHARE .. "/types")
    or declaration_in(paths.install_lua_path)
  local init = (torch.getmetatable(class) or {}).__init
  local constructor = type(init) == "function" and from_constructor(init, class)
  if not comment then return constructor or nil end
  local heading, parameters = (constructor or class):match("^([^\n]*)(.*)")
  return heading .. "\n" .. comment .. parameters
end

---@param name string
---@param package table
---@return string
local function about_package(name, package)
  local fields = {}
  for _, field in ipairs(sorted_keys(package)) do
    if type(field) == "string" and not field:find("^_") then fields[#fields + 1] = field end
  end
  local package_file = ("%s/%s/init.lua"):format(paths.install_lua_path, name:gsub("%.", "/"))
  local comment = comment_at(lines_of(package_file), 1)
  local listing = require("pl.stringx").fill(table.concat(fields, ", "), 79):gsub("\n$", "")
  return (comment or name) .. "\n" .. listing
end

---@param topic any a name, or a value
---@return string
return function(topic)
  if topic == nil or topic == "" then return OVERVIEW end
  local name, value, owner = "", topic, nil
  if type(topic) == "string" then
    name, value, owner = topic, look_up(topic)
    if value == nil then return ("%s is not defined"):format(name) end
  end
  local class = torch.typename(value)
    or type(value) == "table" and (value.__typename or name:find("%.%u") and name)
  local prefix, field = name:match("^([%w_]+).*[.:]([%w_]+)$")
  if torch.isTensor(owner) or torch.isStorage(owner) then prefix = "torch" end
  return type(value) == "function" and from_definition(value, name)
    or class and about_class(class)
    or field and from_manual(prefix, field)
    or field and from_types(prefix, field)
    or type(value) == "table" and about_package(name, value)
    or ("There is no help on this %s."):format(torch.type(value))
end
