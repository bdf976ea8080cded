---Torch7's graph package: directed graphs of any data, and their pictures.
local graph = require("graph.package")

_G.graph = graph

require("graph.Node")
require("graph.Graph")
require("graph.graphviz")

return graph
