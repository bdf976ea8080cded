local files = require("spec.support.files")

-- No short program is known to provoke the fault, so every trace is made to look as if it had it.
-- The call is aimed `%d` bytes past LuaJIT's helper for `next`.
local SCRIPT = [[
local util, flush, flushes = require("jit.util"), jit.flush, 0
for index, name in pairs(require("jit.vmdef").ircall) do
  if name == "lj_vm_next" then
    local address = util.ircalladdr(index) + 10 + %d
    function util.tracemc() return "\x90\xe8\xf0\xff\xff\xff\x92", address end
  end
end
function jit.flush() flushes = flushes + 1; flush() end
local function count()
  local sum = 0
  for i = 1, 10000 do sum = sum + i end
  return sum
end
io.write(count(), " ", flushes)
]]

local is_affected = jit.arch == "x64" and jit.version_num == 20100
describe("a trace in which LuaJIT halves the pointer from next", function()
  (is_affected and it or pending)("is thrown away, and not tried a third time", function()
    assert.equal("50005000 2[0]", files.run(SCRIPT:format(0)))
    assert.equal("50005000 0[0]", files.run(SCRIPT:format(1)))
  end)
end)
