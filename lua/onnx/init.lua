---onnx: reads and writes models in a format that other frameworks share.
require("nn")

local onnx = {}

onnx.export = require("onnx.export")

---Reads an ONNX file as a DAG of ordinary layers.
---@param path string
---@param options? onnx.LoadOptions
---@return nn.DAG model
---@return onnx.Description description of its inputs and outputs
function onnx.load(path, options)
  return require("onnx.import").load(path, options)
end

return onnx
