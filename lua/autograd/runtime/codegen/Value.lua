---What programs for torch-autograd ask of its compiler's values. Tables here are never wrapped.
local box = require("autograd.core.box")

local Value = { isValue = box.is, flatten = require("autograd.primitive").stop_gradient }

---@param list table
---@return integer
function Value.len(list)
  return #list
end

return Value
