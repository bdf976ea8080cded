local torch = require("torch")
local wire = require("onnx.wire")

---An ONNX graph being built. Its values have names. Axes count from 0, or from -1 at the end.
---
---What passes from layer to layer is float, as in the model, and so are indices. An input that is
---only ever read as indices or as a mask is declared as integers; see `is_integer`.
---@class onnx.Graph
---@field nodes table[]
---@field constants onnx.Constant[]
---@field log string[] each node and constant, without the elements of weights
---@field readers table<string, table[]?> the nodes that read each value
---@field weights table<string, string?> the names of constants, by where their elements lie
---@field integers table<string, string?> the integers from which a value of floats was cast
---@field too_large table<string, true?> the indices that floats cannot hold
---@field notes table<any, any> what one rule leaves for a later one
---@field scans integer how many loops it has
---@field inner table<integer, true?> the positions of the nodes that are in a loop
local Graph = {}
Graph.__index = Graph

---@alias onnx.Constant { name: string, tensor: torch.Tensor, sizes: integer[] }

---A value's name, or a constant. A tensor or a number is floats, and a list is 64-bit integers.
---`{ int = 3 }` is one of those without dimensions.
---@alias onnx.Operand any

---@return onnx.Graph
function Graph.new()
  local graph = { nodes = {}, constants = {}, log = {}, readers = {}, weights = {} }
  graph.integers, graph.too_large, graph.notes = {}, {}, {}
  graph.scans, graph.inner = 0, {}
  return setmetatable(graph, Graph)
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

---@param self onnx.Graph
---@param tensor torch.Tensor
---@param sizes integer[]
---@param logged number[]
---@return string name
local function add_constant(self, tensor, sizes, logged)
  local name = "constant_" .. #self.constants + 1
  table.insert(self.constants, { name = name, tensor = tensor, sizes = sizes })
  table.insert(self.log, table.concat(logged, " "))
  return name
end

---Where a tensor's elements lie, as text. It tells that two weights are tied.
---@param tensor torch.Tensor
---@return string
local function place_of(tensor)
  return ("%s+%d %s %s"):format(
    tostring(torch.pointer(tensor:storage())),
    tensor:storageOffset(),
    table.concat(tensor:size():totable(), "x"),
    table.concat(tensor:stride():totable(), ",")
  )
end

---@param value onnx.Operand
---@return string name
function Graph:value(value)
  if type(value) == "string" then return value end
  if type(value) == "number" then
    return add_constant(self, torch.FloatTensor({ value }), {}, { value })
  elseif type(value) == "table" then
    local list = value.int and { value.int } or value
    return add_constant(self, torch.LongTensor(list), value.int and {} or { #list }, list)
  end
  local tensor, sizes = value:float(), value:size():totable()
  local place = place_of(tensor)
  self.weights[place] = self.weights[place] or add_constant(self, tensor, sizes, sizes)
  return self.weights[place]
end

---Adds a node with outputs of these names.
---@param op string
---@param arguments table
---@param outputs string[]
function Graph:add_named(op, arguments, outputs)
  local inputs, attributes = {}, {}
  for i, value in ipairs(arguments) do
    inputs[i] = self:value(value)
  end
  for key, value in pairs(arguments) do
    if type(key) == "string" then attributes[key] = value end
  end
  local node, bytes = wire.node(op, inputs, outputs, attributes)
  self.nodes[#self.nodes + 1], self.log[#self.log + 1] = node, bytes
  for _, name in ipairs(inputs) do
    self.readers[name] = self.readers[name] or {}
    table.insert(self.readers[name], node)
  end
end

---Adds a node: `graph:add("Gemm", { x, weight, transB = 1 })`.
---@param op string
---@param arguments table its operands, and its attributes by name
---@return string output
function Graph:add(op, arguments)
  local name = op .. "_" .. #self.nodes + 1
  self:add_named(op, arguments, { name })
  return name
end

---Adds a node that gives values and their indices.
---@param op string
---@param arguments table
---@return string values
---@return string indices
function Graph:add_with_indices(op, arguments)
  local name = op .. "_" .. #self.nodes + 1
  self:add_named(op, arguments, { name, name .. "_indices" })
  return name, name .. "_indices"
end

---Adds a loop over the first axis of `x`, and gives the state after each step.
---@param x string
---@param state string
---@param advance fun(step: string, state: string): string adds the nodes that give the next state
---@return string
function Graph:scan(x, state, advance)
  local first, body = #self.nodes + 1, {}
  self.scans = self.scans + 1
  local name = "Scan_" .. self.scans
  local inputs = { name .. "_state", name .. "_step" }
  local after = advance(inputs[2], inputs[1])
  local outputs = { self:add("Identity", { after }), self:add("Identity", { after }) }
  for i = first, #self.nodes do
    body[#body + 1] = not self.inner[i] and self.nodes[i] or nil
    self.inner[i] = true
  end
  local arguments = { state, x, num_scan_inputs = 1, body = wire.body(body, inputs, outputs) }
  self:add_named("Scan", arguments, { name .. "_last", name })
  return name
end

-- Layout

---Takes slices along an axis. Indices count from 1, or from -1 at the end.
---@param x string
---@param axis integer
---@param first integer
---@param last integer
---@param step? integer
---@return string
function Graph:slice(x, axis, first, last, step)
  local start, final = first < 0 and first or first - 1, last < 0 and last or last - 1
  local direction = (step or 1) < 0 and -1 or 1
  local is_open = last == -direction
  local stop = is_open and direction * 2 ^ 53 or final + direction
  return self:add("Slice", { x, { start }, { stop }, { axis }, step and { step } })
end

---Takes one slice, and drops its axis unless that is the only one.
---@param x string
---@param dims integer of `x`
---@param axis integer
---@param index integer
---@return string
function Graph:select(x, dims, axis, index)
  local slice = self:slice(x, axis, index, index)
  return dims == 1 and slice or self:add("Squeeze", { slice, { axis } })
end

---Where an index that is known only when the file runs lies along an axis, from 0.
---@param x string
---@param axis integer
---@param index integer|string from 1, or from -1 at the end
---@return string
function Graph:offset(x, axis, index)
  index = self:value(self:vector({ index }))
  local is_positive = self:cast(self:add("Greater", { index, { 0 } }), "INT64")
  return self:add("Mod", { self:add("Sub", { index, is_positive }), self:sizes(x, axis) })
end

---Inserts axes of size 1.
---@param x string
---@param first integer
---@param count? integer 1 by default
---@return string
function Graph:unsqueeze(x, first, count)
  local axes = {}
  for i = 1, count or 1 do
    axes[i] = first + i - 1
  end
  return axes[1] and self:add("Unsqueeze", { x, axes }) or x
end

---@param x string
---@param order integer[] the dimensions of `x`, from 1
---@return string
function Graph:permute(x, order)
  local axes, is_moved = {}, false
  for i, dim in ipairs(order) do
    axes[i], is_moved = dim - 1, is_moved or dim ~= i
  end
  return is_moved and self:add("Transpose", { x, perm = axes }) or x
end

---Adds slices at both ends of an axis.
---@param x string
---@param dims integer of `x`
---@param axis integer from 0
---@param border { [1]: any, [2]: any, mode: string?, value: number? } how many at each end
---@return string
function Graph:pad(x, dims, axis, border)
  local widths = torch.LongTensor(2 * dims):zero():totable()
  widths[axis + 1], widths[dims + axis + 1] = border[1], border[2]
  return self:add("Pad", { x, self:vector(widths), border.value, mode = border.mode })
end

---Like `unfold`, but the axis that runs through each window follows the one that counts them.
---@param x string
---@param axis integer from 0
---@param size integer
---@param step integer
---@return string
function Graph:windows(x, axis, size, step)
  local starts = self:range(self:add("Sub", { self:sizes(x, axis), { size - 1 } }), step)
  local offsets = torch.LongTensor():range(0, size - 1):totable()
  return self:add(
    "Gather",
    { x, self:add("Add", { self:unsqueeze(starts, 1), offsets }), axis = axis }
  )
end

-- Sizes, which are vectors of integers

---@param x string
---@param first integer an axis
---@param last? integer the same by default
---@return string
function Graph:sizes(x, first, last)
  last = last or first
  local shape = self:add("Shape", { x })
  return self:slice(shape, 0, first < 0 and first or first + 1, last < 0 and last or last + 1)
end

---One vector, from numbers and from vectors.
---@param items (integer|string)[]
---@return onnx.Operand
function Graph:vector(items)
  local parts = {}
  for _, item in ipairs(items) do
    if type(item) == "number" and type(parts[#parts]) == "table" then
      table.insert(parts[#parts], item)
    else
      table.insert(parts, type(item) == "number" and { item } or item)
    end
  end
  if not parts[2] then return parts[1] end
  parts.axis = 0
  return self:add("Concat", parts)
end

---The integers from 0 to below a size.
---@param size string
---@param step? integer
---@return string
function Graph:range(size, step)
  return self:add(
    "Range",
    { { int = 0 }, self:add("Squeeze", { size, { 0 } }), { int = step or 1 } }
  )
end

---@param x string
---@param ... onnx.Operand vectors that make up the shape
---@return string
function Graph:reshape(x, ...)
  local parts = { axis = 0, ... }
  return self:add("Reshape", { x, parts[2] and self:add("Concat", parts) or parts[1] })
end

-- Arithmetic

---@param op string such as "ReduceMax"
---@param x string
---@param axes integer[]
---@param keeps? boolean whether those stay, with a size of 1
---@return string
function Graph:reduce(op, x, axes, keeps)
  local arguments = { x, keepdims = keeps and 1 or 0 }
  arguments[op == "ReduceSum" and 2 or "axes"] = axes
  return self:add(op, arguments)
end

---`x` times the transpose of `weight`, plus any bias.
---@param x string
---@param weight torch.Tensor
---@param bias? torch.Tensor
---@return string
function Graph:linear(x, weight, bias)
  local stored = self.weights[place_of(weight)] -- as by an embedding that is tied to it
  local transposed = stored and self:permute(stored, { 2, 1 }) or weight:t()
  return self:affine(self:add("MatMul", { x, transposed }), nil, bias)
end

---@param x string
---@param scale? onnx.Operand
---@param shift? onnx.Operand
---@return string
function Graph:affine(x, scale, shift)
  x = scale and self:add("Mul", { x, scale }) or x
  return shift and self:add("Add", { x, shift }) or x
end

-- Types

---@param x string
---@param element "FLOAT"|"DOUBLE"|"INT32"|"INT64"|"BOOL"
---@return string
function Graph:cast(x, element)
  return self:add("Cast", { x, to = wire[element] })
end

---Floats hold every whole number up to this one.
local MOST_FLOAT_INDICES = 2 ^ 24

---A layer's indices from 1, as ONNX's integers from 0.
---@param x string
---@param largest? integer
---@return string
function Graph:from_indices(x, largest)
  if self.integers[x] then return self.integers[x] end
  if (largest or 0) > MOST_FLOAT_INDICES then self.too_large[x] = true end
  return self:add("Sub", { self:cast(x, "INT64"), { 1 } })
end

---The other way.
---@param integers string
---@return string
function Graph:to_indices(integers)
  local x = self:cast(self:add("Add", { integers, { 1 } }), "FLOAT")
  self.integers[x] = integers
  return x
end

---The operators that only rearrange their first operand, whatever its type.
local MOVES = { Reshape = true, Slice = true, Squeeze = true, Transpose = true, Unsqueeze = true }

---Whether an input can be integers: it is cast, perhaps after being rearranged, and never computed
---with as it is.
---@param name string
---@return table<string, true>? values that are integers if it is
function Graph:is_integer(name)
  local waiting, reached, is_cast = { name }, {}, false
  while waiting[1] do
    local value = table.remove(waiting)
    reached[value] = true
    for _, node in ipairs(self.readers[value] or {}) do
      if MOVES[node.op_type] then
        table.insert(waiting, node.output[1])
      elseif node.op_type == "Cast" then
        is_cast = true
      elseif node.op_type ~= "Shape" then
        return nil
      end
    end
  end
  return is_cast and reached or nil
end

return Graph
