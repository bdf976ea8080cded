---Looking at graphs.
local failure = require("nngraph.failure")
local graph = require("graph")
local nngraph = require("nngraph.package")
local torch = require("torch")

---While this is on, a gModule that fails writes NAME.dot and NAME.svg, after its `name` field.
---@param enabled boolean
function nngraph.setDebug(enabled)
  failure.is_drawn = enabled and true or false
end

---Names each node that has no name after the local variable that holds it.
---@param level? integer of the function whose variables are read; 1, the default, is the caller
function nngraph.annotateNodes(level)
  for position = 1, math.huge do
    local variable, value = debug.getlocal((level or 1) + 1, position)
    if not variable then return end
    if torch.isTypeOf(value, "nngraph.Node") and variable:sub(1, 1) ~= "(" then
      value:annotate({ name = value.data.annotations.name or variable })
    end
  end
end

---Opens a picture of a gModule in the desktop's viewer.
---@param module nn.gModule
function nngraph.display(module)
  os.execute(("xdg-open '%s'"):format(graph.dot(module.fg, tostring(module))))
end

---The graph without the nodes that only pass values on.
---@param full graph.Graph
---@return graph.Graph
local function simplify(full)
  local simple, reaching = graph.Graph(), {}
  for _, node in ipairs((full:topsort())) do
    local sources, module = reaching[node] or {}, node.data.module
    if module and torch.type(module) ~= "nn.Identity" then
      local shown = graph.Node(node.data.annotations.name or tostring(module))
      for _, source in ipairs(sources) do
        if not source.children[shown] then simple:add(graph.Edge(source, shown)) end
      end
      sources = { shown }
    end
    for _, child in ipairs(node.children) do
      reaching[child] = reaching[child] or {}
      table.move(sources, 1, #sources, #reaching[child] + 1, reaching[child])
    end
  end
  return simple
end

---graph.dot and todot for the modules alone.
nngraph.simple_print = {}

---@param g graph.Graph
---@param title? string
---@return string
function nngraph.simple_print.todot(g, title)
  return simplify(g):todot(title)
end

---@param g graph.Graph
---@param title? string
---@param name? string
---@return string
function nngraph.simple_print.dot(g, title, name)
  return graph.dot(simplify(g), title, name)
end
