---nn.DAG, and saveDot for every container.
local drawing = require("nn.graph.drawing")
local torch = require("torch")

require("nn.graph.outlines")
require("nn.graph.DAG")

torch.getmetatable("nn.Container").saveDot = drawing.save
