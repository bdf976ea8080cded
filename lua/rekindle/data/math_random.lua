---The state of `math.random`, which Lua can seed but not read. LuaJIT keeps it as four 64-bit words
---in the function's one upvalue.
local ffi = require("ffi")

local math_random = {}

local STATE_BYTES = 32

-- From `randomseed`, which shares the state and which scripts are less likely to have replaced.
local _, state = debug.getupvalue(math.randomseed, 1)
assert(type(state) == "userdata", "load rekindle.data before replacing math.randomseed")

---@return string
function math_random.get()
  return ffi.string(state, STATE_BYTES)
end

---@param saved string from `get`
function math_random.set(saved)
  assert(type(saved) == "string" and #saved == STATE_BYTES, "expected a state of math.random")
  ffi.copy(state, saved, STATE_BYTES)
end

return math_random
