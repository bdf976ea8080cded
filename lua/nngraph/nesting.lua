---Operations on nested tables of tensors, under the names by which other packages require them.
local utils = require("nn.utils")
local values = require("nn.values")

local nesting = {
  fillNested = utils.recursiveFill,
  resizeNestedAs = utils.recursiveResizeAs,
  copyNested = utils.recursiveCopy,
  addNestedTo = values.add,
}

---@param value nn.Value
---@return nn.Value
function nesting.cloneNested(value)
  return values.copy(nil, value)
end

return nesting
