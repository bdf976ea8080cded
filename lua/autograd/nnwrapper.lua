---Modules and criteria as functions that can be differentiated.
require("autograd.operations.dispatch")
local box = require("autograd.core.box")
local known = require("autograd.layers.known")
local native = require("autograd.native")
local nest = require("autograd.core.nest")
local opaque = require("autograd.layers.opaque")
local overrides = require("nn.overrides")
local torch = require("torch")

local plain = box.plain

local nnwrapper = {}

---@param value any
---@return string? name of the type of its first real tensor
local function real_type(value)
  if not nest.is_branch(value) then
    return native.is_real(plain(value)) and torch.type(value) or nil
  end
  for _, item in ipairs(value) do
    local name = real_type(item)
    if name then return name end
  end
end

---Passes a parameter on, and leaves its gradient in the module's own tensor, as `backward` would.
---@type autograd.Op
local parameter = { name = "module parameter", linear = 1 }

function parameter.compute(args)
  return args[1]
end

function parameter.pull(g, _, _, gradient)
  if native.same_shape(gradient, g) then gradient:copy(g) end
  return g
end

---@param module nn.Module
---@param params any
---@param input any
---@return any output
local function call_module(module, params, input)
  if not nest.is_branch(params) then
    local message = "%s: expected a list of parameters and then the input, got %s"
    box.refuse(message, torch.type(module), box.describe(params))
  elseif input == nil then
    box.refuse("%s: the input is missing", torch.type(module))
  end
  local name = real_type(params) or real_type(input)
  if name and name ~= module._type then module:type(name) end
  local given, weights, gradients = {}, module:parameters()
  for i, own in ipairs(weights or {}) do
    if not torch.isTensor(params[i]) or plain(params[i]):nElement() ~= own:nElement() then
      local message = "%s: parameter %d must be like %s, but is %s"
      box.refuse(message, torch.type(module), i, box.describe(own), box.describe(params[i]))
    end
    given[own] = box.apply(parameter, { params[i] }, gradients and gradients[i])
  end
  return known.run(module, input, given)
end

---@param layer table
---@param entry function
---@return table callable with the layer as its field `module`
local function callable(layer, entry)
  return setmetatable({ module = layer, entry = entry }, {
    __call = function(_, ...)
      return entry(...)
    end,
  })
end

---@param criterion any
---@return table
local function wrap_criterion(criterion)
  local present
  return callable(criterion, function(input, target)
    local name = real_type(input)
    if name and name ~= present then criterion:type(name) end
    present = name
    local rule = overrides.lookup(known.rules, criterion, overrides.PASSES)
    return rule and rule(criterion, input, target) or opaque.criterion(criterion, input, target)
  end)
end

---For each class of a package, a constructor that returns what `functionalize` does.
---@param name string
---@return table<string, function>
function nnwrapper.functionalizePackage(name)
  local constructors = {}
  for key, class in pairs(require(name)) do
    local is_layer = type(class) == "table" and type(key) == "string" and class.__typename
    if is_layer and type(class.updateOutput) == "function" then
      constructors[key] = function(...)
        return nnwrapper.functionalize(class(...))
      end
    end
  end
  return constructors
end

---Makes `f(params, input)` of a module and returns its parameters too; `f(input)` of a module that
---has none; and `f(input, target)` of a criterion.
---@param layer any or the name of a package
---@return any f
---@return torch.Tensor[]? params
function nnwrapper.functionalize(layer)
  if type(layer) == "string" then return nnwrapper.functionalizePackage(layer) end
  if torch.isTypeOf(layer, "nn.Criterion") then return wrap_criterion(layer) end
  if not torch.isTypeOf(layer, "nn.Module") then
    local message = "functionalize: expected a module, a criterion or a package's name, got %s"
    box.refuse(message, box.describe(layer))
  end
  local params = layer:parameters()
  if params and params[1] then
    return callable(layer, function(given, input)
      return call_module(layer, given, input)
    end),
      params
  end
  return callable(layer, function(input)
    return call_module(layer, {}, input)
  end)
end

return nnwrapper
