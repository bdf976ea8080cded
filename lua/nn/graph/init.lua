---nn.DAG, and saveDot for every container.
local Drawing = require("nn.lowering.Drawing")
local torch = require("torch")

require("nn.graph.DAG")
require("nn.graph.editing")
require("nn.graph.flattening")
require("nn.graph.glue")

torch.getmetatable("nn.Container").saveDot = Drawing.save
