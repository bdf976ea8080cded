---Modules and criteria as functions that can be differentiated.
require("autograd.operations.dispatch")
local box = require("autograd.core.box")
local evaluate = require("autograd.layers.evaluate")
local native = require("autograd.native")
local nest = require("autograd.core.nest")
local opaque = require("autograd.layers.opaque")
local overrides = require("nn.overrides")
local shapes = require("autograd.rules.shapes")
local tensor_classes = require("torch.tensor.classes")
local torch = require("torch")
local traits = require("nn.traits")

local plain = box.plain

local nnwrapper = {}

---@param value any
---@return string? name of the type of its first floating-point tensor
local function floating_type(value)
  if not nest.is_branch(value) then
    return native.is_floating(plain(value)) and torch.type(value) or nil
  end
  for _, item in ipairs(value) do
    local name = floating_type(item)
    if name then return name end
  end
end

---A parameter in the type that it is computed in, which for one of 16 bits is float.
---@param value any
---@return any
local function widened(value)
  local tensor = plain(value)
  local kind = torch.isTensor(tensor) and tensor_classes.type_of(tensor)
  if not (kind and kind.dtype.is_storage_only) then return value end
  return shapes.convert(value, tensor_classes.compute_type(tensor))
end

---Passes a parameter on, and leaves its gradient in the module's own tensor, as `backward` would.
---@type autograd.Op
local parameter = { name = "module parameter", linear = 1 }

function parameter.compute(args)
  return args[1]
end

function parameter.vjp(g, _, _, gradient)
  if native.same_shape(gradient, g) then gradient:copy(g) end
  return g
end

---Identifies the elements that a tensor shows.
---@param tensor torch.Tensor
---@return string
local function view_key(tensor)
  local start = tensor:dim() > 0 and tensor:storageOffset() or 0
  return ("%s+%d:%d"):format(native.memory_of(tensor), start, tensor:nElement())
end

---Looks up a tensor that is not a listed parameter. If it shares the memory of one, as in the
---clones that a MapTable makes, it gets that parameter's value. Otherwise it is a constant.
local UNLISTED = {
  __index = function(given, tensor)
    if not tensor then return nil end
    local by_view = rawget(given, "by_view")
    if not by_view then
      by_view = {}
      for own, value in pairs(given) do
        by_view[view_key(own)] = value
      end
      given.by_view = by_view
    end
    return by_view[view_key(tensor)] or widened(tensor)
  end,
}

---Where the parameters that the caller knows of are in the module's list, which grows when a
---MapTable makes clones.
---@param module nn.Module
---@param weights torch.Tensor[] that list
---@param listed torch.Tensor[]
---@return integer[]
local function places_of(module, weights, listed)
  local place_of, places = {}, {}
  for i = #weights > #listed and #weights or 0, 1, -1 do
    place_of[weights[i]] = i
  end
  for i = 1, #weights > #listed and #listed or #weights do
    places[i] = #weights <= #listed and i
      or place_of[listed[i]]
      or box.refuse("%s has other parameters now: functionalize it again", torch.type(module))
  end
  return places
end

---@param module nn.Module
---@param listed torch.Tensor[] the module's parameters that `params` stand for; kept up to date
---@param params any
---@param input any
---@param cache autograd.GraphCache
---@return any output
local function call_module(module, listed, params, input, cache)
  if not nest.is_branch(params) then
    local message = "%s: expected a list of parameters and then the input, got %s"
    box.refuse(message, torch.type(module), box.describe(params))
  elseif input == nil then
    box.refuse("%s: the input is missing", torch.type(module))
  end
  params = nest.map(widened, params)
  local given, weights, gradients = {}, module:parameters()
  local places = places_of(module, weights or {}, listed)
  local name = floating_type(params) or floating_type(input)
  if name and name ~= module._type then
    module:type(name)
    weights, gradients = module:parameters()
  end
  for i, place in ipairs(places) do
    local own = assert(weights)[place]
    if not torch.isTensor(params[i]) or plain(params[i]):nElement() ~= own:nElement() then
      local message = "%s: parameter %d must be like %s, but is %s"
      box.refuse(message, torch.type(module), i, box.describe(own), box.describe(params[i]))
    end
    listed[i], given[own] = own, box.apply(parameter, { params[i] }, gradients and gradients[place])
  end
  return evaluate(module, input, setmetatable(given, UNLISTED), cache)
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
    local name = floating_type(input)
    if name and name ~= present then criterion:type(name) end
    present = name
    local rule = traits.find(criterion, "__functional_loss", overrides.PASSES)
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
  local params, cache = layer:parameters(), { misses = 0 }
  if params and params[1] then
    local listed = table.move(params, 1, #params, 1, {})
    return callable(layer, function(given, input)
      return call_module(layer, listed, given, input, cache)
    end),
      params
  end
  return callable(layer, function(input)
    return call_module(layer, {}, {}, input, cache)
  end)
end

return nnwrapper
