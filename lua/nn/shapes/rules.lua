---How the output shape of each node is found. A built-in module's rule is its own forward pass, run
---on meta tensors. The exceptions here are those that read values or print.
local check = require("nn.check")
local meta = require("nn.shapes.meta")
local nn = require("nn.package")
local overrides = require("nn.overrides")
local torch = require("torch")

local rules = {}

---Gives the output for an input. All tensors, the module's included, are meta tensors.
---@alias nn.ShapeRule fun(module: table, input: nn.Value): nn.Value

---@type table<string, fun(module: table, input: nn.Value, forward: nn.ShapeRule): nn.Value>
local exceptions = {}

for _, name in ipairs({ "nn.PrintSize", "nn.Probe", "nn.L1Penalty" }) do
  exceptions[name] = function(_, input)
    return input
  end
end

exceptions["nn.LookupTable"] = function(module, input, forward)
  module.maxNorm = nil
  return forward(module, input)
end

exceptions["nn.RReLU"] = function(module, input, forward)
  module.train = false
  return forward(module, input)
end

exceptions["nn.MaskedSelect"] = function(module)
  check.fail(module, "the size of the output depends on the values of the mask")
end

---For a forward pass that checks its input and then reads values: runs it that far.
---@param sizes fun(module: table, input: nn.Value): integer[]
---@return function
local function after_checks(sizes)
  return function(module, input, forward)
    local ok, message = pcall(forward, module, input)
    if not ok and not tostring(message):find(meta.NO_VALUES, 1, true) then error(message, 0) end
    return meta.of_shape(sizes(module, input))
  end
end

exceptions["nn.ModuleFromCriterion"] = after_checks(function()
  return { 1 }
end)

-- Its output is a number, which has no sizes.
exceptions["nn.CriterionTable"] = after_checks(function()
  return {}
end)

exceptions["nn.Kmeans"] = after_checks(function(_, input)
  return { input:size(1) }
end)

exceptions["nn.SparseLinear"] = after_checks(function(module, input)
  local outputs = module.weight:size(1)
  if not torch.isTensor(input) then return { #input, outputs } end
  return input:dim() == 3 and { input:size(1), outputs } or { outputs }
end)

exceptions["nn.IndexLinear"] = after_checks(function(module, input)
  local keys, sizes = input[1], input[3]
  if sizes then return { sizes:nElement(), module.outputSize } end
  return torch.isTensor(keys) and { module.outputSize } or { #keys, module.outputSize }
end)

---@param method any
---@return boolean
local function is_built_in(method)
  return overrides.is_built_in(method) and method ~= nn.Module.updateOutput
end

---The rule of a module that defines its own outputShape.
---@type nn.ShapeRule
function rules.declared(module, input)
  local ok, result = pcall(meta.of_shape, module:outputShape(meta.shape_of(input)) or false)
  return ok and result or check.fail(module, "its outputShape gave no shape: %s", result)
end

---@type nn.ShapeRule
local function missing(module)
  check.fail(
    module,
    "this module has no shape rule: define outputShape(shape) for it, or set shapeFromForward if "
      .. "its updateOutput reads no values"
  )
end

---@param module table
---@param inherited? boolean whether to look past the module's own rule and forward pass, as for an
---outputShape that calls its parent's
---@return nn.ShapeRule
function rules.of(module, inherited)
  -- nn.Convert has a string of that name.
  local declares = type(module.outputShape) == "function"
    and module.outputShape ~= nn.Module.outputShape
  if declares and not inherited then return rules.declared end
  inherited = inherited and declares
  local forward, class = module.updateOutput, getmetatable(module)
  while inherited and class and not is_built_in(forward) do
    forward, class = class.updateOutput, getmetatable(class)
  end
  if not is_built_in(forward) then return module.shapeFromForward and forward or missing end
  for name, exception in pairs(exceptions) do
    if forward == (torch.getmetatable(name) or {}).updateOutput then
      return function(self, input)
        return exception(self, input, forward)
      end
    end
  end
  return forward
end

return rules
