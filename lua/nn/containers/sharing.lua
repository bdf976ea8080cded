---One set of weights at several places of a model.
local check = require("nn.check")
local define = require("nn.define")
local describe = require("nn.describe")
local nn = require("nn.package")
local parameters = require("nn.parameters")
local torch = require("torch")

require("nn.containers.decorators")

---`nn.Reuse(module)` is a further place for a module in a DAG, where the module itself stands for
---its first.
---@class nn.Reuse: nn.Decorator
local Reuse = define("nn.Reuse", "nn.Decorator")

Reuse.__is_wrapper, Reuse.__is_reuse = true, true

---@class nn.Module
local Module = nn.Module

---@param module nn.Module
---@return torch.Tensor[] weights
---@return torch.Tensor[] gradients
local function parameters_of(module)
  return nn.Container.parameters({ modules = { module } })
end

---Makes this module use the parameters of another, and add to the same gradients. A bias that only
---one of two layers has stays its own. Running statistics stay apart.
---@param other nn.Module
---@return nn.Module self
function Module:tie(other)
  local weights, gradients = parameters_of(self)
  local others, other_gradients = parameters_of(check.module(self, other))
  local count = math.min(#weights, #others)
  local has_lone_bias = count == 1
    and #weights + #others == 3
    and rawequal(weights[2] or others[2], weights[2] and self.bias or other.bias)
  if count == 0 or #weights ~= #others and not has_lone_bias then
    local message = "cannot tie %d parameters to the %d of %s"
    check.fail(self, message, #weights, #others, torch.type(other))
  end
  for i = 1, count do
    local own, theirs = weights[i], others[i]
    if torch.type(own) ~= torch.type(theirs) or not own:isSameSizeAs(theirs) then
      local message = "cannot tie parameter %d, a %s of %s, to a %s of %s"
      check.fail(
        self,
        message,
        i,
        own:type(),
        describe.value(own),
        theirs:type(),
        describe.value(theirs)
      )
    elseif not (gradients[i] and other_gradients[i]) then
      check.fail(self, "cannot tie parameter %d, which lacks its gradient in one of the two", i)
    end
  end
  for i = 1, count do
    -- A gradient that was dropped has no memory to share.
    if other_gradients[i]:dim() == 0 then other_gradients[i]:resize(others[i]:size()):zero() end
    weights[i]:set(others[i])
    gradients[i]:set(other_gradients[i])
  end
  for _, model in ipairs({ self, other }) do
    for _, module in ipairs(model:listModules()) do
      if not module.modules and module:parameters() then
        module.shared = true
        parameters.follow_flattening(module)
      end
    end
  end
  return self
end
