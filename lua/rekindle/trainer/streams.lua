---The random streams that a model draws from: the host's, and that of its GPU.
local torch = require("torch")

---@class rekindle.Streams
---@field host torch.Tensor
---@field gpu? torch.Tensor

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
  return { host = torch.getRNGState(), gpu = cutorch and cutorch.getRNGState() }
end

---@param state rekindle.Streams
function streams.set(state)
  torch.setRNGState(state.host)
  if state.gpu then require("cutorch").setRNGState(state.gpu) end
end

---@param weights torch.Tensor
---@param seed integer
function streams.seed(weights, seed)
  local cutorch = gpu_of(weights)
  torch.manualSeed(seed)
  if cutorch then cutorch.manualSeed(seed) end
end

return streams
