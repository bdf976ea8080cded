---Torch7's nngraph package: graphs written as calls, run by the same C graph as nn.DAG.
require("graph")

local nn = require("nn")
local nngraph = require("nngraph.package")

_G.nngraph = nngraph

require("nngraph.Node")
require("nngraph.adapters")
require("nngraph.gModule")
require("nngraph.inspect")

require("nn.passes").track_roots({ nn.ModuleFromCriterion })
require("nn.overrides").seal_package({ nn.gModule, nn.ModuleFromCriterion })
require("nn.overrides").seal_package(nngraph)

return nngraph
