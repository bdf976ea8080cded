---nngraph.Node. The nodes that scripts make point at their inputs. The forward graph of a gModule
---has nodes of its own, which point the other way and share the same `data`.
local check = require("nngraph.check")
local describe = require("nn.describe")
local nn = require("nn")
local nngraph = require("nngraph.package")
local torch = require("torch")

local ROOT = debug.getinfo(1, "S").source:match("^(.*)nngraph/Node%.lua$")

---@param frame debuginfo
---@return boolean
local function is_ours(frame)
  if frame.what == "C" then return true end
  local package = frame.source:sub(1, #ROOT) == ROOT and frame.source:match("^%a+", #ROOT + 1)
  return package == "nngraph" or package == "graph" or package == "torch"
end

---Where the script is that is building a graph.
---@return string place as "[file]:line"
---@return string name of its function, or ""
local function origin()
  for level = 2, math.huge do
    local frame = debug.getinfo(level, "Sln")
    if not frame then break end
    if not is_ours(frame) then
      return ("[%s]:%d"):format(frame.short_src, frame.currentline), frame.name or ""
    end
  end
  return "[?]:0", ""
end

---@class nngraph.Data
---@field module? table
---@field mapindex table the data of the inputs, as a list that also maps each to its position
---@field reverseMap table<nngraph.Node, boolean> the nodes that read this one
---@field annotations table<string, any>
---@field nSplitOutputs? integer on the node that holds a table which is split
---@field selectindex? integer on each item of that table
---@field forwardNodeId? integer
---@field input? any[] what it read in the last forward
---@field gradOutput? any[] holds its gradient of the last backward
---@field gradOutputBuffer? any only in Torch7's files

---@class nngraph.Node: graph.Node
---@field data nngraph.Data
local Node, parent = torch.class("nngraph.Node", "graph.Node")

---@param data table
function Node:__init(data)
  parent.__init(self, data)
  data.mapindex, data.reverseMap = data.mapindex or {}, data.reverseMap or {}
  data.annotations = data.annotations or {}
  data.annotations._debugLabel = data.annotations._debugLabel or ("%s_%s"):format(origin())
end

---@param child nngraph.Node
---@param is_input? boolean whether this node reads the child, after those that it reads already
function Node:add(child, is_input)
  parent.add(self, child)
  if not is_input then return end
  local inputs = self.data.mapindex
  table.insert(inputs, child.data)
  inputs[child.data] = inputs[child.data] or #inputs
  child.data.reverseMap = child.data.reverseMap or {}
  child.data.reverseMap[self] = true
end

---A node for each item of the table that this one gives.
---@param count integer
---@return nngraph.Node ...
function Node:split(count)
  if type(count) ~= "number" or count < 1 or count % 1 ~= 0 then
    error("nngraph: split takes a whole number of at least 1, not " .. tostring(count), 2)
  end
  if count == 1 then return nngraph.JustElement()(self) end
  local label = self.data.annotations._debugLabel
  local whole = nngraph.Node({ nSplitOutputs = count })
  whole:annotate({ _debugLabel = ("%s split at %s-mnode"):format(label, (origin())) })
  whole:add(self, true)
  local items = {}
  for i = 1, count do
    items[i] = nngraph.Node({ selectindex = i, annotations = { _debugLabel = label .. "-" .. i } })
    items[i]:add(whole, true)
  end
  return unpack(items)
end

---@param annotations table<string, any> such as `name`, `description` and `graphAttributes`
---@return nngraph.Node self
function Node:annotate(annotations)
  for key, value in pairs(annotations) do
    self.data.annotations[key] = value
  end
  return self
end

---@return string
function Node:graphNodeName()
  local name = self.data.annotations.name
  return name and ("%s (%d)"):format(name, self.id) or "Node" .. self.id
end

---@return table<string, any>
function Node:graphNodeAttributes()
  local annotations = self.data.annotations
  annotations.graphAttributes = annotations.graphAttributes or {}
  local attributes = annotations.graphAttributes
  attributes.tooltip = attributes.tooltip or annotations._debugLabel
  return attributes
end

---@return string
function Node:label()
  local data, lines, inputs = self.data, {}, {}
  ---@param name string
  ---@param value any
  local function show(name, value)
    if value then lines[#lines + 1] = name .. " = " .. tostring(value) end
  end
  for i, input in ipairs(data.mapindex) do
    inputs[i] = "Node" .. (input.forwardNodeId or "")
  end
  show("desc", data.annotations.description)
  show("module", data.module)
  show("nSplitOutputs", data.nSplitOutputs)
  show("selectindex", data.selectindex)
  show("mapindex", inputs[2] and "{" .. table.concat(inputs, ", ") .. "}")
  show("input", data.input and data.input[1] and describe.value(data.input))
  show("gradOutput", data.gradOutput and data.gradOutput[1] and describe.value(data.gradOutput))
  return table.concat(lines, "\n")
end

-- Making nodes: `module(input)`, `-module`, `input - module` and nngraph.nest

local Module, Criterion = torch.getmetatable("nn.Module"), torch.getmetatable("nn.Criterion")

---@param ... nngraph.Node|nngraph.Node[] nothing, for an input of the graph
---@return nngraph.Node
function Module:__call__(...)
  local inputs = ...
  local count = select("#", ...)
  if count > 1 then error("nngraph: several inputs go in one table: module({a, b})", 0) end
  if count == 0 then return nngraph.Node({ module = self }) end
  if torch.type(inputs) ~= "table" then inputs = { inputs or check.node(inputs, "inputs[1]") } end
  check.nodes(inputs, "inputs")
  local node = nngraph.Node({ module = self })
  for _, input in ipairs(inputs) do
    node:add(input, true)
  end
  return node
end

---@param ... nngraph.Node[] the prediction and the target
---@return nngraph.Node
function Criterion:__call__(...)
  return nn.ModuleFromCriterion(self)(...)
end

for _, class in ipairs({ Module, Criterion }) do
  ---@param module table
  ---@return nngraph.Node
  function class.__unm__(module)
    return module()
  end

  ---@param inputs nngraph.Node|nngraph.Node[]
  ---@param module table
  ---@return nngraph.Node
  function class.__sub__(inputs, module)
    return module(inputs)
  end
end

---A node whose value has the nesting of the given tables of nodes.
---@param nodes table
---@param ... nil
---@return nngraph.Node
function nngraph.nest(nodes, ...)
  if select("#", ...) > 0 then error("nngraph: nest takes one table: nest({a, b})", 2) end
  if torch.type(nodes) ~= "table" then return check.node(nodes, "an item of nest") end
  local items = {}
  for i = 1, table.maxn(nodes) do
    items[i] = nngraph.nest(nodes[i])
  end
  return (#items == 1 and nngraph.JustTable() or nn.Identity())(items)
end
