---Converters of activations, and of arithmetic on tables.
---@type table<string, onnx.Converter> by the names of classes
local convert = {}

for class, op in pairs({
  Abs = "Abs",
  Exp = "Exp",
  Log = "Log",
  Tanh = "Tanh",
  Sigmoid = "Sigmoid",
  SoftSign = "Softsign",
}) do
  convert[class] = function(call)
    return call.graph:add(op, { call.x })
  end
end

for class, form in pairs({
  Power = { "Pow", "pow" },
  MulConstant = { "Mul", "constant_scalar" },
  AddConstant = { "Add", "constant_scalar" },
}) do
  convert[class] = function(call)
    return call.graph:add(form[1], { call.x, call.module[form[2]] })
  end
end

for class, op in pairs({
  CAddTable = "Add",
  CSubTable = "Sub",
  CMulTable = "Mul",
  CDivTable = "Div",
  CMaxTable = "Max",
  CMinTable = "Min",
}) do
  convert[class] = function(call)
    local result
    for i, x in ipairs(call.x) do
      local input = call.input[i]
      local regrouped = input:nElement() == call.output:nElement()
        and not input:isSameSizeAs(call.output)
      local term = regrouped and call.reshape(x) or x
      result = result and call.graph:add(op, { result, term }) or term
    end
    return result
  end
end

convert["Contiguous ZeroGrad GradientReversal ClipGradient L1Penalty PrintSize Probe"] = function(
  call
)
  return call.x
end

function convert.Copy(call)
  if call.output:type() ~= call.input:type() then error("it converts to integers", 0) end
  return call.x
end

function convert.SiLU(call)
  return call.graph:add("Mul", { call.x, call.graph:add("Sigmoid", { call.x }) })
end

---`x * (1 + e) / 2`, where `e` is the error function of `x / sqrt(2)` or its approximation.
function convert.GELU(call)
  local graph, x = call.graph, call.x
  local e = not call.module.approximate and graph:add("Erf", { graph:add("Mul", { x, 0.5 ^ 0.5 }) })
  if not e then
    local cubic =
      graph:add("Add", { x, graph:add("Mul", { graph:add("Pow", { x, 3 }), 0.044715 }) })
    e = graph:add("Tanh", { graph:add("Mul", { cubic, (2 / math.pi) ^ 0.5 }) })
  end
  return graph:add("Mul", { graph:add("Mul", { x, 0.5 }), graph:add("Add", { e, 1 }) })
end

function convert.Square(call)
  return call.graph:add("Mul", { call.x, call.x })
end

function convert.Sqrt(call)
  return call.graph:add("Sqrt", { call.graph:add("Add", { call.x, call.module.eps or 0 }) })
end

function convert.Threshold(call)
  local graph, module = call.graph, call.module
  if module.threshold == 0 and module.val == 0 then return graph:add("Relu", { call.x }) end
  return graph:add(
    "Where",
    { graph:add("Greater", { call.x, module.threshold }), call.x, module.val }
  )
end

function convert.ReLU6(call)
  return call.graph:add("Clip", { call.x, 0, 6 })
end

function convert.HardTanh(call)
  return call.graph:add("Clip", { call.x, call.module.min_val or -1, call.module.max_val or 1 })
end

function convert.LeakyReLU(call)
  return call.graph:add("LeakyRelu", { call.x, alpha = { real = call.module.negval } })
end

function convert.RReLU(call)
  local slope = (call.module.lower + call.module.upper) / 2
  return call.graph:add("LeakyRelu", { call.x, alpha = { real = slope } })
end

function convert.ELU(call)
  return call.graph:add("Elu", { call.x, alpha = { real = call.module.alpha } })
end

function convert.SoftPlus(call)
  local graph, beta = call.graph, call.module.beta
  return graph:add("Div", { graph:add("Softplus", { graph:add("Mul", { call.x, beta }) }), beta })
end

function convert.LogSigmoid(call)
  local graph = call.graph
  return graph:add("Neg", { graph:add("Softplus", { graph:add("Neg", { call.x }) }) })
end

for classes, op in pairs({
  ["SoftMax SpatialSoftMax"] = "Softmax",
  ["LogSoftMax SpatialLogSoftMax"] = "LogSoftmax",
}) do
  convert[classes] = function(call)
    local dim = call.module.classDim or (2 - call.input:dim() % 2)
    return call.graph:add(op, { call.x, axis = dim < 0 and dim or dim - 1 })
  end
end

convert["Dropout SpatialDropout VolumetricDropout"] = function(call)
  local module = call.module
  if module.stochastic_inference then error("it drops in evaluation too", 0) end
  return module.v2 and call.x or call.graph:add("Mul", { call.x, 1 - module.p })
end

return convert
