---Ready-made networks. Each constructor returns a function and its parameters.
local checker = require("rekindle.options")
local functionalize = require("autograd.nnwrapper").functionalize
local nn = require("nn")
local standardize = require("autograd.rules.reductions").standardize
local torch = require("torch")
local util = require("autograd.util")

local model = {}

-- Stacks of layers. A constructor takes options, and may go on from the `params`, `layers` and
-- `owners` of an earlier stack; `owners[i]` is the place in `params` of layer i's parameters.

local STACK_OPTIONS = checker.names([[
  activations batchNormalization classifier cuda dropoutProb dropoutProbs hiddenFeatures
  inputFeatures inputStride kernelSize padding poolings]])

---@param build fun(options: table, add: fun(module: nn.Module))
---@return fun(options?: table, params?: table, layers?: table, ...: table): function, table, table
local function stack(build)
  return function(options, params, layers, owners)
    options, params, layers, owners = options or {}, params or {}, layers or {}, owners or {}
    checker.expect_spelt("autograd.model", options, STACK_OPTIONS)
    build(options, function(module)
      local layer, own = functionalize(options.cuda and module:cuda() or module)
      table.insert(layers, layer)
      params[#params + 1] = own
      owners[#layers] = own and #params
    end)
    local function forward(given, x)
      for i, layer in ipairs(layers) do
        x = owners[i] and layer(given[owners[i]], x) or layer(x)
      end
      return x
    end
    return forward, params, layers
  end
end

---@param options table
---@param i integer
---@return number
local function dropout_before(options, i)
  return (options.dropoutProbs or {})[i] or options.dropoutProb or 0
end

model.NeuralNetwork = stack(function(options, add)
  local width, widths = options.inputFeatures or 10, options.hiddenFeatures or { 100, 2 }
  add(nn.Reshape(width))
  for i, next_width in ipairs(widths) do
    if dropout_before(options, i) > 0 then add(nn.Dropout(dropout_before(options, i))) end
    add(nn.Linear(width, next_width))
    width = next_width
    if options.classifier and i == #widths then break end
    if options.batchNormalization then add(nn.BatchNormalization(width)) end
    add(nn[options.activations or "ReLU"]())
  end
end)

model.SpatialNetwork = stack(function(options, add)
  local planes, size = options.inputFeatures or 3, options.kernelSize or 5
  local pad = options.padding or math.floor((size - 1) / 2)
  for i, next_planes in ipairs(options.hiddenFeatures or { 16, 32, 64 }) do
    local step, pool = i == 1 and options.inputStride or 1, (options.poolings or {})[i] or 1
    if dropout_before(options, i) > 0 then add(nn.SpatialDropout(dropout_before(options, i))) end
    add(nn.SpatialConvolutionMM(planes, next_planes, size, size, step, step, pad, pad))
    planes = next_planes
    if options.batchNormalization then add(nn.SpatialBatchNormalization(planes)) end
    add(nn[options.activations or "ReLU"]())
    if pool > 1 then add(nn.SpatialMaxPooling(pool, pool)) end
  end
end)

---A spatial stack, and then a dense classifier of whatever width that gives.
---@param planes integer
---@param height integer
---@param width integer
---@param spatial? table options
---@param dense? table options
---@param params? table
---@param layers? table
---@param owners? table
---@return function forward
---@return table params
---@return table layers
function model.AlexNet(planes, height, width, spatial, dense, params, layers, owners)
  spatial, dense = util.shallowCopy(spatial or {}), util.shallowCopy(dense or {})
  params, layers, owners = params or {}, layers or {}, owners or {}
  spatial.inputFeatures, spatial.cuda = planes, spatial.cuda or dense.cuda
  local features = model.SpatialNetwork(spatial, params, layers, owners)
  local sample = torch.randn(1, planes, height, width):typeAs(params[1][1])
  dense.inputFeatures = features(params, sample):nElement()
  dense.cuda, dense.classifier = spatial.cuda, dense.classifier ~= false
  return model.NeuralNetwork(dense, params, layers, owners)
end

-- Recurrent networks. A constructor takes options, adds a table of zeroed parameters to `params`,
-- and returns `f(params, x, state)` with them. `x` is [batch x] steps x features. `f` returns the
-- last hidden value, or with `outputType = "all"` that of every step, and then the new state.

---@class autograd.Cell
---@field gates table<string, integer> for each weight and bias, how many hidden widths it has
---@field step fun(p: table, x: any, state: table, t: integer): table the next state
---@field extras? table<string, torch.Tensor> further parameters
---@field layers? table

local RECURRENT_OPTIONS = checker.names([[
  batchNormalization eta hiddenFeatures inputFeatures lambda LayerNorm maxBatchNormalizationLayers
  outputType S]])
local BIAS_OF = { W = "b", V = "c" }

---@param describe fun(options: table, width: integer): autograd.Cell
---@return fun(options: table?, params: table?): function, table, table?
local function network(describe)
  return function(options, params)
    options, params = options or {}, params or {}
    checker.expect_spelt("autograd.model", options, RECURRENT_OPTIONS)
    local width = options.hiddenFeatures or 100
    local cell = describe(options, width)
    local own = cell.extras or {}
    for weight, count in pairs(cell.gates) do
      own[weight] = torch.zeros((options.inputFeatures or 10) + width, count * width)
      own[BIAS_OF[weight]] = torch.zeros(1, count * width)
    end
    table.insert(params, own)

    local function forward(given, x, before)
      if x:dim() == 2 then x = x:contiguous():view(1, x:size(1), -1) end
      before = before or {}
      local zeros, outputs = x.new(x:size(1), width):zero(), {}
      local state = { h = before.h or zeros, c = before.c, A = before.A }
      for t = 1, x:size(2) do
        state = cell.step(given[1] or given, x:select(2, t), state, t)
        if options.outputType == "all" then outputs[t] = state.h:contiguous():view(-1, 1, width) end
      end
      return outputs[1] and torch.cat(outputs, 2) or state.h, state, cell.layers
    end
    return forward, params, cell.layers
  end
end

---@param x autograd.Value
---@param h autograd.Value
---@param weight autograd.Value
---@return autograd.Value
local function mix(x, h, weight)
  return torch.cat(x, h, 2) * weight
end

model.RecurrentNetwork = network(function()
  local function step(p, x, state)
    return { h = torch.tanh(mix(x, state.h, p.W) + p.b) }
  end
  return { gates = { W = 1 }, step = step }
end)

model.RecurrentGRUNetwork = network(function()
  local function step(p, x, state)
    local reset, update = unpack(torch.sigmoid(mix(x, state.h, p.W) + p.b):chunk(2, 2))
    local candidate = torch.tanh(mix(x, torch.cmul(reset, state.h), p.V) + p.c)
    return { h = torch.addcmul(state.h, update, candidate - state.h) }
  end
  return { gates = { W = 2, V = 1 }, step = step }
end)

---Gives a cell a batch normalisation for each of the first steps, with one scale and shift for all.
---@param cell autograd.Cell|table
---@param name string
---@param width integer
---@param count integer later steps use the last
---@return fun(p: table, x: any, t: integer): autograd.Value
local function normalizer(cell, name, width, count)
  local layers = {}
  for t = 1, count do
    layers[t] = functionalize(nn.BatchNormalization(width))
  end
  cell.layers[name] = layers
  cell.extras[name .. "_1"], cell.extras[name .. "_2"] =
    torch.zeros(width):fill(0.1), torch.zeros(width)
  return function(p, x, t)
    return layers[math.min(t, count)]({ p[name .. "_1"], p[name .. "_2"] }, x)
  end
end

model.RecurrentLSTMNetwork = network(function(options, width)
  local cell = { gates = { W = 4 }, extras = {}, layers = {} }
  local count = options.batchNormalization and (options.maxBatchNormalizationLayers or 10)
  local normalize_gates = count and normalizer(cell, "lstm_bn", 4 * width, count)
  local normalize_cell = count and normalizer(cell, "cell_bn", width, count)
  function cell.step(p, x, state, t)
    local sums = mix(x, state.h, p.W)
    sums = count and normalize_gates(p, sums, t) or sums + p.b
    local admit, keep, reveal = unpack(torch.sigmoid(sums:narrow(2, 1, 3 * width)):chunk(3, 2))
    local c = torch.cmul(admit, torch.tanh(sums:narrow(2, 3 * width + 1, width)))
    if state.c then c = torch.addcmul(c, keep, state.c) end
    if count then c = normalize_cell(p, c, t) end
    return { h = torch.cmul(reveal, torch.tanh(c)), c = c }
  end
  return cell
end)

-- "Using Fast Weights to Attend to the Recent Past", Ba and others, 2016.
model.RecurrentFWNetwork = network(function(options, width)
  local function step(p, x, state)
    local column = state.h:contiguous():view(-1, width, 1)
    local memory = torch.bmm(column, column:transpose(2, 3)) * (options.eta or 0.5)
    if state.A then memory = torch.add(memory, options.lambda or 0.9, state.A) end
    local drive, h = mix(x, state.h, p.W) + p.b, nil
    for _ = 0, options.S or 1 do
      h = h and drive + torch.bmm(memory, h:view(-1, width, 1)):view(-1, width) or drive
      h = torch.cmax(options.LayerNorm ~= false and standardize(h) or h, 0)
    end
    return { h = h, A = memory }
  end
  return { gates = { W = 1 }, step = step }
end)

return model
