---Putting nn.LoRA modules into a model, finding them, and taking them out.
local names = require("nn.names")
local nn = require("nn")
local options = require("rekindle.options")
local overrides = require("nn.overrides")
local traits = require("nn.traits")

local adapters = {}

---The module of a model, or of what `pretrained.load` returns.
---@param caller string
---@param given any
---@return nn.Container
function adapters.model_of(caller, given)
  local model = type(given) == "table" and not given.modules and given.model or given
  if type(model) == "table" and model.modules then return model end
  return options.fail(caller, "expected a container of modules, or a pretrained model")
end

---The first place of each module for which `test` holds.
---@param model nn.Module
---@param test fun(module: nn.Module, place: nn.Place): any
---@return nn.Place[]
function adapters.places(model, test)
  local found, seen = {}, {}
  for _, place in ipairs(names.places(model)) do
    if not seen[place.module] and test(place.module, place) then found[#found + 1] = place end
    seen[place.module] = true
  end
  return found
end

---@param module nn.Module
---@return boolean
function adapters.is_adapter(module)
  return module.__typename == "nn.LoRA"
end

---Whether a place holds a plain Linear layer that can be replaced. One that a container reads the
---weights of, or runs copies of, cannot.
---@param module nn.Module
---@param place nn.Place
---@return boolean
function adapters.can_adapt(module, place)
  local outer = place.parent
  while outer do
    local container = outer.module
    if container.parameters ~= nn.Container.parameters then return false end
    if container.__runs_copies or adapters.is_adapter(container) then return false end
    outer = outer.parent
  end
  return traits.find(module, "__layer", overrides.FORWARD) == "Linear"
end

---Replaces modules at each of their places, and in any field through which a container calls them.
---@param model nn.Module
---@param replacements table<nn.Module, nn.Module>
function adapters.replace(model, replacements)
  for _, module in ipairs(model:listModules()) do
    for field, value in pairs(module) do
      if type(value) == "table" and replacements[value] then module[field] = replacements[value] end
    end
  end
  -- A container with several places is visited again, when its new modules must stay as they are.
  local function stay(module)
    return module
  end
  for _, replacement in pairs(replacements) do
    replacement.replace = stay
  end
  model:replace(function(module)
    return replacements[module] or module
  end)
  for _, replacement in pairs(replacements) do
    replacement.replace = nil
  end
  model:clearState()
end

return adapters
