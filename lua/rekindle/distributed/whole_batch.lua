---Layers whose effect on one sample depends on the others in its batch. While a batch that the
---ranks share passes through a model, their classes get methods that consult the other ranks.
local overrides = require("nn.overrides")
local substitute = require("nn.substitute")
local traits = require("nn.traits")
local world = require("rekindle.distributed.world")

local whole_batch = {}

---Sums a tensor over the ranks, in place.
---@alias nn.Total fun(tensor: torch.Tensor): torch.Tensor

---One of a class's `__couplings`.
---@class nn.Coupling
---@field applies fun(module: any): any whether a module needs the other ranks
---@field methods table<string, fun(original: function, total: nn.Total, module: any, ...): any>
---@field shares_statistics? boolean it is what the option `syncBatchNorm` turns off

---False while this rank has no samples, and only repeats another rank's to stay in step.
local has_samples = true

---@type nn.Total
local function total(tensor)
  return world.all_reduce(has_samples and tensor or tensor:zero())
end

---For each coupling, its class's temporary methods and those that they replace. They are made once,
---so that compiled plans stay valid.
---@type table<nn.Coupling, { methods: table, originals: table }?>
local patches = {}

---@param coupling nn.Coupling
---@param class table
---@param body fun(): any
---@return fun(): any patched runs `body` while the class has the coupling's methods
local function patched(coupling, class, body)
  local patch = patches[coupling] or { methods = {}, originals = {} }
  patches[coupling] = patch
  for key, method in pairs(coupling.methods) do
    patch.originals[key] = class[key]
    patch.methods[key] = patch.methods[key]
      or function(module, input, gradOutput, scale)
        local original = patch.originals[key]
        if not coupling.applies(module) then return original(module, input, gradOutput, scale) end
        return method(original, total, module, input, gradOutput, scale)
      end
  end
  return function()
    return substitute(class, patch.methods, body)
  end
end

---Runs `body`, in which every rank passes its part of one batch through the model.
---@param model nn.Module
---@param samples integer in this rank's part
---@param shares_statistics boolean false to let batch normalisation see that part alone
---@param body fun(): any
---@return any result of `body`
function whole_batch.during(model, samples, shares_statistics, body)
  if world.size == 1 then return body() end
  local seen = {}
  has_samples = samples > 0
  for _, module in ipairs(model:listModules()) do
    local class = traits.owner(module, "__couplings") or {}
    for _, coupling in ipairs(class.__couplings or {}) do
      if not seen[coupling] and coupling.applies(module) then
        seen[coupling] = true
        -- Shared statistics bypass the original methods, and would hide a script's patch of them.
        local keeps_apart = coupling.shares_statistics
          and (not shares_statistics or overrides.any(class, overrides.PASSES, class))
        if not keeps_apart then body = patched(coupling, class, body) end
      end
    end
  end
  return body()
end

---Makes the ranks' models agree again, after a forward pass that ran on each rank alone.
---@param model nn.Module
function whole_batch.reconcile(model)
  for _, module in ipairs(model:listModules()) do
    if module.__after_local_forward then module:__after_local_forward(world) end
  end
end

return whole_batch
