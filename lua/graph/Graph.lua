---graph.Graph: a set of edges, and of the nodes that they join.
local graph = require("graph.package")
local native = require("graph.native")
local torch = require("torch")

---@class graph.Graph
---@field nodes table a list, which also maps each node to its position
---@field edges table the same, of edges
local Graph = torch.class("graph.Graph")

function Graph:__init()
  self.nodes, self.edges = {}, {}
end

---@param list table
---@param member table
---@return integer position
local function enlist(list, member)
  if not list[member] then
    table.insert(list, member)
    list[member] = #list
  end
  return list[member]
end

---@param edge graph.Edge|graph.Edge[]
function Graph:add(edge)
  if torch.type(edge) == "table" then
    for _, each in ipairs(edge) do
      self:add(each)
    end
    return
  end
  if type(edge) ~= "table" or not (edge.from and edge.to) then
    error("graph.Graph: add takes an edge between two nodes, or a list of such edges", 2)
  end
  enlist(self.edges, edge)
  edge.from.id = enlist(self.nodes, edge.from)
  edge.to.id = enlist(self.nodes, edge.to)
  edge.from:add(edge.to)
end

---A graph of new nodes with the same data.
---@param self graph.Graph
---@param first string the end of each edge that its copy starts from
---@param second string
---@return graph.Graph
---@return table<graph.Node, graph.Node> copies
local function copy(self, first, second)
  local copied, copies = graph.Graph(), {}
  for _, node in ipairs(self.nodes) do
    copies[node] = node.new(node.data)
  end
  for _, edge in ipairs(self.edges) do
    copied:add(edge.new(copies[edge[first]], copies[edge[second]], edge.weight))
  end
  return copied, copies
end

---@return graph.Graph clone whose nodes share their data with these
function Graph:clone()
  return (copy(self, "from", "to"))
end

---@return graph.Graph reversed whose nodes share their data with these
---@return table<graph.Node, graph.Node> copies the new node for each of these
function Graph:reverse()
  return copy(self, "to", "from")
end

---@param self graph.Graph
---@param side string
---@return graph.Node[] nodes those that are at this end of no edge
local function never_at(self, side)
  local found, nodes = {}, {}
  for _, edge in ipairs(self.edges) do
    found[edge[side]] = true
  end
  for _, node in ipairs(self.nodes) do
    if not found[node] then nodes[#nodes + 1] = node end
  end
  return nodes
end

---@return graph.Node[]
function Graph:roots()
  return never_at(self, "to")
end

---@return graph.Node[]
function Graph:leaves()
  return never_at(self, "from")
end

---The order is that of a search from the leaves, which decides the order of a gModule's parameters.
---@param self graph.Graph
---@return graph.Node[]? sorted nil if there is a cycle
local function sort(self)
  local numbered, specs = {}, {}
  for _, list in ipairs({ self:leaves(), self.nodes }) do
    for _, node in ipairs(list) do
      specs[enlist(numbered, node)] = { kind = "pack", sources = {} }
    end
  end
  for _, edge in ipairs(self.edges) do
    table.insert(specs[numbered[edge.to]].sources, numbered[edge.from])
  end
  local order, sorted = native.sort((native.new(specs, #self.edges))), {}
  for step, number in ipairs(order or {}) do
    sorted[step] = numbered[number]
  end
  return order and sorted
end

---@return boolean
function Graph:hasCycle()
  return sort(self) == nil
end

---@return graph.Node[] sorted each node after all that have an edge to it
---@return graph.Graph reversed
---@return graph.Node[] roots of the reversed graph
function Graph:topsort()
  local sorted = sort(self) or error("graph.Graph: a graph with a cycle cannot be sorted", 2)
  local reversed = self:reverse()
  return sorted, reversed, reversed:roots()
end
