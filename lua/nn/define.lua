local native = require("nn.native")
local one_pass = require("nn.one_pass")
local torch = require("torch")
local traits = require("nn.traits")
local utils = require("nn.utils")

---@param module nn.Module
---@param ... any the input, gradOutput and scale
local function accumulate_only(module, ...)
  module:accGradParameters(...)
end

---Declares a class of nn. With `layer`, it gets the methods and the traits of that layer in C,
---which read the fields that its descriptor names.
---@param name string
---@param parent_name? string
---@param layer? string
---@return any class
---@return any parent
local function define(name, parent_name, layer)
  local class, parent = torch.class(name, parent_name)
  if not layer then return class, parent end

  local methods, buffers = native.methods(layer)
  class.__results = traits.results(unpack(buffers))
  for key, method in pairs(methods) do
    class[key] = method
  end
  class.__backward_parameters = methods.accGradParameters and accumulate_only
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
