---Pictures of a graph.Graph, by way of Graphviz's `dot` command.
local graph = require("graph.package")
local render = require("graph.render")
local replace = require("torch.file.replace")
local to_dot = require("graph.dot")
local torch = require("torch")

---@class graph.Graph
local Graph = torch.getmetatable("graph.Graph")

---@param title? string
---@return string
function Graph:todot(title)
  local nodes, edges = {}, {}
  for position, node in ipairs(self.nodes) do
    local name = node.graphNodeName and node:graphNodeName() or "Node" .. node.id
    nodes[position] = { label = name .. "\n" .. node:label() }
    for key, value in pairs(node.graphNodeAttributes and node:graphNodeAttributes() or {}) do
      nodes[position][key] = value
    end
  end
  for i, edge in ipairs(self.edges) do
    edges[i] = { self.nodes[edge.from], self.nodes[edge.to] }
  end
  return to_dot(nodes, edges, title)
end

---Draws a graph in the format that the file's extension names.
---@param g graph.Graph
---@param algorithm? string one of Graphviz's layouts
---@param path string
function graph.graphvizFile(g, algorithm, path)
  local format = path:match("%.(%w+)$") or error("graph: " .. path .. " has no extension", 2)
  replace(path, render.run(g:todot(), format:lower(), algorithm))
end

---@param g graph.Graph
---@param algorithm? string one of Graphviz's layouts
---@return torch.Tensor positions x and y of each node, from 0 to 1
function graph.graphvizLayout(g, algorithm)
  local layout, positions = render.run(g:todot(), "plain", algorithm), {}
  local width, height = layout:match("^graph %S+ (%S+) (%S+)")
  for node, x, y in layout:gmatch("\nnode n(%d+) (%S+) (%S+)") do
    positions[tonumber(node)] = { x / width, y / height }
  end
  return torch.Tensor(positions)
end

---Writes NAME.dot and NAME.svg. Without a name they are temporary files, and it says where.
---@param g graph.Graph
---@param title? string
---@param name? string
---@return string svg the path of the picture
function graph.dot(g, title, name)
  local stem, text = name or os.tmpname(), g:todot(title)
  if not name then os.remove(stem) end
  replace(stem .. ".dot", text)
  replace(stem .. ".svg", render.run(text, "svg"))
  if not name then io.stderr:write("graph.dot: the picture is in ", stem, ".svg\n") end
  return stem .. ".svg"
end
