---graph.Node and graph.Edge. No walk here recurses, so a path may be of any length.
local graph = require("graph.package")
local torch = require("torch")

---@class graph.Edge
---@field from graph.Node
---@field to graph.Node
---@field weight any
---@field new fun(from: graph.Node, to: graph.Node, weight: any): graph.Edge
local Edge = torch.class("graph.Edge")

---@param from graph.Node
---@param to graph.Node
---@param weight any
function Edge:__init(from, to, weight)
  self.from, self.to, self.weight = from, to, weight
end

---@class graph.Node
---@field data any
---@field id integer its position in the graph that it was last added to
---@field children table a list of nodes, which also maps each to its position
---@field new fun(data: any): graph.Node
local Node = torch.class("graph.Node")

---@param data any
function Node:__init(data)
  self.data, self.id, self.children = data, 0, {}
  self.visited, self.marked = false, false -- Torch7 needs them in the files that it reads.
end

---@param child graph.Node|graph.Node[]
function Node:add(child)
  if torch.type(child) == "table" then
    for _, each in ipairs(child) do
      self:add(each)
    end
  elseif not self.children[child] then
    table.insert(self.children, child)
    self.children[child] = #self.children
  end
end

---@return string
function Node:label()
  return tostring(self.data)
end

---Walks depth first, and meets each node that can be reached once.
---@param before? fun(node: graph.Node) called before the node's children
---@param after? fun(node: graph.Node) called after them
function Node:visit(before, after)
  local path, followed = { self }, { [self] = 0 }
  if before then before(self) end
  while path[1] do
    local node = path[#path]
    followed[node] = followed[node] + 1
    local child = node.children[followed[node]]
    if not child then
      path[#path] = nil
      if after then after(node) end
    elseif not followed[child] then
      path[#path + 1], followed[child] = child, 0
      if before then before(child) end
    end
  end
end

---Calls `fn` on each node that can be reached, after its children.
---@param fn fun(node: graph.Node)
function Node:dfs(fn)
  self:visit(nil, fn)
end

---Calls `fn` on each node that can be reached, nearest first.
---@param fn fun(node: graph.Node)
function Node:bfs(fn)
  local queue, queued = { self }, { [self] = true }
  for _, node in ipairs(queue) do
    fn(node)
    for _, child in ipairs(node.children) do
      if not queued[child] then
        queue[#queue + 1], queued[child] = child, true
      end
    end
  end
end

---The graph of all that can be reached from here.
---@return graph.Graph
function Node:graph()
  local reached = graph.Graph()
  self:bfs(function(node)
    for _, child in ipairs(node.children) do
      reached:add(graph.Edge(node, child))
    end
  end)
  return reached
end

---@return boolean
function Node:hasCycle()
  local done, found = {}, false
  self:dfs(function(node)
    for _, child in ipairs(node.children) do
      found = found or not done[child]
    end
    done[node] = true
  end)
  return found
end
