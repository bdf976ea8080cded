---What gradient accumulation needs to know of a model and its criterion, to give the gradient of
---the whole batch from its parts. `Parallel:accumulateGradients` runs the passes.
local meter = require("rekindle.distributed.meter")
local nn = require("nn")
local options = require("rekindle.options")
local overrides = require("nn.overrides")
local random = require("rekindle.data.random")
local torch = require("torch")
local whole_batch = require("rekindle.distributed.whole_batch")

local accumulation = {}

local BACKWARD_METHODS = { "backward", "updateGradInput" }

---Whether the gradient is proportional to one factor on the loss: the loss has one term, and no
---layer adds to the gradient or limits it. A script's own layer might.
---@param model nn.Module
---@param criterion nn.Criterion
---@return boolean
function accumulation.can_rescale(model, criterion)
  for _, module in ipairs(model:listModules()) do
    if module.__alters_gradient then return false end
    for _, method in ipairs(BACKWARD_METHODS) do
      if not overrides.is_built_in(module[method]) then return false end
    end
  end
  return criterion._terms == nn.Criterion._terms
end

---Refuses a model whose gradient would depend on how the batch is divided, other than by batch
---normalisation.
---@param caller string
---@param model nn.Module
---@param criterion nn.Criterion
function accumulation.check(caller, model, criterion)
  local runs_twice = not accumulation.can_rescale(model, criterion)
  for _, module in ipairs(model:listModules()) do
    for _, coupling in ipairs(module.__couplings or {}) do
      local is_of_gradient = coupling.methods.updateGradInput or coupling.methods.accGradParameters
      if is_of_gradient and not coupling.shares_statistics and coupling.applies(module) then
        options.fail(caller, "cannot accumulate: this %s needs the whole batch", torch.type(module))
      end
    end
    if runs_twice and (module._remember == "both" or module._remember == "train") then
      local message = "cannot accumulate: each batch would pass twice through a %s that remembers"
      options.fail(caller, message, torch.type(module))
    end
  end
end

---The loss and its divisors over all parts and ranks, from forward passes. The random streams and
---the running statistics are put back, so the passes that follow give the same outputs.
---@param model nn.Module
---@param criterion nn.Criterion
---@param parts rekindle.Part[]
---@param shares_statistics boolean
---@return rekindle.Meter
function accumulation.measure(model, criterion, parts, shares_statistics)
  local rng_state, saved, sums = random.get_state(model:parameters()[1]), {}, {}
  for _, buffer in pairs(model:namedBuffers()) do
    saved[buffer] = buffer:clone()
  end
  for _, part in ipairs(parts) do
    whole_batch.during(model, part.count, shares_statistics, function()
      local terms = criterion:_terms(model:forward(part.input), part.target, part.count)
      meter.add(sums, meter.of_loss(terms, part.count))
    end)
  end
  for buffer, values in pairs(saved) do
    buffer:copy(values)
  end
  random.set_state(rng_state)
  return meter.over_ranks(sums)
end

return accumulation
