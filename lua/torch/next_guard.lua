---Debian 12's LuaJIT for x86-64 now and then compiles `next`, and so `pairs`, to code that crashes:
---to swap the two results of its helper it exchanges 32 bits, which cuts a pointer in half. Each
---new trace is searched for that, and thrown away before it runs.
local bit = require("bit")
local util = require("jit.util")

if jit.arch ~= "x64" or jit.version_num ~= 20100 then return end
-- LuaJIT has one handler for trace events, and these tools are nothing without it.
if package.loaded["jit.v"] or package.loaded["jit.dump"] then return end

local CALL_THEN_EXCHANGE = "\xe8(....)()\x92" -- call OFFSET; xchg eax, edx

local helper
for index, name in pairs(require("jit.vmdef").ircall) do
  if name == "lj_vm_next" then helper = util.ircalladdr(index) end
end
if not helper then return end

---@param trace any its number
---@return boolean
local function is_miscompiled(trace)
  local code, address = util.tracemc(trace)
  for bytes, after in assert(code):gmatch(CALL_THEN_EXCHANGE) do
    local a, b, c, d = bytes:byte(1, 4)
    local offset = bit.tobit(a + b * 2 ^ 8 + c * 2 ^ 16 + d * 2 ^ 24)
    if address + after - 1 + offset == helper then return true end
  end
  return false
end

---The function in which the latest trace began, and those in which a bad one has.
local origin, suspects = nil, setmetatable({}, { __mode = "k" })

---@param event string
---@param trace integer
---@param body function
local function watch(event, trace, body)
  if event == "start" then origin = body end
  if event == "stop" and is_miscompiled(trace) then
    -- The next attempt mostly has other registers. If not, the function is left uncompiled.
    if suspects[origin] then jit.off(origin) end
    suspects[origin or body] = true
    jit.flush()
  end
  if event ~= "start" then origin = nil end
end

---@diagnostic disable-next-line: undefined-field
jit.attach(watch, "trace")
