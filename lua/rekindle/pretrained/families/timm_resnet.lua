---ResNet, ResNeXt and Wide ResNet, in the layout of timm. The name says how one is built.
local config = require("rekindle.pretrained.config")
local nn = require("nn")
local options = require("rekindle.options")
local resnet = require("rekindle.pretrained.families.resnet")

local timm = { name = "timm", optional = { "^fc%." }, heads = {} }

timm.settings = {
  architecture = { options.string, required = true },
  num_classes = config.count(1000),
  label_names = config.list_of(options.string),
  global_pool = config.one_of("avg"),
  pretrained_cfg = { options.table, {} },
  model_args = config.absent,
}

---The blocks of each stage, by the depth in the name.
local DEPTHS = {
  ["10"] = { 1, 1, 1, 1, is_basic = true },
  ["14"] = { 1, 1, 1, 1 },
  ["18"] = { 2, 2, 2, 2, is_basic = true },
  ["26"] = { 2, 2, 2, 2 },
  ["34"] = { 3, 4, 6, 3, is_basic = true },
  ["50"] = { 3, 4, 6, 3 },
  ["101"] = { 3, 4, 23, 3 },
  ["152"] = { 3, 8, 36, 3 },
  ["200"] = { 3, 24, 36, 3 },
}

---By the letter after the depth: the widths of a stem of 3x3 convolutions, and whether a shortcut
---averages before it shrinks the image.
local VARIANTS = {
  [""] = {},
  c = { 32, 32, 64 },
  d = { 32, 32, 64, averages = true },
  s = { 64, 64, 128 },
  t = { 24, 32, 64, averages = true },
}

---@param name string such as "resnet50d", "wide_resnet50_2" or "resnext50_32x4d"
---@return { depths: table, variant: table, groups: integer, width: integer }
local function design_of(name)
  local depth, letter = name:match("^resnet(%d+)(%a?)$")
  local groups, width = 1, 64
  if name:find("^wide_") then
    depth, letter, width = name:match("^wide_resnet(%d+)_2$"), "", 128
  elseif name:find("^resnext") then
    depth, letter, groups, width = name:match("^resnext(%d+)(d?)_([1-9]%d)x([1-9]%d?)d$")
  end
  if not (DEPTHS[depth] and VARIANTS[letter]) then
    local message =
      "timm's architecture %s is not supported; there are resnet, resnext and wide_resnet"
    options.fail("config.json", message, name)
  end
  return {
    depths = DEPTHS[depth],
    variant = VARIANTS[letter],
    groups = groups + 0,
    width = width + 0,
  }
end

---@param design table
---@param inputs integer
---@param planes integer 64 in the first stage
---@param step integer
---@return fun(net: pretrained.Builder, x: nn.Module): nn.Module build
---@return integer outputs
local function block(design, inputs, planes, step)
  local filters, outputs = { { inputs, planes, 3, step }, { planes, planes, 3, 1 } }, planes
  if not design.depths.is_basic then
    local inner, groups = planes / 64 * design.width * design.groups, design.groups
    outputs = 4 * planes
    filters = {
      { inputs, inner, 1, 1 },
      { inner, inner, 3, step, groups > 1 and groups or nil },
      { inner, outputs, 1, 1 },
    }
  end
  local function build(net, x)
    local y = x
    for i, filter in ipairs(filters) do
      y =
        resnet.convolve(net, net:chain(y, i > 1 and nn.ReLU(true)), filter, "conv" .. i, "bn" .. i)
    end
    if inputs ~= outputs or step > 1 then
      local shortcut = net:scope("downsample")
      if design.variant.averages then
        x = net:chain(
          x,
          step > 1 and nn.SpatialAveragePooling(2, 2, 2, 2):ceil():setCountExcludePad()
        )
        x = resnet.convolve(shortcut, x, { inputs, outputs, 1, 1 }, "1", "2")
      else
        x = resnet.convolve(shortcut, x, { inputs, outputs, 1, step }, "0", "1")
      end
    end
    return net:chain(net:sum(y, x), nn.ReLU(true))
  end
  return build, outputs
end

---@param net pretrained.Builder
---@param c table
---@return pretrained.Body
function timm.build(net, c)
  local design = design_of(c.architecture)
  local x, width, stem = net:input(), 3, design.variant
  for i, outputs in ipairs(stem[1] and stem or { 64 }) do
    local filter = { width, outputs, stem[1] and 3 or 7, i == 1 and 2 or 1 }
    local name = stem[1] and "conv1." .. 3 * i - 3 or "conv1"
    x = resnet.convolve(net, x, filter, name, i < #stem and "conv1." .. 3 * i - 2 or "bn1")
    x, width = net:chain(x, nn.ReLU(true)), outputs
  end
  x = net:chain(x, nn.SpatialMaxPooling(3, 3, 2, 2, 1, 1))
  for stage, count in ipairs(design.depths) do
    for i = 1, count do
      local build, outputs = block(design, width, 32 * 2 ^ stage, i == 1 and stage > 1 and 2 or 1)
      x, width = net:block(("layer%d.%d"):format(stage, i - 1), { x }, build), outputs
    end
  end
  c.num_features = width
  return { hidden = resnet.pool(net, x, "global_pool", width), channels = 3 }
end

---@type pretrained.Head
function timm.heads.ForImageClassification(net, c, body)
  return net:chain(body.hidden, net:linear("fc", c.num_features, c.num_labels))
end

return timm
