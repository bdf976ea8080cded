---The messages of onnx.proto that we read or write, with their names and numbers there.
local message = require("rekindle.protobuf").message

local Entry = message("StringStringEntryProto", { key = { 1, "string" }, value = { 2, "string" } })

local Tensor = message("TensorProto", {
  dims = { 1, "int", repeated = true },
  data_type = { 2, "int" },
  float_data = { 4, "float", repeated = true, tensor = true },
  int32_data = { 5, "int", repeated = true, tensor = true },
  int64_data = { 7, "int", repeated = true, tensor = true },
  name = { 8, "string" },
  raw_data = { 9, "bytes" },
  double_data = { 10, "double", repeated = true, tensor = true },
  uint64_data = { 11, "int", repeated = true, tensor = true },
  external_data = { 13, Entry, repeated = true },
  data_location = { 14, "int" },
})

local Attribute = message("AttributeProto", {
  name = { 1, "string" },
  f = { 2, "float" },
  i = { 3, "int" },
  s = { 4, "string" },
  t = { 5, Tensor },
  g = { 6, "bytes" }, -- a GraphProto, decoded when it is needed
  floats = { 7, "float", repeated = true },
  ints = { 8, "int", repeated = true },
  strings = { 9, "string", repeated = true },
  type = { 20, "int" },
  ref_attr_name = { 21, "string" },
})

local Node = message("NodeProto", {
  input = { 1, "string", repeated = true },
  output = { 2, "string", repeated = true },
  name = { 3, "string" },
  op_type = { 4, "string" },
  attribute = { 5, Attribute, repeated = true },
  domain = { 7, "string" },
  overload = { 8, "string" },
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

local OperatorSet =
  message("OperatorSetIdProto", { domain = { 1, "string" }, version = { 2, "int" } })

local Function = message("FunctionProto", {
  name = { 1, "string" },
  input = { 4, "string", repeated = true },
  output = { 5, "string", repeated = true },
  node = { 7, Node, repeated = true },
  domain = { 10, "string" },
  attribute_proto = { 11, Attribute, repeated = true },
  overload = { 13, "string" },
})

local Model = message("ModelProto", {
  ir_version = { 1, "int" },
  producer_name = { 2, "string" },
  graph = { 7, Graph },
  opset_import = { 8, OperatorSet, repeated = true },
  functions = { 25, Function, repeated = true },
})

return { Graph = Graph, Model = Model, Node = Node }
