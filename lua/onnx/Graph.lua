local torch = require("torch")
local wire = require("onnx.wire")

---An ONNX graph being built. Its values are known by name.
---@class onnx.Graph
---@field nodes table[]
---@field constants { name: string, tensor: torch.Tensor, sizes: integer[] }[]
---@field log string[] each node and constant, without the elements of weights
---@field readers table<string, integer?> how many operators read each value
---@field indices table<string, integer?> how many of those need it to hold 64-bit integers
local Graph = {}
Graph.__index = Graph

---@return onnx.Graph
function Graph.new()
  return setmetatable({ nodes = {}, constants = {}, log = {}, readers = {}, indices = {} }, Graph)
end

---@return integer
function Graph:mark()
  return #self.log
end

---What has been added since a mark, as text to compare.
---@param mark integer
---@return string
function Graph:since(mark)
  return table.concat(self.log, "\n", mark + 1)
end

---@param value any a name, a tensor or a number (as floats), or a list of whole numbers
---@return string name
function Graph:value(value)
  if type(value) == "string" then
    self.readers[value] = (self.readers[value] or 0) + 1
    return value
  end
  local name = "constant_" .. #self.constants + 1
  local tensor = type(value) == "table" and torch.LongTensor(value)
    or type(value) == "number" and torch.FloatTensor({ value })
    or value:float()
  local sizes = type(value) == "number" and {} or tensor:size():totable()
  table.insert(self.constants, { name = name, tensor = tensor, sizes = sizes })
  table.insert(self.log, table.concat(torch.isTensor(value) and sizes or tensor:totable(), " "))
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
  self.nodes[#self.nodes + 1], self.log[#self.log + 1] = wire.node(op, inputs, name, attributes)
  return name
end

---Takes slices along an axis. Positions count from 1, or from -1 at the end.
---@param x string
---@param axis integer from 0
---@param first integer
---@param last integer
---@return string
function Graph:slice(x, axis, first, last)
  local start, stop = first < 0 and first or first - 1, last < 0 and last + 1 or last
  return self:add("Slice", { x, { start }, { last == -1 and 2 ^ 53 or stop }, { axis } })
end

---Takes one slice, and drops its axis unless that is the only one.
---@param x string
---@param dims integer of `x`
---@param axis integer from 0
---@param index integer
---@return string
function Graph:select(x, dims, axis, index)
  local slice = self:slice(x, axis, index, index)
  return dims == 1 and slice or self:add("Squeeze", { slice, { axis } })
end

---Floats hold every whole number up to this one.
local MOST_FLOAT_INDICES = 2 ^ 24

---A value as 64-bit integers. If floats cannot hold it, it must be an input of the model.
---@param x string
---@param largest integer
---@return string
function Graph:as_indices(x, largest)
  if largest <= MOST_FLOAT_INDICES then return self:add("Cast", { x, to = wire.INT64 }) end
  if not x:find("^input") then
    error("it has more rows than floats can count, and its indices are computed", 0)
  end
  self.indices[x] = (self.indices[x] or 0) + 1
  return x
end

return Graph
