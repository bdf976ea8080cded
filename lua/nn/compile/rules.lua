---How each class is lowered. A rule applies to a module whose passes are still the functions that
---its class had when the rule was registered.
local torch = require("torch")

local rules = {}

local PASSES = { "updateOutput", "updateGradInput", "accGradParameters", "backward" }

---A rule gives the module's output, or nothing if the module must run as it is.
---@alias nn.compile.Rule fun(to: nn.compile.Lowering, module: table, input: any): any

---@type table<function, {rule: nn.compile.Rule, passes: table<string, function>}>
local by_forward = {}

---@param class_name string
---@param rule nn.compile.Rule
function rules.register(class_name, rule)
  local class, passes = torch.getmetatable(class_name), {}
  for _, name in ipairs(PASSES) do
    passes[name] = class[name]
  end
  by_forward[class.updateOutput] = { rule = rule, passes = passes }
end

---@param module table
---@return nn.compile.Rule?
function rules.find(module)
  local entry = by_forward[module.updateOutput]
  if not entry then return nil end
  for name, method in pairs(entry.passes) do
    if module[name] ~= method then return nil end
  end
  return entry.rule
end

---@param guards nn.compile.Guards
---@param module table
function rules.watch(guards, module)
  for _, name in ipairs(PASSES) do
    guards:read(module, name)
  end
end

return rules
