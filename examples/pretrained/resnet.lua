---timm's ResNet-18 and ResNet-34 as a DAG, with the names that their tensors have there.
local cjson = require("cjson")
local data = require("rekindle.data")
local hub = require("rekindle.pretrained.hub")
local nn = require("nn")
local paths = require("paths")
local safetensors = require("safetensors")
local torch = require("torch")

local resnet = {}

local BLOCKS = { resnet18 = { 2, 2, 2, 2 }, resnet34 = { 3, 4, 6, 3 } }

---@param inputs integer
---@param outputs integer
---@param size integer
---@param step integer
---@param name string
---@param norm_name string
---@return nn.Module convolution
---@return nn.Module normalization
local function normalized_convolution(inputs, outputs, size, step, name, norm_name)
  local pad = (size - 1) / 2
  local convolution = nn.SpatialConvolution(inputs, outputs, size, size, step, step, pad, pad)
  return convolution:noBias():setName(name),
    nn.SpatialBatchNormalization(outputs):setName(norm_name)
end

---@param net nn.DAG
---@param source nn.Module
---@param name string
---@param inputs integer
---@param outputs integer twice the inputs where the block halves the image
---@return nn.Module last
local function add_block(net, source, name, inputs, outputs)
  local step, sum, last = outputs / inputs, nn.CAddTable(), nn.ReLU(true)
  local conv1, bn1 =
    normalized_convolution(inputs, outputs, 3, step, name .. "conv1", name .. "bn1")
  local conv2, bn2 = normalized_convolution(outputs, outputs, 3, 1, name .. "conv2", name .. "bn2")
  net:connect(source, conv1, bn1, nn.ReLU(true), conv2, bn2, sum, last)
  if step > 1 then
    local shortcut = name .. "downsample."
    local conv, bn =
      normalized_convolution(inputs, outputs, 1, step, shortcut .. "0", shortcut .. "1")
    net:connect(source, conv, bn)
    source = bn
  end
  net:connect(source, sum)
  return last
end

---Takes batch x 3 x height x width, and gives batch x classes logits.
---@param config table as in config.json
---@return nn.DAG
function resnet.build(config)
  local blocks = BLOCKS[config.architecture]
  if not blocks then
    error(("expected resnet18 or resnet34, got %s"):format(config.architecture), 0)
  end
  local net, width = nn.DAG(), 64
  local stem, norm = normalized_convolution(3, width, 7, 2, "conv1", "bn1")
  local last = nn.SpatialMaxPooling(3, 3, 2, 2, 1, 1)
  net:connect(stem, norm, nn.ReLU(true), last)
  for stage, count in ipairs(blocks) do
    local outputs = 32 * 2 ^ stage
    for block = 1, count do
      last = add_block(net, last, ("layer%d.%d."):format(stage, block - 1), width, outputs)
      width = outputs
    end
  end
  local head = nn.Linear(width, config.num_classes):setName("fc")
  net:connect(last, nn.SpatialAdaptiveAveragePooling(1, 1), nn.View(-1, width), head)
  return net:setInput(stem):setOutput(head):float()
end

---A pretrained network, ready to evaluate.
---@param model string a folder or a name
---@param classes? string[] replaces its classes, for which the last layer starts afresh
---@return nn.DAG net
---@return table config
function resnet.load(model, classes)
  local files = hub.open(model)
  local config = files:json("config.json")
  if classes then
    config.num_classes, config.label_names, config.label_descriptions = #classes, classes, nil
  end
  local net = resnet.build(config)
  local tensors = safetensors.load(files:path("model.safetensors"))
  net:loadStateDict(tensors, { ignore = classes and { "^fc%." } })
  net:evaluate()
  return net, config
end

---Writes a folder that `load` and timm can read.
---@param folder string
---@param net nn.DAG
---@param config table
function resnet.save(folder, net, config)
  assert(paths.mkdir(folder))
  safetensors.save(paths.concat(folder, "model.safetensors"), net:stateDict())
  local file = torch.DiskFile(paths.concat(folder, "config.json"), "w")
  file:writeString(cjson.encode(config) .. "\n")
  file:close()
end

---The transforms that make a picture like those that the network was trained on.
---@param config table
---@param varies? boolean crops at random and may mirror, for training
---@return rekindle.Transform[]
function resnet.transforms(config, varies)
  local wanted = config.pretrained_cfg
  local size = wanted.input_size[2]
  return {
    data.scale(math.floor(size / wanted.crop_pct)),
    (varies and data.crop or data.centerCrop)(size),
    data.normalize(wanted.mean, wanted.std),
    varies and data.flip() or nil,
  }
end

return resnet
