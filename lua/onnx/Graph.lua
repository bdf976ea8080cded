local torch = require("torch")
local wire = require("onnx.wire")

---An ONNX graph being built. Its values are known by name.
---@class onnx.Graph
---@field nodes string[]
---@field constants string[]
---@field inputs string[]
---@field outputs string[]
---@field shapes integer[][] each that `sizes` was asked for
---@field other? onnx.Graph the same model's graph at another batch size
local Graph = {}
Graph.__index = Graph

---@param other? onnx.Graph
---@return onnx.Graph
function Graph.new(other)
  local graph =
    { nodes = {}, constants = {}, inputs = {}, outputs = {}, shapes = {}, other = other }
  return setmetatable(graph, Graph)
end

---The sizes of a tensor, with `varying` in place of each that depends on the batch.
---@param tensor torch.Tensor
---@param varying any
---@return any[]
function Graph:sizes(tensor, varying)
  local sizes = tensor:size():totable()
  table.insert(self.shapes, tensor:size():totable())
  local other = self.other and self.other.shapes[#self.shapes] or sizes
  if #other ~= #sizes then error("the number of dimensions depends on the batch size", 0) end
  for d, size in ipairs(other) do
    if sizes[d] ~= size then sizes[d] = varying end
  end
  return sizes
end

---@param value any a name, a tensor or a number (as floats), or a list of whole numbers
---@return string name
function Graph:value(value)
  if type(value) == "string" then return value end
  local name = "constant_" .. #self.constants + 1
  local tensor = type(value) == "table" and torch.LongTensor(value)
    or type(value) == "number" and torch.FloatTensor({ value })
    or value:float()
  local sizes = type(value) == "number" and {} or tensor:size():totable()
  table.insert(self.constants, wire.tensor(name, tensor, sizes))
  return name
end

---Adds a node: `graph:add("Gemm", { x, weight, transB = 1 })`.
---@param op string
---@param arguments table its inputs, as `value` takes them, and its attributes by name
---@param name? string for its output
---@return string name
function Graph:add(op, arguments, name)
  local inputs, attributes = {}, {}
  for i, value in ipairs(arguments) do
    inputs[i] = self:value(value)
  end
  for key, value in pairs(arguments) do
    if type(key) == "string" then attributes[key] = value end
  end
  name = name or op .. "_" .. #self.nodes + 1
  table.insert(self.nodes, wire.node(op, inputs, name, attributes))
  return name
end

---Gives a value the shape of a tensor with as many elements.
---@param x string
---@param model torch.Tensor
---@return string
function Graph:reshape(x, model)
  return self:add("Reshape", { x, self:sizes(model, -1) })
end

---@param x string
---@param axis integer from 0
---@param first integer from 1, or from -1 at the end
---@param length integer
---@return string
function Graph:slice(x, axis, first, length)
  local start = first < 0 and first or first - 1
  local stop = start + length == 0 and 2 ^ 53 or start + length
  return self:add("Slice", { x, { start }, { stop }, { axis } })
end

return Graph
