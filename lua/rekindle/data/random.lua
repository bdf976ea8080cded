---Deriving seeds, and saving and restoring the state of the random number generators.
local bit = require("bit")
local ffi = require("ffi")
local torch = require("torch")

local random = {}

local MULTIPLIER = ffi.cast("uint64_t", 0x9e3779b9) * 2 ^ 32 + 0x7f4a7c15 -- 2^64 / golden ratio

---Hashes whole numbers into a 32-bit seed. Resuming a checkpoint relies on these exact results.
---@param ... integer
---@return integer
function random.mix(...)
  local hash = MULTIPLIER
  for i = 1, select("#", ...) do
    hash = (hash + select(i, ...)) * MULTIPLIER
    hash = bit.bxor(hash, bit.rshift(hash, 32)) * MULTIPLIER
  end
  return tonumber(bit.rshift(hash, 32)) --[[@as integer]]
end

---@param count integer
---@param seed integer
---@return torch.Tensor
function random.permutation(count, seed)
  local generator = torch.Generator()
  torch.manualSeed(generator, seed)
  return torch.randperm(torch.LongTensor(), generator, count)
end

---@class rekindle.RNGState
---@field host torch.Tensor
---@field gpu? torch.Tensor
---@field lua? string that of `math.random`, which checkpoints of version 1 lack

-- Lua can seed `math.random` but not read its state. LuaJIT keeps that as four 64-bit words in an
-- upvalue, shared with `math.randomseed`, which scripts are less likely to have replaced.
local LUA_STATE_BYTES = 32
local _, lua_state = debug.getupvalue(math.randomseed, 1)
assert(type(lua_state) == "userdata", "load rekindle.data before replacing math.randomseed")

---@param tensor? torch.Tensor
---@return cutorch? cutorch if the tensor is on a GPU
local function cutorch_for(tensor)
  return tensor and tensor:type():find("Cuda") and require("cutorch") or nil
end

---The state of torch's generator and Lua's, and of the GPU's if `weights` are on one.
---@param weights? torch.Tensor
---@return rekindle.RNGState
function random.get_state(weights)
  local cutorch = cutorch_for(weights)
  return {
    host = torch.getRNGState(),
    gpu = cutorch and cutorch.getRNGState(),
    lua = ffi.string(lua_state, LUA_STATE_BYTES),
  }
end

---@param state rekindle.RNGState
function random.set_state(state)
  torch.setRNGState(state.host)
  if state.gpu then require("cutorch").setRNGState(state.gpu) end
  local lua = state.lua
  if not lua then return end
  assert(type(lua) == "string" and #lua == LUA_STATE_BYTES, "expected a state of math.random")
  ffi.copy(lua_state, lua, LUA_STATE_BYTES)
end

---Seeds torch's generators. Lua's is left to the script, which may rely on all ranks sharing it.
---@param weights torch.Tensor
---@param seed integer
function random.seed(weights, seed)
  local cutorch = cutorch_for(weights)
  torch.manualSeed(seed)
  if cutorch then cutorch.manualSeed(seed) end
end

return random
