---What the ONNX converters of layers over padded batches share. In a file, a layout is the vector
---of its lengths, so `call.x` is the pair of the data's name and that vector's.
local padded = require("nn.sequences.padded")

local export = {}

---@param x any names
---@param value nn.Value what they stand for
---@return string data
---@return string? lengths nil for a bare tensor
function export.split(x, value)
  if padded.layout(value) then return x[1], x[2] end
  return x
end

---@param data string
---@param lengths? string
---@return any
function export.join(data, lengths)
  return lengths and { data, lengths } or data
end

---Booleans of time x batch, which are false in the padding.
---@param graph onnx.Graph
---@param data string
---@param lengths string
---@return string
function export.mask(graph, data, lengths)
  return graph:add("Less", { graph:unsqueeze(graph:range(graph:sizes(data, 0)), 1), lengths })
end

---The data with a value in any padding.
---@param graph onnx.Graph
---@param data string
---@param dims integer of the data
---@param lengths? string
---@param value? number 0 by default
---@return string
function export.fill(graph, data, dims, lengths, value)
  if not lengths then return data end
  local mask = graph:unsqueeze(export.mask(graph, data, lengths), 2, dims - 2)
  return graph:add("Where", { mask, data, value or 0 })
end

---The pair of names for a result of the node, with zeros in its padding.
---@param call onnx.Call
---@param data string
---@param lengths? string
---@return any
function export.result(call, data, lengths)
  return export.join(
    export.fill(call.graph, data, padded.data(call.output):dim(), lengths),
    lengths
  )
end

---Lets the converter of a layer that treats each frame alone assume a bare tensor.
---@param converter onnx.Converter
---@return onnx.Converter
function export.framewise(converter)
  return function(module, call)
    local x, lengths = export.split(call.x, call.input)
    local bare = { x = x, input = padded.data(call.input), output = padded.data(call.output) }
    return export.result(call, converter(module, setmetatable(bare, { __index = call })), lengths)
  end
end

---The data with time and batch merged into one axis.
---@param graph onnx.Graph
---@param data string
---@param dims integer
---@return string
function export.rows(graph, data, dims)
  return graph:reshape(data, { -1 }, dims > 2 and graph:sizes(data, 2, -1) or nil)
end

return export
