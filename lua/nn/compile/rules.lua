---How each class is lowered. A rule applies to a module whose passes are still the functions that
---its class had when the rule was registered.
local overrides = require("nn.overrides")

local rules = {}

---A rule gives the module's output, or nothing if the module must run as it is.
---@alias nn.compile.Rule fun(to: nn.compile.Lowering, module: table, input: any): any

---@type table<string, nn.compile.Rule>
local by_class = {}

---@param class_name string
---@param rule nn.compile.Rule
function rules.register(class_name, rule)
  by_class[class_name] = rule
end

---@param module table
---@return nn.compile.Rule?
function rules.find(module)
  return overrides.lookup(by_class, module, overrides.PASSES)
end

---@param guards nn.lowering.Guards
---@param module table
function rules.watch(guards, module)
  for _, name in ipairs(overrides.PASSES) do
    guards:read(module, name)
  end
end

return rules
