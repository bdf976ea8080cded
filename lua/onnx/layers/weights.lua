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

---In evaluation it also takes one sample, whose channels then come first.
function convert.BatchNormalization(call)
  local graph, module = call.graph, call.module
  local channels, single = module.running_mean:nElement(), call.input:dim() < module.nDim
  local normalized = graph:add("BatchNormalization", {
    single and graph:add("Unsqueeze", { call.x, { 0 } }) or call.x,
    module.weight or torch.ones(channels),
    module.bias or torch.zeros(channels),
    module.running_mean,
    module.running_var,
    epsilon = { real = module.eps },
  })
  return single and graph:add("Squeeze", { normalized, { 0 } }) or normalized
end

---Channels come second, unless only the first size fits an image.
function convert.PReLU(call)
  local input, weight, sizes = call.input, call.module.weight, { -1 }
  local is_first = input:dim() == 1 or input:dim() == 3 and input:size(2) ~= weight:nElement()
  for d = 2, input:dim() - (is_first and 0 or 1) do
    sizes[d] = 1
  end
  return call.graph:add("PRelu", { call.x, weight:view(unpack(sizes)) })
end

---A parameter pairs up with the whole input by its count. Or else it does so with each sample,
---unless it has as many dimensions as the input and broadcasts.
---@param parameter torch.Tensor
---@param input torch.Tensor
---@return torch.Tensor view that broadcasts to the input
local function spread(parameter, input)
  local count, sizes = parameter:nElement(), input:size()
  local broadcasts = parameter:dim() == #sizes
  for d = 1, broadcasts and #sizes or 0 do
    broadcasts = broadcasts and (parameter:size(d) == 1 or parameter:size(d) == sizes[d])
  end
  if count == 1 then return parameter:view(1) end
  if count == input:nElement() then return parameter:view(sizes) end
  if broadcasts or count ~= input:nElement() / sizes[1] then return parameter end
  sizes[1] = 1
  return parameter:view(sizes)
end

local forms = { ["Add CAdd"] = { "Add", "bias" }, ["Mul CMul"] = { "Mul", "weight" } }
for classes, form in pairs(forms) do
  convert[classes] = function(call)
    return call.graph:add(form[1], { call.x, spread(call.module[form[2]], call.input) })
  end
end

---Floats hold every whole number up to this one.
local MOST_FLOAT_INDICES = 2 ^ 24

---A table with more rows takes its indices as integers, so they must be an input of the model.
function convert.LookupTable(call)
  local graph, module, x = call.graph, call.module, call.x
  local weight = module.weight
  if module.maxNorm then weight = torch.renorm(weight, module.normType or 2, 1, module.maxNorm) end
  if weight:size(1) <= MOST_FLOAT_INDICES then
    x = graph:add("Cast", { x, to = wire.INT64 })
  elseif x:find("^input") then
    graph.indices[x] = (graph.indices[x] or 0) + 1
  else
    error("it has more rows than floats can count, and its indices are computed", 0)
  end
  return graph:add("Gather", { weight, graph:add("Sub", { x, { 1 } }) })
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
