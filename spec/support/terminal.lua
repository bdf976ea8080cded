-- `th` on a pseudo-terminal.
local ffi = require("ffi")
local shell = require("spec.support.shell")
local sys = require("sys")
local utils = require("pl.utils")

ffi.cdef([[
  int posix_openpt(int flags);
  int unlockpt(int descriptor);
  const char *ptsname(int descriptor);
  long read(int descriptor, void *buffer, size_t length);
  long write(int descriptor, const void *buffer, size_t length);
  int close(int descriptor);
]])

local READ_WRITE, NO_CONTROL, NON_BLOCKING, CLOSE_ON_EXEC = 2, 0x100, 0x800, 0x80000
local PATIENCE = 30

local Terminal = {}
Terminal.__index = Terminal

-- Waits for `pattern` in the output not yet seen. Returns the text up to its end.
function Terminal:expect(pattern)
  local buffer, deadline = ffi.new("char[4096]"), sys.clock() + PATIENCE
  while not self.unseen:find(pattern) do
    local length = tonumber(ffi.C.read(self.descriptor, buffer, 4096))
    self.unseen = self.unseen .. ffi.string(buffer, math.max(length, 0))
    assert(sys.clock() < deadline, ("no %q in %q"):format(pattern, self.unseen))
    if length <= 0 then sys.sleep(0.005) end
  end
  local _, last = self.unseen:find(pattern)
  local seen = self.unseen:sub(1, last)
  self.unseen = self.unseen:sub(last + 1)
  return seen
end

function Terminal:type(keys)
  assert(ffi.C.write(self.descriptor, keys, #keys) == #keys)
end

-- Types a line at the prompt, and returns what appears before the next prompt.
function Terminal:enter(keys)
  self:type(keys .. "\r")
  self:expect("\n")
  return (self:expect("[h.]> $"):gsub("\r", ""))
end

-- Hangs up, which ends `th` if it is still running.
function Terminal:close()
  ffi.C.close(self.descriptor)
  self.process:close()
end

return function(folder, words)
  local descriptor = ffi.C.posix_openpt(READ_WRITE + NO_CONTROL + NON_BLOCKING + CLOSE_ON_EXEC)
  assert(descriptor >= 0 and ffi.C.unlockpt(descriptor) == 0)
  local command = "cd %s && exec <>%s >&0 2>&0 && TERM=xterm NO_COLOR=1 TH_HISTORY=history "
    .. "env --default-signal=INT setsid --ctty --wait %s %s; echo status $?"
  local device = ffi.string(ffi.C.ptsname(descriptor))
  command = command:format(utils.quote_arg(folder), device, utils.quote_arg(shell.th), words or "")
  return setmetatable(
    { descriptor = descriptor, process = io.popen(command), unseen = "" },
    Terminal
  )
end
