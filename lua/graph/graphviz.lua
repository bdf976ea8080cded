---Pictures of a graph.Graph, by way of Graphviz's `dot` command.
local graph = require("graph.package")
local replace = require("torch.file.replace")
local torch = require("torch")

local KEYWORDS = { node = 1, edge = 1, graph = 1, digraph = 1, subgraph = 1, strict = 1 }
local ESCAPES = { ['"'] = '\\"', ["\\"] = "\\\\", ["\n"] = "\\n", ["&"] = "&amp;" }

---Any text as one word of DOT.
---@param text string
---@return string
function graph._dotEscape(text)
  if text:find("^%a+$") and not KEYWORDS[text:lower()] then return text end
  return '"' .. text:gsub('["\\\n&]', ESCAPES):gsub("[%z%c]", " ") .. '"'
end

---@param node table
---@return string
local function attributes_of(node)
  local name = node.graphNodeName and node:graphNodeName() or "Node" .. node.id
  local attributes, words = { label = name .. "\n" .. node:label() }, {}
  for key, value in pairs(node.graphNodeAttributes and node:graphNodeAttributes() or {}) do
    attributes[key] = value
  end
  for key, value in pairs(attributes) do
    words[#words + 1] = graph._dotEscape(tostring(key)) .. "=" .. graph._dotEscape(tostring(value))
  end
  table.sort(words)
  return table.concat(words, ", ")
end

---@class graph.Graph
local Graph = torch.getmetatable("graph.Graph")

---@param title? string
---@return string dot
function Graph:todot(title)
  local lines = {
    "digraph G {",
    ("graph [fontname=Helvetica, labelloc=t, label=%s];"):format(graph._dotEscape(title or "")),
    "node [fontname=Helvetica, fontsize=11, shape=box, style=rounded];",
  }
  for position, node in ipairs(self.nodes) do
    lines[#lines + 1] = ("n%d [%s];"):format(position, attributes_of(node))
  end
  for _, edge in ipairs(self.edges) do
    lines[#lines + 1] = ("n%d -> n%d;"):format(self.nodes[edge.from], self.nodes[edge.to])
  end
  return table.concat(lines, "\n  ") .. "\n}\n"
end

---@param path string
---@param text string
local function write_file(path, text)
  replace(path, function(file)
    file:writeString(text)
  end)
end

---@param dot string
---@param algorithm? string
---@param format string
---@return string picture
local function render(dot, algorithm, format)
  algorithm = algorithm or "dot"
  for _, word in ipairs({ algorithm, format }) do
    if not word:find("^%w+$") then error(("graph: Graphviz has no %q"):format(word), 0) end
  end
  local source = os.tmpname()
  write_file(source, dot)
  local pipe = assert(io.popen(("dot -K%s -T%s '%s'"):format(algorithm, format, source)))
  local picture = pipe:read("*a")
  pipe:close()
  os.remove(source)
  if picture == "" then error("graph: the command dot failed; is Graphviz installed?", 0) end
  return picture
end

---Draws a graph in the format that the file's extension names.
---@param g graph.Graph
---@param algorithm? string one of Graphviz's layouts
---@param path string
function graph.graphvizFile(g, algorithm, path)
  local format = path:match("%.(%w+)$") or error("graph: " .. path .. " has no extension", 2)
  write_file(path, render(g:todot(), algorithm, format:lower()))
end

---@param g graph.Graph
---@param algorithm? string one of Graphviz's layouts
---@return torch.Tensor positions x and y of each node, from 0 to 1
function graph.graphvizLayout(g, algorithm)
  local layout, positions = render(g:todot(), algorithm, "plain"), {}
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
  local stem, dot = name or os.tmpname(), g:todot(title)
  if not name then os.remove(stem) end
  write_file(stem .. ".dot", dot)
  write_file(stem .. ".svg", render(dot, "dot", "svg"))
  if not name then io.stderr:write("graph.dot: the picture is in ", stem, ".svg\n") end
  return stem .. ".svg"
end
