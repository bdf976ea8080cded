---The random streams that a model draws from: torch's on the host and on its GPU, and Lua's own.
local math_random = require("rekindle.data.math_random")
local torch = require("torch")

---@class rekindle.Streams
---@field host torch.Tensor
---@field gpu? torch.Tensor
---@field lua? string that of `math.random`, which checkpoints of version 1 lack

local streams = {}

---@param weights torch.Tensor
---@return cutorch?
local function gpu_of(weights)
  return weights:type():find("Cuda") and require("cutorch") or nil
end

---@param weights torch.Tensor
---@return rekindle.Streams
function streams.get(weights)
  local cutorch = gpu_of(weights)
  return {
    host = torch.getRNGState(),
    gpu = cutorch and cutorch.getRNGState(),
    lua = math_random.get(),
  }
end

---@param state rekindle.Streams
function streams.set(state)
  torch.setRNGState(state.host)
  if state.lua then math_random.set(state.lua) end
  if state.gpu then require("cutorch").setRNGState(state.gpu) end
end

---Seeds torch's streams. Lua's is left to the script, which may rely on all ranks having the same.
---@param weights torch.Tensor
---@param seed integer
function streams.seed(weights, seed)
  local cutorch = gpu_of(weights)
  torch.manualSeed(seed)
  if cutorch then cutorch.manualSeed(seed) end
end

return streams
