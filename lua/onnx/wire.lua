---The messages of onnx.proto that an export needs, as protocol-buffer bytes. Each number below is
---that of a field there.
local ffi = require("ffi")
local torch = require("torch")

local wire = {}

local IR_VERSION, OPSET = 7, 13
local FLOAT, INT64 = 1, 7

wire.INT64, wire.FLOAT = INT64, FLOAT

---@param value number
---@return string
local function varint(value)
  local bytes, rest = {}, ffi.cast("uint64_t", ffi.cast("int64_t", value)) --[[@as integer]]
  while rest >= 128 do
    bytes[#bytes + 1], rest = tonumber(rest % 128) + 128, rest / 128
  end
  bytes[#bytes + 1] = tonumber(rest)
  return string.char(unpack(bytes))
end

---@param number integer
---@param value any a whole number, a string (which may hold a message), or a list of either
---@return string
local function field(number, value)
  if type(value) == "number" then return varint(number * 8) .. varint(value) end
  if type(value) == "string" then return varint(number * 8 + 2) .. varint(#value) .. value end
  local repeated = {}
  for i, item in ipairs(value) do
    repeated[i] = field(number, item)
  end
  return table.concat(repeated)
end

---@param tensor torch.Tensor
---@return string
local function raw_bytes(tensor)
  local dense = tensor:contiguous()
  return ffi.string(dense:data(), dense:nElement() * dense:elementSize())
end

---@param name string
---@param value any a whole number, a list of them, a string, or { real = number }
---@return string
local function attribute(name, value)
  local head = field(1, name)
  if type(value) == "number" then return head .. field(3, value) .. field(20, 2) end
  if type(value) == "string" then return head .. field(4, value) .. field(20, 3) end
  if not value.real then return head .. field(8, value) .. field(20, 7) end
  return head .. varint(2 * 8 + 5) .. raw_bytes(torch.FloatTensor({ value.real })) .. field(20, 1)
end

---@param op string
---@param inputs string[]
---@param output string
---@param attributes table<string, any>
---@return string
function wire.node(op, inputs, output, attributes)
  local encoded = {}
  for name, value in pairs(attributes) do
    encoded[#encoded + 1] = attribute(name, value)
  end
  table.sort(encoded)
  return field(1, inputs) .. field(2, output) .. field(4, op) .. field(5, encoded)
end

---@param name string
---@param tensor torch.Tensor Float or Long
---@param sizes integer[]
---@return string
local function initializer(name, tensor, sizes)
  local element = tensor:type() == "torch.LongTensor" and INT64 or FLOAT
  return field(1, sizes) .. field(2, element) .. field(8, name) .. field(9, raw_bytes(tensor))
end

---An input or output.
---@param name string
---@param sizes (integer|string)[] a string names a size that varies
---@param element integer
---@return string
function wire.value_info(name, sizes, element)
  local dims = {}
  for i, size in ipairs(sizes) do
    dims[i] = field(type(size) == "string" and 2 or 1, size)
  end
  return field(1, name) .. field(2, field(1, field(1, element) .. field(2, field(1, dims))))
end

---@param graph onnx.Graph
---@param inputs string[]
---@param outputs string[]
---@return string
function wire.model(graph, inputs, outputs)
  local constants = {}
  for i, constant in ipairs(graph.constants) do
    constants[i] = initializer(constant.name, constant.tensor, constant.sizes)
  end
  local body = table.concat({
    field(1, graph.nodes),
    field(2, "model"),
    field(5, constants),
    field(11, inputs),
    field(12, outputs),
  })
  return field(1, IR_VERSION) .. field(2, "Rekindle") .. field(7, body) .. field(8, field(2, OPSET))
end

return wire
