local native = require("nn.native")
local one_pass = require("nn.one_pass")
local torch = require("torch")
local utils = require("nn.utils")

---Declares a class of nn. With `layer`, its methods are those of that layer in C, which read the
---fields that its descriptor names, and its `__layer` is that name.
---@param name string
---@param parent_name? string
---@param layer? string
---@return any class
---@return any parent
local function define(name, parent_name, layer)
  local class, parent = torch.class(name, parent_name)
  if not layer then return class, parent end

  local methods, buffers, is_stateless, makes_views = native.methods(layer)
  class.__layer, class.__stateless, class.__buffers = layer, is_stateless, {}
  class.__makes_views = makes_views
  for _, buffer in ipairs(buffers) do
    class.__buffers[buffer] = true
  end
  for key, method in pairs(methods) do
    class[key] = method
  end
  if methods.backward then one_pass(class, methods.backward) end
  if #buffers > 0 and parent.clearState then
    ---@return nn.Module self
    function class:clearState()
      utils.clear(self, buffers)
      return parent.clearState(self)
    end
  end
  return class, parent
end

return define
