local native = require("nn.native")

---A layer in Lua does not say whether its backward reads its output, so that must last: this keeps
---it from layers that work in place.
---@param module table
---@param output any
---@return any output
return function(module, output)
  if not (module.__layer or module.modules) then native.keep(output) end
  return output
end
