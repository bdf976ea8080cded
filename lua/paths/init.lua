---File names and folders.
local lfs = require("lfs")
local native = require("paths.native")

---@class paths
local paths = { uname = native.uname, home = os.getenv("HOME") or "." }

---@param path any
---@param caller string the function to name in the error
---@return string
local function check_path(path, caller)
  if type(path) == "string" then return path end
  if type(path) == "number" then return tostring(path) end
  error(("paths.%s: expected a path, got %s"):format(caller, type(path)), 3)
end

---Whether `path` exists and is not a folder. Links are followed.
---@param path string
---@return boolean
function paths.filep(path)
  local mode = lfs.attributes(check_path(path, "filep"), "mode")
  return mode ~= nil and mode ~= "directory"
end

---Whether `path` is a folder. Links are followed.
---@param path string
---@return boolean
function paths.dirp(path)
  return lfs.attributes(check_path(path, "dirp"), "mode") == "directory"
end

---The last part of `path`, without the extension `suffix` ("png" or ".png") if it has that one.
---@param path string
---@param suffix? string
---@return string
function paths.basename(path, suffix)
  local name = ("/" .. check_path(path, "basename")):match("^.*/([^/]+)") or ""
  local ending = "." .. (suffix or ""):gsub("^%.", "")
  if #ending > 1 and name:sub(-#ending) == ending then return name:sub(1, -#ending - 1) end
  return name
end

---The folder that holds `path`.
---@param path string
---@return string
function paths.dirname(path)
  path = check_path(path, "dirname")
  return path:match("^(.*[^/])/+[^/]") or path:match("^/") or "."
end

---What follows the last dot of the file's name, or nil if it has no dot.
---@param path string
---@return string?
function paths.extname(path)
  return check_path(path, "extname"):match("%.([^./]*)$")
end

---The current folder.
---@return string
function paths.cwd()
  return (assert(lfs.currentdir()))
end

---The absolute path reached by following each argument in turn from the current folder.
---@param ... string
---@return string
function paths.concat(...)
  local joined = "."
  for i = 1, select("#", ...) do
    local step = check_path(select(i, ...), "concat")
    joined = step:find("^/") and step or joined .. "/" .. step
  end
  if not joined:find("^/") then joined = paths.cwd() .. "/" .. joined end
  local parts = {}
  for part in joined:gmatch("[^/]+") do
    if part == ".." then
      table.remove(parts)
    elseif part ~= "." then
      parts[#parts + 1] = part
    end
  end
  return "/" .. table.concat(parts, "/")
end

---The sorted names in a folder, "." and ".." among them, or nil if it cannot be read.
---@param folder string
---@return string[]?
function paths.dir(folder)
  local ok, next_name, listing = pcall(lfs.dir, check_path(folder, "dir"))
  if not ok then return nil end
  local names = {}
  for name in next_name, listing do
    names[#names + 1] = name
  end
  table.sort(names)
  return names
end

---Iterates over the names in a folder that match a pattern or satisfy a function.
---@param folder string
---@param wanted? string|fun(name: string): any
---@return fun(): string?
function paths.files(folder, wanted)
  local kind = type(wanted)
  if wanted and kind ~= "string" and kind ~= "function" then
    error("paths.files: expected a pattern or a function, got " .. kind, 2)
  end
  local names, at = paths.dir(check_path(folder, "files")) or {}, 0
  local test = type(wanted) == "function" and wanted
    or function(name)
      return name:find(wanted or "")
    end
  return function()
    repeat
      at = at + 1
    until not names[at] or test(names[at])
    return names[at]
  end
end

---Iterates over the names of a folder's sub-folders.
---@param folder string
---@return fun(): string?
function paths.iterdirs(folder)
  return paths.files(folder, function(name)
    return name ~= "." and name ~= ".." and paths.dirp(folder .. "/" .. name)
  end)
end

---Iterates over the names of a folder's files.
---@param folder string
---@return fun(): string?
function paths.iterfiles(folder)
  return paths.files(folder, function(name)
    return paths.filep(folder .. "/" .. name)
  end)
end

---Adds the path to the error message of a LuaFileSystem call.
---@param path string
---@param ok boolean?
---@param cause? string
---@param code? integer
---@return true?, string?, integer?
local function outcome(path, ok, cause, code)
  if ok then return true end
  return nil, path .. ": " .. cause, code
end

---Makes a folder and any missing ones above it. A folder that exists already counts as made.
---@param path string
---@return true? made
---@return string? cause
---@return integer? code
function paths.mkdir(path)
  local parent = paths.dirname(check_path(path, "mkdir"))
  if parent ~= path and not paths.dirp(parent) then paths.mkdir(parent) end
  local ok, cause, code = lfs.mkdir(path)
  return outcome(path, ok or paths.dirp(path), cause, code)
end

---Removes an empty folder.
---@param path string
---@return true? removed
---@return string? cause
---@return integer? code
function paths.rmdir(path)
  return outcome(path, lfs.rmdir(check_path(path, "rmdir")))
end

---Removes a file, or a folder with all that it holds. A link is removed, never followed.
---@param path string
---@param confirmation "yes"
---@return boolean? removed
---@return string? cause
function paths.rmall(path, confirmation)
  if confirmation ~= "yes" then return nil, 'paths.rmall: the second argument must be "yes"' end
  path = check_path(path, "rmall"):gsub("([^/])/+$", "%1")
  if lfs.symlinkattributes(path, "mode") == "directory" then
    for name in paths.files(path) do
      if name ~= "." and name ~= ".." then
        local removed, cause = paths.rmall(path .. "/" .. name, confirmation)
        if not removed then return nil, cause end
      end
    end
  end
  return os.remove(path)
end

---One object for each `paths.tmpname` file. Its finaliser removes the file when Lua's state closes.
---@type userdata[]
local temporaries = {}

---The name of a new, empty file that is removed when the program ends.
---@return string
function paths.tmpname()
  local name, guard = os.tmpname(), newproxy(true)
  getmetatable(guard).__gc = function()
    os.remove(name)
  end
  table.insert(temporaries, guard)
  return name
end

---The full path of the first of these programs that is on the PATH.
---@param ... string
---@return string?
function paths.findprogram(...)
  for _, program in ipairs({ ... }) do
    for folder in (os.getenv("PATH") or ""):gmatch("[^:]+") do
      local path = paths.concat(folder, program)
      if paths.filep(path) then return path end
    end
  end
end

---The folder of the running interpreter.
---@return string
function paths.execdir()
  return paths.dirname(lfs.symlinkattributes("/proc/self/exe", "target"))
end

---@return boolean
function paths.is_win()
  return jit.os == "Windows"
end

---@return boolean
function paths.is_mac()
  return jit.os == "OSX"
end

---The full path of the calling file, or of `name` beside it. Code that is not in a file gets
---`name` back.
---@param name? string
---@param depth? integer the stack level of the caller, 2 by default
---@return string?
function paths.thisfile(name, depth)
  local level = depth or 2
  local frame = debug.getinfo(level, "S")
  while frame and frame.what == "C" do -- past pcall and the like
    level = level + 1
    frame = debug.getinfo(level, "S")
  end
  local file = frame and frame.source:match("^@(.*)")
  if not file then return name end
  return name and paths.concat(paths.dirname(file), name) or paths.concat(file)
end

---Runs a file that is named relative to the calling file, and returns what it returns.
---@param name string
---@param depth? integer the stack level of the caller, 2 by default
---@return any ...
function paths.dofile(name, depth)
  return dofile(paths.thisfile(check_path(name, "dofile"), (depth or 2) + 1))
end

local prefix = paths.thisfile("../../../..")
paths.install_prefix = prefix
paths.install_bin = prefix .. "/bin"
paths.install_include = prefix .. "/include"
paths.install_lib = prefix .. "/lib"
paths.install_share = prefix .. "/share"
paths.install_lua_path = prefix .. "/share/lua/5.1"
paths.install_lua_cpath = prefix .. "/lib/lua/5.1"

rawset(_G, "paths", paths)
return paths
