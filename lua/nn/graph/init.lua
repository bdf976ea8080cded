---nn.DAG, and saveDot for every container.
local Drawing = require("nn.lowering.Drawing")
local torch = require("torch")

require("nn.graph.DAG")

torch.getmetatable("nn.Container").saveDot = Drawing.save
