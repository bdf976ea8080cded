---Runs a module on boxes, by evaluating its graph. The layers listed here are written in
---differentiable operations. Any other node, or one with a method replaced, is opaque.
local Graph = require("nn.lowering.Graph")
local box = require("autograd.core.box")
local buffers = require("autograd.core.buffers")
local elementwise = require("autograd.rules.elementwise")
local matmul = require("autograd.rules.matmul")
local native = require("autograd.native")
local nest = require("autograd.core.nest")
local nn = require("nn")
local opaque = require("autograd.layers.opaque")
local overrides = require("nn.overrides")
local reductions = require("autograd.rules.reductions")
local shapes = require("autograd.rules.shapes")
local torch = require("torch")
local util = require("autograd.util")
local windows = require("autograd.layers.windows")

local plain, ops = box.plain, elementwise.ops

---Returns nil to leave the call to the module itself, which also words any error. `given` maps
---each tensor of the model to the value that replaces it, or else to itself.
---@alias autograd.LayerRule fun(module: nn.Module, input: any, given: table): any

---@type table<string, autograd.LayerRule> by the name of a class
local rules = {}

---@param module nn.Module
---@param input any
---@param given table<torch.Tensor, autograd.Value>
---@param method function its forward pass, if it is opaque
---@return any output
local function run_opaque(module, input, given, method)
  local params = {}
  for i, own in ipairs(module:parameters() or {}) do
    params[i] = given[own]
  end
  return opaque.module(module, params, input, method)
end

---@param module nn.Module
---@param input any
---@param given table<torch.Tensor, autograd.Value>
---@return any output
local function run_layer(module, input, given)
  local rule = overrides.lookup(rules, module, overrides.PASSES)
  local output = rule and rule(module, input, given)
  if output ~= nil then return output end
  return run_opaque(module, input, given, module.updateOutput)
end

---@param call nn.lowering.Call
---@return nn.Lower?
local function lowering(call)
  local module = assert(call.module)
  local lower = Graph.lowering_of(module, overrides.PASSES)
  return lower and not overrides.lookup(rules, module, overrides.PASSES) and lower or nil
end

---@param model nn.Module
---@param input any
---@param given table<torch.Tensor, autograd.Value>
---@return any output
local function run(model, input, given)
  if model.forward ~= nn.Module.forward then
    return run_opaque(model, input, given, model.forward)
  end
  if not lowering({ module = model }) then return run_layer(model, input, given) end
  local graph = Graph.new({
    lowering = lowering,
    evaluate = function(node, x)
      return (node.layer and opaque.linear or run_layer)(node.module, x, given)
    end,
  })
  return graph:data(graph:run(model, graph:bind(graph:add_value({}), input)))
end

---Gives the named layers, which take one tensor, a rule.
---@param names string
---@param rule autograd.LayerRule
local function layers(names, rule)
  for name in names:gmatch("%w+") do
    rules["nn." .. name] = function(module, x, given)
      return torch.isTensor(x) and rule(module, x, given) or nil
    end
  end
end

-- Layers with parameters

layers("Linear", function(module, x, given)
  local weight, rank = given[module.weight], plain(x):dim()
  if rank < 1 or rank > 2 or plain(x):size(rank) ~= plain(weight):size(2) then return nil end
  local y = rank == 1 and matmul.mv(weight, x) or matmul.mm(x, weight, false, true)
  return module.bias and elementwise.add(y, given[module.bias]) or y
end)

layers("LookupTable", function(module, x, given)
  if (module.paddingValue or 0) ~= 0 or module.maxNorm or module.shouldScaleGradByFreq then
    return
  end
  return util.lookup(given[module.weight], x)
end)

for axes, names in pairs({
  [0] = "TemporalConvolution",
  [2] = "SpatialConvolution SpatialConvolutionMM SpatialDilatedConvolution SpatialFullConvolution",
  [3] = "VolumetricConvolution VolumetricDilatedConvolution VolumetricFullConvolution",
}) do
  layers(names, function(module, x, given)
    return windows.convolve(module, x, given[module.weight], given[module.bias], axes)
  end)
end

for axes, names in pairs({
  [0] = "TemporalMaxPooling",
  [2] = "SpatialMaxPooling SpatialAdaptiveMaxPooling",
  [3] = "VolumetricMaxPooling",
}) do
  layers(names, function(module, x)
    return windows.pool(module, x, axes)
  end)
end

layers("SpatialMaxUnpooling VolumetricMaxUnpooling", function(module, x)
  return opaque.linear(windows.unpooling(module, plain(x)), x)
end)

-- Activations

for name in
  ([[Abs Exp Log Square Tanh Sigmoid LogSigmoid SoftSign TanhShrink Sqrt Power HardShrink
  SoftShrink SoftPlus Threshold HardTanh ReLU6 LeakyReLU ELU SiLU]]):gmatch("%w+")
do
  local row, settings = native.activation(name)
  layers(name, function(module, x)
    local a, b = settings[1], settings[2]
    return ops[row](x, a and (module[a.field] or a.fallback), b and (module[b.field] or b.fallback))
  end)
end

---The coefficient of x^3 in the approximation of GELU by tanh.
local GELU_CUBIC = 0.044715

layers("GELU", function(module, x)
  local root = math.sqrt(2 / math.pi)
  if module.approximate then return ops.gelu_tanh(x, 2 * root, 2 * root * GELU_CUBIC) end
  return ops.gelu(x, math.sqrt(0.5), root / 2)
end)

---@param x autograd.Value
---@param given? integer
---@return integer dim of the classes, or of the planes: by default the first, unless in a batch
local function class_dim(x, given)
  if given then return given < 0 and plain(x):dim() + given + 1 or given end
  return 2 - plain(x):dim() % 2
end

layers("SoftMax SpatialSoftMax", function(module, x)
  return reductions.softMax(x, class_dim(x, module.classDim))
end)

layers("LogSoftMax SpatialLogSoftMax", function(module, x)
  return reductions.logSoftMax(x, class_dim(x, module.classDim))
end)

layers("SoftMin", function(module, x)
  return reductions.softMax(ops.neg(x), class_dim(x, module.classDim))
end)

-- Channels come second, unless only the first size fits an image.
layers("PReLU", function(module, x, given)
  local sizes, planes = plain(x):size(), module.weight:nElement()
  local dim = (#sizes == 1 or #sizes == 3 and sizes[2] ~= planes) and 1 or 2
  if planes > 1 and sizes[dim] ~= planes then return nil end
  sizes:fill(1)[dim] = planes
  return ops.prelu(x, shapes.reshape(given[module.weight], sizes))
end)

layers("GatedLinearUnit", function(module, x)
  local dim = module.dim or plain(x):dim()
  if dim < 1 or plain(x):size(dim) % 2 ~= 0 then return nil end
  local halves = x:chunk(2, dim)
  return ops.cmul(halves[1], ops.sigmoid(halves[2]))
end)

-- These multiply each element by a factor that their forward pass draws.

layers("Dropout SpatialDropout VolumetricDropout", function(module, x)
  return ops.cmul(x, module:updateOutput(buffers.like(plain(x)):fill(1)):clone())
end)

layers("RReLU", function(module, x)
  local input = plain(x):clone()
  module:updateOutput(input)
  return ops.cmul(x, module:updateGradInput(input, buffers.like(input):fill(1)):clone())
end)

-- Plumbing

layers("View Reshape Squeeze Unsqueeze", function(module, x)
  return shapes.reshape(x, module:updateOutput(plain(x):contiguous()):size())
end)

layers("AddConstant", function(module, x)
  return elementwise.add(x, module:updateOutput(buffers.zeros(x)):clone())
end)

-- SelectTable and NarrowTable are not lowered, since they give what they drop a gradient of zero,
-- to which a layer such as L1Penalty adds its own.
for name in
  ([[SpatialAveragePooling VolumetricAveragePooling SpatialAdaptiveAveragePooling
  SpatialUpSamplingNearest SpatialUpSamplingBilinear SpatialZeroPadding SpatialReflectionPadding
  SpatialReplicationPadding Transpose Narrow Select Replicate Contiguous Sum Mean MulConstant
  JoinTable SplitTable CAddTable CSubTable SelectTable NarrowTable]]):gmatch("%w+")
do
  rules["nn." .. name] = opaque.linear
end

rules["nn.CMulTable"] = function(_, input)
  local product = nest.is_branch(input) and input[1] or nil
  for i = 2, product and #input or 0 do
    product = ops.cmul(product, input[i])
  end
  return product
end

-- A plan holds the results of only one call, and has no second derivative.
rules["nn.Compiled"] = function(compiled, input, given)
  return run(compiled.modules[1], input, given)
end

return { run = run, rules = rules }
