---Time, shell commands and terminal colours.
local native = require("sys.native")
local paths = require("paths")

---@class sys
local sys = {
  COLORS = require("sys.colors"),
  OS = jit.os == "OSX" and "macos" or jit.os:lower(),
  prefix = paths.install_prefix,
  clock = native.clock,
  sleep = native.sleep,
  concat = paths.concat,
  dirname = paths.dirname,
}

local started = sys.clock()

---Starts the stopwatch that `sys.toc` reads.
function sys.tic()
  started = sys.clock()
end

---The seconds since `sys.tic`.
---@param verbose? boolean whether to print them too
---@return number
function sys.toc(verbose)
  local seconds = sys.clock() - started
  if verbose then print(seconds) end
  return seconds
end

---@param microseconds number
function sys.usleep(microseconds)
  sys.sleep(microseconds / 1e6)
end

---The name of the operating system, such as "linux".
---@return string
function sys.uname()
  return sys.OS
end

---Runs a shell command. Returns its output and errors, without whitespace at either end.
---@param command string
---@param format? string how much to return, as for `file:read`; all by default
---@return string
function sys.execute(command, format)
  local pipe = assert(io.popen("exec 2>&1\n" .. command))
  local output = tostring(pipe:read(format or "*a") or "")
  local _ = pipe:read("*a") -- or the command would die of a broken pipe
  pipe:close()
  return output:match("^.*%S", output:find("%S")) or ""
end
sys.fexecute = sys.execute

---@param flags string
---@return fun(words?: string): string list takes shell words, so that "*.png" works
local function lister(flags)
  return function(words)
    return sys.execute(("ls %s %s"):format(flags, words or ""))
  end
end
sys.ls, sys.ll, sys.la, sys.lla = lister(""), lister("-l"), lister("-a"), lister("-la")

---The folder and the name of the calling file.
---@return string folder
---@return string name
function sys.fpath()
  local file = paths.thisfile(nil, 3)
  if not file then return paths.cwd(), "" end
  return paths.dirname(file), paths.basename(file)
end

---Cuts `text` at each match of the Lua pattern `separator`. An empty piece before the first
---match or after the last is left out. An empty match cuts between two characters.
---@param text string
---@param separator string
---@return string[]
function sys.split(text, separator)
  if type(separator) ~= "string" then
    error("split: expected a pattern to cut at, got " .. type(separator), 2)
  end
  local pieces, from = {}, 1
  while from <= #text do
    local first, last = text:find(separator, from)
    if first and last < from then
      first, last = text:find(separator, from + 1)
    end
    first, last = first or #text + 1, last or #text
    if first > 1 then pieces[#pieces + 1] = text:sub(from, first - 1) end
    from = last + 1
  end
  return pieces
end

---@param number number
---@return boolean
function sys.isNaN(number)
  return number ~= number
end

rawset(_G, "sys", sys)
return sys
