---A lowered model as TensorFlow's GraphDef, in which a node's name is the path of its scopes.
local Graph = require("nn.lowering.Graph")
local protobuf = require("rekindle.protobuf")
local shape_pass = require("nn.shapes.pass")
local torch = require("torch")
local tree = require("torch.support.tree")
local valid_utf8 = require("torch.support.valid_utf8")

local message = protobuf.message

local Dim = message("TensorShapeProto.Dim", { size = { 1, "int" } })
local Shape = message("TensorShapeProto", { dim = { 2, Dim, repeated = true } })
local List = message("AttrValue.ListValue", { shape = { 7, Shape, repeated = true } })
local AttrValue = message("AttrValue", { list = { 1, List }, s = { 2, "string" } })
local AttrEntry = message("NodeDef.AttrEntry", { key = { 1, "string" }, value = { 2, AttrValue } })

local NodeDef = message("NodeDef", {
  name = { 1, "string" },
  op = { 2, "string" },
  input = { 3, "string", repeated = true },
  attr = { 5, AttrEntry, repeated = true },
})

local GraphDef = message("GraphDef", { node = { 1, NodeDef, repeated = true } })

---@param model nn.Module
---@param shape? nn.Shape
---@return nn.Graph
local function lower(model, shape)
  if shape then return shape_pass("tensorboard:graph", model, shape).graph end
  local graph = Graph.new({
    is_static = true,
    lowering = function(call)
      return Graph.lowering_of(assert(call.module), {})
    end,
  })
  graph:run(model, graph:add_value({}))
  return graph
end

---@class rekindle.GraphWriter
---@field graph nn.Graph
---@field nodes table[]
---@field sources table<integer, string?> for each value, as a node's input names it
---@field uses table<string, integer?> of each name
local Writer = {}
Writer.__index = Writer

---A name that no node or scope has yet. "/", ":" and "^" have meanings in a GraphDef.
---@param scope string
---@param name string|number
---@return string
function Writer:new_name(scope, name)
  local stem = scope .. valid_utf8(tostring(name)):gsub("[/:^()%c]", "_")
  local path = stem
  while self.uses[path] do
    self.uses[stem] = self.uses[stem] + 1
    path = ("%s_%d"):format(stem, self.uses[stem])
  end
  self.uses[path] = 1
  return path
end

---The node that gives a value. An input gets one when it is first read.
---@param value integer
---@return string
function Writer:source(value)
  if self.sources[value] then return assert(self.sources[value]) end
  local root, keys = self.graph.values[value], {}
  while root.whole do
    if self.sources[root.whole] then return assert(self.sources[root.whole]) end
    table.insert(keys, 1, tostring(root.key))
    root = self.graph.values[root.whole]
  end
  self:add(self:new_name("", table.concat({ "input", unpack(keys) }, ".")), "Input", {}, value)
  return assert(self.sources[value])
end

---@param name string
---@param op string
---@param input nn.GraphValue
---@param output nn.GraphValue
---@param description? string
function Writer:add(name, op, input, output, description)
  local node, shapes = { name = name, op = op, input = {}, attr = {} }, {}
  for i, value in ipairs(tree.flatten(input)) do
    node.input[i] = self:source(value)
  end
  for i, value in ipairs(tree.flatten(output)) do
    local data = self.graph.values[value].data
    self.sources[value], shapes[i] = i > 1 and name .. ":" .. i - 1 or name, { dim = {} }
    for d = 1, torch.isTensor(data) and data:dim() or 0 do
      shapes[i].dim[d] = { size = data:size(d) }
    end
  end
  if shapes[1] and shapes[1].dim[1] then
    table.insert(node.attr, { key = "_output_shapes", value = { list = { shape = shapes } } })
  end
  if description then table.insert(node.attr, { key = "module", value = { s = description } }) end
  table.insert(self.nodes, node)
end

---@param call nn.lowering.Call
---@param scope string
function Writer:add_call(call, scope)
  local module, place = assert(call.module), Graph.place(call)
  local op = call.layer or module.__typename:gsub("^nn%.", "")
  local name = call.label or place and ("%s[%d]"):format(op, place) or op
  if call.is_node then
    local description = not (call.layer or module.modules) and tostring(module) or nil
    return self:add(self:new_name(scope, name), op, call.input, call.output, description)
  end
  scope = call.parent and self:new_name(scope, name) .. "/" or ""
  for _, inner in ipairs(call.calls) do
    self:add_call(inner, scope)
  end
end

---@param model nn.Module
---@param shape? nn.Shape
---@return string bytes
return function(model, shape)
  local graph = lower(model, shape)
  local writer = setmetatable({ graph = graph, nodes = {}, sources = {}, uses = {} }, Writer)
  writer:add_call(graph.calls[1], "")
  tree.map_with_path(function(path, value)
    local name = writer:new_name("", table.concat({ "output", unpack(path) }, "."))
    writer:add(name, "Output", value, {})
  end, graph.calls[1].output)
  return protobuf.encode(GraphDef, { node = writer.nodes })
end
