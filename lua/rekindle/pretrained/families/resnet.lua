---ResNet, in the layout of transformers. Its pieces also serve timm's.
local Builder = require("rekindle.pretrained.builder")
local config = require("rekindle.pretrained.config")
local nn = require("nn")
local options = require("rekindle.options")

---@class pretrained.Resnet: pretrained.Family
local resnet = { name = "ResNet", prefix = "resnet", optional = { "^classifier%." }, heads = {} }
resnet.processor = "ConvNext"

resnet.settings = {
  num_channels = config.size(3),
  embedding_size = config.size(64),
  hidden_sizes = config.list_of(config.size()[1], { 256, 512, 1024, 2048 }),
  depths = config.list_of(config.size()[1], { 3, 4, 6, 3 }),
  layer_type = config.one_of("bottleneck", "basic"),
  hidden_act = config.key_of(Builder.ACTIVATIONS, "relu"),
  downsample_in_first_stage = config.flag(false),
  downsample_in_bottleneck = config.flag(false),
}

---The inputs, outputs, kernel size and stride of a convolution, and optionally its groups.
---@alias pretrained.Filter integer[]

---Adds a convolution and its batch normalisation.
---@param net pretrained.Builder
---@param x nn.Module
---@param filter pretrained.Filter
---@param name string
---@param norm_name string
---@return nn.Module
function resnet.convolve(net, x, filter, name, norm_name)
  local inputs, outputs, size, step, groups = unpack(filter)
  local pad = (size - 1) / 2
  local convolution =
    nn.SpatialConvolution(inputs, outputs, size, size, step, step, pad, pad, groups)
  local norm = nn.SpatialBatchNormalization(outputs)
  return net:chain(x, net:named(name, convolution:noBias()), net:named(norm_name, norm))
end

---Adds the mean of each channel, as batch x channels.
---@param net pretrained.Builder
---@param x nn.Module
---@param name string
---@param channels integer
---@return nn.Module
function resnet.pool(net, x, name, channels)
  return net:chain(
    x,
    nn.SpatialAdaptiveAveragePooling(1, 1),
    net:named(name, nn.View(-1, channels))
  )
end

---@param net pretrained.Builder
---@param x nn.Module
---@param filter pretrained.Filter
---@param name string
---@return nn.Module
local function unit(net, x, filter, name)
  return resnet.convolve(net:scope(name), x, filter, "convolution", "normalization")
end

---@param c table
---@param inputs integer
---@param outputs integer
---@param step integer
---@return fun(net: pretrained.Builder, x: nn.Module): nn.Module
local function block(c, inputs, outputs, step)
  local filters = { { inputs, outputs, 3, step }, { outputs, outputs, 3, 1 } }
  if c.layer_type == "bottleneck" then
    local narrow, first = math.floor(outputs / 4), c.downsample_in_bottleneck and step or 1
    filters = {
      { inputs, narrow, 1, first },
      { narrow, narrow, 3, step / first },
      { narrow, outputs, 1, 1 },
    }
  end
  return function(net, x)
    local y = x
    for i, filter in ipairs(filters) do
      -- Whatever hidden_act says, transformers has ReLU within a block.
      y = unit(net, net:chain(y, i > 1 and nn.ReLU(true)), filter, "layer." .. i - 1)
    end
    if inputs ~= outputs or step > 1 then
      x = unit(net, x, { inputs, outputs, 1, step }, "shortcut")
    end
    return net:chain(net:sum(y, x), net:activation(c.hidden_act))
  end
end

---@param net pretrained.Builder
---@param c table
---@return pretrained.Body
function resnet.build(net, c)
  if #c.depths ~= #c.hidden_sizes then
    options.fail("config.json", "depths and hidden_sizes must be equally long")
  end
  local width = c.embedding_size
  local x = unit(net, net:input(), { c.num_channels, width, 7, 2 }, "embedder.embedder")
  x = net:chain(x, net:activation(c.hidden_act), nn.SpatialMaxPooling(3, 3, 2, 2, 1, 1))
  for stage, outputs in ipairs(c.hidden_sizes) do
    for i = 1, c.depths[stage] do
      local step = i == 1 and (stage > 1 or c.downsample_in_first_stage) and 2 or 1
      local name = ("encoder.stages.%d.layers.%d"):format(stage - 1, i - 1)
      x, width = net:block(name, { x }, block(c, width, outputs, step)), outputs
    end
  end
  return { hidden = resnet.pool(net, x, "pooler", width), channels = c.num_channels }
end

---@type pretrained.Head
function resnet.heads.ForImageClassification(net, c, body)
  local width = c.hidden_sizes[#c.hidden_sizes]
  return net:chain(body.hidden, net:linear("classifier.1", width, c.num_labels))
end

return resnet
