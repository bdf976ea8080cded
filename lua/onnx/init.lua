---onnx: writes a model, as it evaluates, in a format that other frameworks read.
require("nn")

local onnx = {}

onnx.export = require("onnx.export")

return onnx
