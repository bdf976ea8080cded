---Layers that take their input size from the first shape or input that they meet. Given nil for
---that size, the constructor leaves an nn.Unsized, which later turns into the layer.
local check = require("nn.check")
local define = require("nn.define")
local torch = require("torch")
local traits = require("nn.traits")

local unsized = {}

---A layer whose input size is not known yet, such as `nn.Linear(nil, 10)`. `outputShape` or the
---first `forward` turns it into that layer.
---Shapes: those of the layer that it becomes
---@class nn.Unsized: nn.Module
local Unsized, Module = define("nn.Unsized", "nn.Module")

---For a constructor: makes the module an nn.Unsized if its class and arguments call for that.
---@param module table
---@param size? integer
---@param outputs? integer
---@param ... any the other arguments
---@return boolean postponed
function unsized.postpone(module, size, outputs, ...)
  local name = torch.type(module)
  if size ~= nil or outputs == nil or not traits.own(module, "__sized_by") then return false end
  Module.__init(module)
  check.number(module, "the output size", outputs)
  module.awaited = { outputs, ... }
  module.awaited.class, module.awaited.count = name, select("#", ...) + 1
  setmetatable(module, Unsized)
  return true
end

---@param module table
---@return boolean
function unsized.is(module)
  return getmetatable(module) == Unsized
end

---@param module nn.Unsized
---@param input nn.Value
---@return integer
function unsized.size_from(module, input)
  local class = torch.getmetatable(module.awaited.class) --[[@as nn.Traits]]
  local tensor = class.__takes_target_size and type(input) == "table" and input[1] or input
  return check.tensor(module, tensor):size(check.dimension(module, tensor, class.__sized_by))
end

---Turns the module into its layer, with tensors of the default type.
---@param module nn.Unsized
---@param size integer
function unsized.build(module, size)
  local awaited = module.awaited
  local layer = torch.getconstructortable(awaited.class)(size, unpack(awaited, 1, awaited.count))
  if awaited.without_bias then layer:noBias() end
  for key, field in pairs(layer) do
    module[key] = field
  end
  module.awaited = nil
  setmetatable(module, getmetatable(layer))
end

---Turns the module into its layer, in the type that it was given.
---@param module nn.Unsized
---@param size integer
function unsized.settle(module, size)
  local wanted = module:type()
  unsized.build(module, size)
  module:type(wanted)
end

---@param input nn.Value
---@return nn.Value
function Unsized:updateOutput(input)
  unsized.settle(self, unsized.size_from(self, input))
  return self:updateOutput(input)
end

---@return nn.Unsized self
function Unsized:noBias()
  self.awaited.without_bias = true
  return self
end

for _, method in ipairs({ "parameters", "share", "updateGradInput" }) do
  Unsized[method] = function(self)
    local advice = "call outputShape or forward on the model first"
    error(("%s does not know its input size yet: %s"):format(tostring(self), advice), 0)
  end
end

---@return string
function Unsized:__tostring__()
  return ("%s(? -> %d)"):format(self.awaited.class, self.awaited[1])
end

return unsized
