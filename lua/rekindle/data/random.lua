---Randomness that follows from a seed and a position alone. Checkpoints rely on these very numbers.
local bit = require("bit")
local ffi = require("ffi")
local torch = require("torch")

local random = {}

local MULTIPLIER = ffi.cast("uint64_t", 0x9e3779b9) * 2 ^ 32 + 0x7f4a7c15 -- 2^64 / golden ratio

---A 32-bit seed that depends on each of some whole numbers.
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

return random
