---A progress bar, argument handling and small additions to Lua.
local arguments = require("xlua.arguments")
local log = require("torch.file.log")
local paths = require("paths")
local printer = require("xlua.print")
local progress = require("xlua.progress")
local sys = require("sys")

---@class xlua
local xlua = {
  OptionParser = require("xlua.OptionParser"),
  Profiler = require("xlua.Profiler"),
  formatTime = progress.format_time,
  print = printer.print,
  progress = progress.show,
  table2string = arguments.table2string,
  unpack = arguments.unpack,
  unpack_class = arguments.unpack_class,
  usage = arguments.usage,
}

---Raises an error.
---@param message any
---@param domain? string shown before the message
---@param usage? any shown after it
function xlua.error(message, domain, usage)
  local before, after = domain and ("<%s> "):format(domain), usage and ("\n%s"):format(usage)
  error((before or "") .. tostring(message) .. (after or ""), 2)
end

---Calls `try`, and `catch` with its error if it raises one.
---@param try function
---@param catch fun(message: any)
function xlua.trycatch(try, catch)
  local ok, message = pcall(try)
  if not ok then catch(message) end
end

---Whether `require` would find a package, and in which file.
---@param name string
---@return boolean
---@return string?
function xlua.installed(name)
  local file = package.searchpath(name, package.path) or package.searchpath(name, package.cpath)
  return file ~= nil, file
end

---Like `require`, but a failure gives a warning and false.
---@param name string
---@return any
function xlua.require(name)
  local ok, result = pcall(require, name)
  if not ok then io.stderr:write(("warning: cannot load %s: %s\n"):format(name, result)) end
  return ok and result
end

---From now on, also writes what `print` and `io.write` show to a file.
---@param path string
---@param append? boolean
function xlua.log(path, append)
  assert(paths.mkdir(paths.dirname(path)))
  local file, write = log.open(path, append and "a" or "w"), io.write
  rawset(io, "write", function(...)
    log.append(file, path, table.concat({ ... }))
    return write(...)
  end)
  rawset(_G, "print", function(...)
    io.write(printer.format(...), "\n")
  end)
end

local BOOLEANS = { ["true"] = true, True = true, ["false"] = false, False = false }

---A copy of `defaults` in which environment variables replace the fields of their names.
---@param defaults table<string, any>
---@return table<string, any>
function xlua.envparams(defaults)
  local params = {}
  for name, default in pairs(defaults) do
    ---@type any
    local value = os.getenv(name)
    if value == nil then
      value = default
    elseif type(default) == "number" then
      value = tonumber(value)
    elseif type(default) == "boolean" then
      value = BOOLEANS[value]
    end
    if value == nil then
      error(("xlua.envparams: %s=%s is not a %s"):format(name, os.getenv(name), type(default)), 2)
    end
    params[name] = value
  end
  return params
end

---@param list any[]
---@param start? integer 1 by default
---@param length? integer 1 by default
---@return any[] kept the items outside the range
---@return any[] removed those inside it
local function splice(list, start, length)
  local kept, removed = {}, {}
  for i, item in ipairs(list) do
    local offset = i - (start or 1)
    table.insert(offset >= 0 and offset < (length or 1) and removed or kept, item)
  end
  return kept, removed
end

---The list without duplicates, in the order of first appearance.
---@param list any[]
---@param key_of? fun(item: any): any what makes two items the same
---@param merge? fun(later: any, earlier: any): any by default, the later one stays
---@return any[]
local function prune(list, key_of, merge)
  local distinct, slots = {}, {}
  for _, item in ipairs(list) do
    local key = key_of and key_of(item) or item
    local slot = slots[key] or #distinct + 1
    distinct[slot] = slots[key] and merge and merge(item, distinct[slot]) or item
    slots[key] = slot
  end
  return distinct
end

---The value of a global name such as "nn.Linear".
---@param name string
---@return any
local function tosymbol(name)
  return assert(loadstring("return " .. name))() or error(("'%s' is not defined"):format(name), 2)
end

rawset(string, "split", sys.split)
rawset(string, "tosymbol", tosymbol)
rawset(table, "prune", prune)
rawset(table, "splice", splice)
rawset(_G, "xerror", xlua.error)
rawset(_G, "xprint", xlua.print)
rawset(_G, "xrequire", xlua.require)
rawset(_G, "xlua", xlua)
return xlua
