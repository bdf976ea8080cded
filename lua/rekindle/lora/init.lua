---Low-rank adaptation of a model's Linear layers. See docs/fine-tuning.md.
local adapters = require("rekindle.lora.adapters")
local nn = require("nn")
local options = require("rekindle.options")
local parameters = require("nn.parameters")
local peft = require("rekindle.lora.peft")
local selection = require("nn.selection")

local lora = { save = peft.save, load = peft.load }

local SELECTORS = options.either(options.string, options.table)
local ADD = {
  targets = { SELECTORS },
  train = { SELECTORS, {} },
  rank = { options.count, 8 },
  alpha = { options.positive },
  dropout = { options.amount, 0 },
}

---The weights that several modules of a model hold.
---@param model nn.Module
---@return nn.Selection
local function tied_weights(model)
  local holders, tied = {}, {}
  for _, module in ipairs(model:listModules()) do
    for _, weight in ipairs((parameters.own(module))) do
      local key = parameters.identity(weight)
      holders[key] = holders[key] or module
      tied[key] = tied[key] or holders[key] ~= module or nil
    end
  end
  return tied
end

---@param module nn.Module
---@return boolean
local function has_random_weights(module)
  return module._isUntrained == true
end

---Gives Linear layers adapters, and freezes all else but the parts to `train`.
---@generic T
---@param given T a model, or what `pretrained.load` returns
---@param settings? table
---@return T given
function lora.add(given, settings)
  local caller = "lora.add"
  local model = adapters.model_of(caller, given)
  settings = options.read(caller, settings, ADD)
  local trained = { unpack(selection.list(settings.train)) }
  for _, place in ipairs(adapters.places(model, has_random_weights)) do
    table.insert(trained, place.module)
  end
  local is_trained, is_tied = selection.of(caller, model, trained), tied_weights(model)
  local candidates, replacements = adapters.places(model, adapters.can_adapt), {}
  for _, target in ipairs(selection.list(settings.targets or model)) do
    local is_chosen, has_any = selection.of(caller, model, { target }), false
    for _, place in ipairs(candidates) do
      local linear = place.module
      local key = parameters.identity(linear.weight)
      if is_chosen[key] and not is_trained[key] and (settings.targets or not is_tied[key]) then
        has_any = true
        replacements[linear] = replacements[linear]
          or nn.LoRA(linear, settings.rank, settings.alpha, settings.dropout)
      end
    end
    if not has_any then
      local shown = type(target) == "string" and ('"%s"'):format(target) or "the model"
      options.fail(caller, "%s has no nn.Linear that could take an adapter", shown)
    end
  end
  model:freeze():unfreeze(trained)
  adapters.replace(model, replacements)
  model:unfreeze("lora_A", "lora_B")
  return given
end

---Adds each adapter's change to the weight of its Linear layer, and puts that layer back in its
---place. The model then runs at its old speed, and has its old names.
---@generic T
---@param given T a model, or what `pretrained.load` returns
---@return T given
function lora.merge(given)
  local model, replacements = adapters.model_of("lora.merge", given), {}
  for _, place in ipairs(adapters.places(model, adapters.is_adapter)) do
    if not place.parent then options.fail("lora.merge", "use the adapter's own method merge") end
    replacements[place.module] = place.module:merge()
  end
  if not next(replacements) then options.fail("lora.merge", "the model has no adapters") end
  adapters.replace(model, replacements)
  return given
end

return lora
