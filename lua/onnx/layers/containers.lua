---Converters of the layers that containers add as they lower.
local check = require("nn.check")
local shapes = require("onnx.layers.shapes")

---@type table<string, onnx.Converter> by the name of a C layer
local convert = { JoinTable = shapes.JoinTable }

function convert.Bottle(call)
  return call.reshape(call.x)
end

function convert.Unbottle(call)
  return call.reshape(call.x[1])
end

function convert.Slices(call)
  local module = call.module
  local axis = check.dimension(module, call.input, module.dimension, module.nInputDims) - 1
  local part = call.graph:slice(call.x, axis, module.index, module.index + module.length - 1)
  return call.output:dim() < call.input:dim() and call.graph:add("Squeeze", { part, { axis } })
    or part
end

---Each input is centred among zeros, to the size of the largest.
function convert.DepthJoin(call)
  local dim, dims =
    check.dimension(call.module, call.output, call.module.dimension), call.output:dim()
  local parts = { axis = dim - 1 }
  for i, input in ipairs(call.input) do
    local pads, smaller = {}, false
    for d = 1, dims do
      local lack = d == dim and 0 or call.output:size(d) - input:size(d)
      pads[d], pads[dims + d] = math.floor(lack / 2), math.ceil(lack / 2)
      smaller = smaller or lack > 0
    end
    parts[i] = smaller and call.graph:add("Pad", { call.x[i], pads }) or call.x[i]
  end
  return call.graph:add("Concat", parts)
end

return convert
