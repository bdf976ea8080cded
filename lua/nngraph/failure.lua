---Drawing a gModule that fails, with the node at fault in red. nngraph.setDebug turns this on.
local graph = require("graph")

local failure = { is_drawn = false }

---@param module nn.gModule
---@param node? nngraph.Node
local function draw(module, node)
  local inputs, outputs = module.nInputs or #module.innode.children, #module.outnode.children
  local stem = module.name or ("nngraph_%din_%dout"):format(inputs, outputs)
  local annotations = node and node.data.annotations or {}
  local attributes = annotations.graphAttributes
  annotations.graphAttributes = { style = "rounded,filled", fillcolor = "red" }
  local drawn, result = pcall(graph.dot, module.fg, stem, stem)
  annotations.graphAttributes = attributes
  io.stderr:write(drawn and "nngraph: the failure is drawn in " or "", result, "\n")
end

---Calls a pass of a plan, and draws the module before it passes on an error.
---@param pass function
---@param plan nn.graph.Plan
---@param module nn.gModule
---@param ... any
---@return any
function failure.guard(pass, plan, module, ...)
  local ok, result = pcall(pass, plan, module, ...)
  if ok then return result end
  draw(module, module.forwardnodes[plan.failed])
  error(result, 0)
end

return failure
