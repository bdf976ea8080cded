---Shapes before data. It loads on first use, so that other programs never meet meta tensors.
local nn = require("nn.package")

---The sizes of the output for an input of these sizes, such as `{64, 3, 32, 32}`, nested like the
---values. No data is allocated and nothing is computed. A module written in Lua overrides this
---method to declare its rule.
---@param shape nn.Shape
---@return nn.Shape
function nn.Module:outputShape(shape)
  local pass = require("nn.shapes.pass")("outputShape", self, shape, { inherited = true })
  return require("nn.shapes.meta").shape_of(pass.output)
end

---Prints a table of a model's layers, with their shapes, parameters, operations and memory.
---@param model nn.Module
---@param shape nn.Shape of the input
---@return nn.Costs totals
function nn.summary(model, shape)
  return require("nn.shapes.summary")(model, shape)
end
