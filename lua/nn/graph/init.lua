---nn.DAG, and saveDot for every container.
local torch = require("torch")

require("nn.graph.DAG")
require("nn.graph.editing")
require("nn.graph.flattening")
require("nn.graph.glue")

---@class nn.Container
local Container = torch.getmetatable("nn.Container")

---Draws the model, as DOT, SVG, PNG, PDF or HTML by the file's extension.
---@param path string
---@param options? nn.DrawingOptions|nn.Shape
---@return nn.Container self
function Container:saveDot(path, options)
  return require("nn.drawing").save(self, path, options)
end
