---Freezing parameters by name, and a backward pass that stops where nothing is left to learn.
---nn/rates.lua says what a frozen module is.
local check = require("nn.check")
local nn = require("nn.package")
local overrides = require("nn.overrides")
local parameters = require("nn.parameters")
local passes = require("nn.passes")
local rates = require("nn.rates")
local selection = require("nn.selection")
local tensor_classes = require("torch.tensor.classes")
local traits = require("nn.traits")

---@class nn.Module
local Module = nn.Module

---The gradient of each weight that has one, in these modules and in all that share parameters.
---@param modules nn.Module[]
---@return table<string, torch.Tensor> gradients by `parameters.identity` of the weight
local function gradients_in_use(modules)
  local found = {}
  for _, list in ipairs({ modules, parameters.sharing_modules() }) do
    for _, module in ipairs(list) do
      local weights, gradients = parameters.own(module)
      for i, gradient in pairs(gradients) do
        if gradient:dim() > 0 then found[parameters.identity(weights[i])] = gradient end
      end
    end
  end
  return found
end

---Prepares a parameter to learn. It gets a gradient, which is that of any weight tied to it. If it
---is stored in a narrow type it is widened, since small steps would be lost there.
---@param module nn.Module
---@param weight torch.Tensor
---@param gradient? torch.Tensor
---@param gradients table<string, torch.Tensor>
---@param widened table<string, torch.Tensor>
local function thaw(module, weight, gradient, gradients, widened)
  local key = parameters.identity(weight)
  if gradient and gradient:dim() == 0 and weight:dim() > 0 then
    gradients[key] = gradients[key] or gradient:resize(weight:size()):zero()
    gradient:set(gradients[key])
  end
  if not tensor_classes.type_of(weight).dtype.is_storage_only then return end
  widened[key] = widened[key] or weight:type(tensor_classes.compute_type(weight))
  for _, field in ipairs({ "weight", "bias" }) do
    if rawequal(module[field], weight) then module[field] = widened[key].new(widened[key]) end
  end
end

---@param model nn.Module
---@param caller string
---@param is_frozen boolean
---@param ... nn.Selector|nn.Selector[]
---@return nn.Module model
local function set_frozen(model, caller, is_frozen, ...)
  local selectors, modules = {}, model:listModules()
  for i = 1, select("#", ...) do
    local list = selection.list(select(i, ...) or false)
    table.move(list, 1, #list, #selectors + 1, selectors)
  end
  for _, module in ipairs(modules) do
    if module.awaited then check.fail(module, "%s needs its size: run the model first", caller) end
    if module.__runs_copies and module.__is_wrapper then
      check.fail(module, "its copies are made already: %s the model before adding it", caller)
    end
  end
  local chosen = selection.of(caller, model, select("#", ...) > 0 and selectors or { model })
  local gradients, widened = is_frozen and {} or gradients_in_use(modules), {}
  for _, module in ipairs(modules) do
    local weights, own_gradients = parameters.own(module)
    local flags, has_changed = {}, false
    for i, weight in ipairs(weights) do
      flags[i] = rates.is_parameter_frozen(module, i)
      if chosen[parameters.identity(weight)] then
        flags[i], has_changed = is_frozen, true
        if not is_frozen then thaw(module, weight, own_gradients[i], gradients, widened) end
      end
    end
    if has_changed then rates.set_frozen(module, flags) end
  end
  return model
end

---Stops parameters from learning. They lose their gradients, and `getParameters` leaves them out.
---@param ... nn.Selector|nn.Selector[] all parameters by default
---@return nn.Module self
function Module:freeze(...)
  return set_frozen(self, "freeze", true, ...)
end

---Lets parameters learn again.
---@param ... nn.Selector|nn.Selector[] all parameters by default
---@return nn.Module self
function Module:unfreeze(...)
  return set_frozen(self, "unfreeze", false, ...)
end

---Like `backward`, but for the parameters' gradients alone. It computes no gradInput, and so skips
---the modules that come before the first one that learns.
---@param input nn.Value
---@param gradOutput nn.Value
---@param scale? number
function Module:backwardParameters(input, gradOutput, scale)
  if not rates.learns(self) then return end
  local rule = traits.find(self, "__backward_parameters", overrides.PASSES)
  if rule then passes.prepare_backward(self, input) end
  rule = rule or self.backward
  rule(self, input, gradOutput, scale or 1)
end
