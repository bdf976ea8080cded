---Converters of layers with weights, other than convolutions, and of products.
local torch = require("torch")
local wire = require("onnx.wire")

---@type table<string, onnx.Converter> by the names of classes
local convert = {}

function convert.Linear(call)
  local graph, module = call.graph, call.module
  if call.input:dim() == 2 then
    return graph:add("Gemm", { call.x, module.weight, module.bias, transB = 1 })
  end
  local product = graph:add("MatMul", { call.x, module.weight:t() })
  return module.bias and graph:add("Add", { product, module.bias }) or product
end

function convert.BatchNormalization(call)
  local module = call.module
  local channels = module.running_mean:nElement()
  return call.graph:add("BatchNormalization", {
    call.x,
    module.weight or torch.ones(channels),
    module.bias or torch.zeros(channels),
    module.running_mean,
    module.running_var,
    epsilon = { real = module.eps },
  })
end

function convert.PReLU(call)
  local sizes = { -1 }
  for d = 2, call.input:dim() - 1 do
    sizes[d] = 1
  end
  return call.graph:add("PRelu", { call.x, call.module.weight:view(unpack(sizes)) })
end

---These layers pair a parameter with each sample by its count, or else broadcast it.
local forms = { ["Add CAdd"] = { "Add", "bias" }, ["Mul CMul"] = { "Mul", "weight" } }
for classes, form in pairs(forms) do
  convert[classes] = function(call)
    local parameter, input = call.module[form[2]], call.input
    local fills_sample = input:dim() > 1 and parameter:nElement() == input[1]:nElement()
    return call.graph:add(
      form[1],
      { call.x, fills_sample and parameter:viewAs(input[1]) or parameter }
    )
  end
end

function convert.LookupTable(call)
  local graph, module = call.graph, call.module
  local weight = module.weight
  if module.maxNorm then weight = torch.renorm(weight, module.normType or 2, 1, module.maxNorm) end
  local rows = graph:add("Cast", { graph:add("Sub", { call.x, 1 }), to = wire.INT64 })
  return graph:add("Gather", { weight, rows })
end

function convert.MM(call)
  local factors, order = {}, call.output:dim() == 2 and { 1, 0 } or { 0, 2, 1 }
  for i, flag in ipairs({ "transA", "transB" }) do
    local x = call.x[i]
    factors[i] = call.module[flag] and call.graph:add("Transpose", { x, perm = order }) or x
  end
  return call.graph:add("MatMul", factors)
end

function convert.Normalize(call)
  local graph, p, eps = call.graph, call.module.p, call.module.eps
  local norm = graph:add("Abs", { call.x })
  if p == math.huge then
    norm = graph:add("ReduceMax", { norm, axes = { -1 } })
  else
    norm = graph:add("ReduceSum", { graph:add("Pow", { norm, p }), { -1 } })
  end
  if call.module.epsOnlyAtZero then
    norm = graph:add("Where", { graph:add("Equal", { norm, 0 }), eps, norm })
  else
    norm = graph:add("Add", { norm, eps })
  end
  if p ~= math.huge then norm = graph:add("Pow", { norm, 1 / p }) end
  return graph:add("Div", { call.x, norm })
end

return convert
