---The `lower` method of a container that gives the output of its first module, and only changes how
---that runs: on which device, from a plan, timed or checked. To whatever runs a graph it is opaque.
---@type nn.Lower
return function(self, graph, input)
  return graph.is_static and self.modules[1] and graph:call(self.modules[1], input) or nil
end
