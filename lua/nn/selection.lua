---Choosing a model's parameters by name or pattern, for freezing, parameter groups and LoRA.
local names = require("nn.names")
local options = require("rekindle.options")
local parameters = require("nn.parameters")
local torch = require("torch")

local selection = {}

---A name, a Lua pattern or a module. See docs/fine-tuning.md.
---@alias nn.Selector string|nn.Module

---A set of parameters, by `parameters.identity`, so that tied ones are chosen together.
---@alias nn.Selection table<string, true>

---@param text string
---@return boolean
local function is_pattern(text)
  return text:find("[%^$%%*+?%[(]") ~= nil
end

---A name matches whole steps of a key, so "layer.1" does not match "layer.10". Positions repeat at
---every depth, so a name that starts with one matches only at the start.
---@param key string of `namedParameters`
---@param text string
---@return boolean
local function matches(key, text)
  if is_pattern(text) then return key:find(text) ~= nil end
  local at = ("." .. key .. "."):find("." .. text .. ".", 1, true)
  return at == 1 or at ~= nil and not text:find("^%d")
end

---@param caller string
---@param model nn.Module
---@param named nn.StateDict
---@param selector any
---@return torch.Tensor[]
local function weights_for(caller, model, named, selector)
  if torch.isTypeOf(selector, "nn.Module") then return selector:parameters() or {} end
  if type(selector) ~= "string" then
    options.fail(caller, "expected a name, a pattern or a module, got %s", torch.type(selector))
  end
  local found = {}
  for key, weight in pairs(named) do
    if matches(key, selector) then found[#found + 1] = weight end
  end
  if found[1] or is_pattern(selector) then return found end
  return named[selector] and { named[selector] } or names.find(model, selector):parameters() or {}
end

---The parameters that any of the selectors chooses. One that chooses none is an error.
---@param caller string
---@param model nn.Module
---@param selectors nn.Selector[]
---@return nn.Selection
function selection.of(caller, model, selectors)
  local named, is_own, chosen = model:namedParameters(), {}, {}
  for _, weight in pairs(named) do
    is_own[parameters.identity(weight)] = true
  end
  for _, selector in ipairs(selectors) do
    local has_any = false
    for _, weight in ipairs(weights_for(caller, model, named, selector)) do
      local key = parameters.identity(weight)
      chosen[key], has_any = is_own[key], has_any or is_own[key]
    end
    if not has_any then
      local shown = type(selector) == "string" and ('"%s"'):format(selector) or torch.type(selector)
      options.fail(caller, "%s matches none of the model's parameters", shown)
    end
  end
  return chosen
end

---A selector or a list of them, as a list.
---@param value any
---@return nn.Selector[]
function selection.list(value)
  return torch.type(value) == "table" and value or { value }
end

return selection
