---@type table<string, onnx.Converter> by the name of a class, or of a layer that a container adds
local converters = {}
for _, subject in ipairs({ "pointwise", "weights", "images", "shapes" }) do
  for names, converter in pairs(require("onnx.layers." .. subject)) do
    for name in names:gmatch("%w+") do
      converters["nn." .. name] = converter
    end
  end
end
for layer, converter in pairs(require("onnx.layers.containers")) do
  converters[layer] = converter
end
return converters
