---How nn.compile lowers a gModule, whose nodes say at every run what their modules are.
local lower_graph = require("nn.compile.graphs")
local rules = require("nn.compile.rules")

rules.register("nn.gModule", function(to, graph, input)
  if to.guards:read(graph, "verbose") then return nil end
  for _, node in ipairs(graph.forwardnodes) do
    if node.data.module then to.guards:read(node.data, "module") end
  end
  return lower_graph(to, graph, input)
end)
