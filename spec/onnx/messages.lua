-- Writes small ONNX files without Python, whether they are valid or not.
local protobuf = require("rekindle.protobuf")
local schemas = require("onnx.schemas")

local messages = {}

local FIELDS = { i = 2, s = 3, g = 5, ints = 7 }

-- Inputs are names between spaces. An attribute is a number, a string, a list, or `{ g = graph }`.
function messages.node(op, inputs, output, attributes)
  local node = { op_type = op, input = {}, output = { output }, attribute = {} }
  for name in inputs:gmatch("%S+") do
    table.insert(node.input, name)
  end
  for name, value in pairs(attributes or {}) do
    local field = type(value) == "number" and "i"
      or type(value) == "string" and "s"
      or value.g and "g"
      or "ints"
    value = field == "g" and protobuf.encode(schemas.Graph, value.g) or value
    table.insert(node.attribute, { name = name, type = FIELDS[field], [field] = value })
  end
  return node
end

function messages.integers(name, list, dims)
  return { name = name, data_type = 7, dims = dims or { #list }, int64_data = list }
end

function messages.floats(name, dims)
  local list, count = {}, 1
  for _, size in ipairs(dims) do
    count = count * size
  end
  for i = 1, count do
    list[i] = i / 8
  end
  return { name = name, data_type = 1, dims = dims, float_data = list }
end

-- The bytes of a model from "x", of floats, to "y".
function messages.model(nodes, initializers, shape, fields)
  local dims = {}
  for i, size in ipairs(shape or { "N", 2 }) do
    dims[i] = { [type(size) == "string" and "dim_param" or "dim_value"] = size }
  end
  local input = { name = "x", type = { tensor_type = { elem_type = 1, shape = { dim = dims } } } }
  local model = { ir_version = 8, opset_import = { { version = 17 } } }
  model.graph =
    { node = nodes, initializer = initializers, input = { input }, output = { { name = "y" } } }
  for key, value in pairs(fields or {}) do
    model[key] = value
  end
  return protobuf.encode(schemas.Model, model)
end

return messages
