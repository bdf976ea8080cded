---How the output shape of each node is found. A built-in module's rule is its own forward pass, run
---on meta tensors. The traits of its class say what to do if that reads values or prints.
local check = require("nn.check")
local intercept = require("nn.intercept")
local meta = require("nn.shapes.meta")
local nn = require("nn.package")
local overrides = require("nn.overrides")
local traits = require("nn.traits")

local rules = {}

---Gives the output for an input. All tensors, the module's included, are meta tensors.
---@alias nn.ShapeRule fun(module: table, input: nn.Value): nn.Value

---@type nn.ShapeRule
local function pass_input(_, input)
  return input
end

---The rule that a built-in forward pass stands for.
---@param module table
---@param forward nn.ShapeRule
---@return nn.ShapeRule
local function built_in_rule(module, forward)
  local function trait(name)
    local class = traits.owner(module, name)
    return class and class.updateOutput == forward and class[name]
  end
  if trait("__passes_input") then return pass_input end
  local meta_forward, output_sizes = trait("__meta_forward"), trait("__output_sizes")
  if not (meta_forward or output_sizes) then return forward end
  return function(self, input)
    if meta_forward then return meta_forward(self, input, forward) end
    -- The forward pass checks its input before it fails to read a value.
    local ok, message = pcall(forward, self, input)
    if not ok and not tostring(message):find(meta.NO_VALUES, 1, true) then error(message, 0) end
    return meta.of_shape(assert(output_sizes)(self, input))
  end
end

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
  local forward, class = intercept.unwrap(module.updateOutput), getmetatable(module)
  while inherited and class and not is_built_in(forward) do
    forward, class = class.updateOutput, getmetatable(class)
  end
  if not is_built_in(forward) then return module.shapeFromForward and forward or missing end
  return built_in_rule(module, forward)
end

return rules
