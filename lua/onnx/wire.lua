---The messages of onnx.proto that an export needs, with their names and numbers there.
local protobuf = require("rekindle.protobuf")
local sorted_keys = require("torch.support.sorted_keys")

local message = protobuf.message

local IR_VERSION, OPSET = 7, 13
local ATTRIBUTE_TYPES = { f = 1, i = 2, s = 3, ints = 7 }

local wire = { FLOAT = 1, INT64 = 7 }

local Attribute = message("AttributeProto", {
  name = { 1, "string" },
  f = { 2, "float" },
  i = { 3, "int" },
  s = { 4, "string" },
  ints = { 8, "int", repeated = true },
  type = { 20, "int" },
})

local Node = message("NodeProto", {
  input = { 1, "string", repeated = true },
  output = { 2, "string", repeated = true },
  op_type = { 4, "string" },
  attribute = { 5, Attribute, repeated = true },
})

local Tensor = message("TensorProto", {
  dims = { 1, "int", repeated = true },
  data_type = { 2, "int" },
  name = { 8, "string" },
  raw_data = { 9, "bytes" },
})

local Dimension = message("Dimension", { dim_value = { 1, "int" }, dim_param = { 2, "string" } })
local Shape = message("TensorShapeProto", { dim = { 1, Dimension, repeated = true } })
local TensorType = message("TypeProto.Tensor", { elem_type = { 1, "int" }, shape = { 2, Shape } })
local Type = message("TypeProto", { tensor_type = { 1, TensorType } })
local ValueInfo = message("ValueInfoProto", { name = { 1, "string" }, type = { 2, Type } })

local Graph = message("GraphProto", {
  node = { 1, Node, repeated = true },
  name = { 2, "string" },
  initializer = { 5, Tensor, repeated = true },
  input = { 11, ValueInfo, repeated = true },
  output = { 12, ValueInfo, repeated = true },
})

local Model = message("ModelProto", {
  ir_version = { 1, "int" },
  producer_name = { 2, "string" },
  graph = { 7, Graph },
  opset_import = { 8, message("OperatorSetIdProto", { version = { 2, "int" } }), repeated = true },
})

---@param name string
---@param value any a whole number, a list of them, a string, or { real = number }
---@return table
local function attribute(name, value)
  local field = type(value) == "number" and "i"
    or type(value) == "string" and "s"
    or value.real and "f"
    or "ints"
  return {
    name = name,
    type = ATTRIBUTE_TYPES[field],
    [field] = field == "f" and value.real or value,
  }
end

---@param op string
---@param inputs string[]
---@param output string
---@param attributes table<string, any>
---@return table node
---@return string bytes by which nodes are compared
function wire.node(op, inputs, output, attributes)
  local node = { input = inputs, output = { output }, op_type = op, attribute = {} }
  for i, name in ipairs(sorted_keys(attributes)) do
    node.attribute[i] = attribute(name, attributes[name])
  end
  local bytes = protobuf.encode(Node, node)
  return protobuf.decode(Node, bytes), bytes -- A copy, since converters reuse their lists.
end

---An input or output.
---@param name string
---@param sizes (integer|string)[] a string names a size that varies
---@param element integer
---@return table
function wire.value_info(name, sizes, element)
  local dims = {}
  for i, size in ipairs(sizes) do
    dims[i] = { [type(size) == "string" and "dim_param" or "dim_value"] = size }
  end
  return { name = name, type = { tensor_type = { elem_type = element, shape = { dim = dims } } } }
end

---@param graph onnx.Graph
---@param inputs table[]
---@param outputs table[]
---@return table
function wire.model(graph, inputs, outputs)
  local constants = {}
  for i, constant in ipairs(graph.constants) do
    constants[i] = {
      name = constant.name,
      dims = constant.sizes,
      data_type = constant.tensor:type() == "torch.LongTensor" and wire.INT64 or wire.FLOAT,
      raw_data = constant.tensor:contiguous(),
    }
  end
  return {
    ir_version = IR_VERSION,
    producer_name = "Rekindle",
    opset_import = { { version = OPSET } },
    graph = {
      name = "model",
      node = graph.nodes,
      initializer = constants,
      input = inputs,
      output = outputs,
    },
  }
end

---@param path string
---@param model table what `wire.model` gives
function wire.save(path, model)
  protobuf.save(Model, model, path)
end

return wire
