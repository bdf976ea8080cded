---Stacks of layers. A constructor takes options, and may go on from the `params`, `layers` and
---`owners` of an earlier stack; `owners[i]` is the place in `params` of layer i's parameters.
local checker = require("rekindle.options")
local functionalize = require("autograd.nnwrapper").functionalize
local nn = require("nn")
local torch = require("torch")
local util = require("autograd.util")

local feedforward = {}

local OPTIONS = checker.names([[
  activations batchNormalization classifier cuda dropoutProb dropoutProbs hiddenFeatures
  inputFeatures inputStride kernelSize padding poolings]])

---@param build fun(options: table, add: fun(module: nn.Module))
---@return fun(options?: table, params?: table, layers?: table, ...: table): function, table, table
local function stack(build)
  return function(options, params, layers, owners)
    options, params, layers, owners = options or {}, params or {}, layers or {}, owners or {}
    checker.expect_spelt("autograd.model", options, OPTIONS)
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

feedforward.dense = stack(function(options, add)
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

feedforward.spatial = stack(function(options, add)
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
function feedforward.both(planes, height, width, spatial, dense, params, layers, owners)
  spatial, dense = util.shallowCopy(spatial or {}), util.shallowCopy(dense or {})
  params, layers, owners = params or {}, layers or {}, owners or {}
  spatial.inputFeatures, spatial.cuda = planes, spatial.cuda or dense.cuda
  local features = feedforward.spatial(spatial, params, layers, owners)
  local sample = torch.randn(1, planes, height, width):typeAs(params[1][1])
  dense.inputFeatures = features(params, sample):nElement()
  dense.cuda, dense.classifier = spatial.cuda, dense.classifier ~= false
  return feedforward.dense(dense, params, layers, owners)
end

return feedforward
