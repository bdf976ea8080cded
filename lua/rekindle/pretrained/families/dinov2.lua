---DINOv2: a Vision Transformer whose branches have a learned scale.
local config = require("rekindle.pretrained.config")
local nn = require("nn")
local tablex = require("pl.tablex")
local vit = require("rekindle.pretrained.families.vit")

local dinov2 = { name = "Dinov2", prefix = "dinov2", optional = vit.optional, heads = {} }
dinov2.processor = "Bit"

dinov2.settings = tablex.union(vit.settings, {
  patch_size = config.area(14),
  layer_norm_eps = config.positive(1e-6),
  mlp_ratio = config.positive(4),
  use_swiglu_ffn = config.flag(false),
  drop_path_rate = config.probability(0),
})
dinov2.renamed = tablex.union(vit.renamed, { ["(layer_scale%d)%.weight$"] = "%1.lambda1" })

---Adds a scaled branch to `x`. In training, `drop_path_rate` of the samples go without it.
---@param net pretrained.Builder
---@param c table
---@param name string
---@param branch nn.Module
---@param x nn.Module
---@return nn.Module
local function add_scaled(net, c, name, branch, x)
  local rate, y = c.drop_path_rate, net:chain(branch, net:named(name, nn.CMul(c.hidden_size)))
  if rate > 0 then -- Each sample is taken for an image of one channel.
    y = net:chain(y, nn.Unsqueeze(2), nn.SpatialDropout(rate), nn.Select(2, 1))
    y = net:chain(y, nn.MulConstant(1 / (1 - rate)))
  end
  return net:sum(y, x)
end

---@param net pretrained.Builder
---@param c table
---@param x nn.Module
---@return nn.Module
local function feed_forward(net, c, x)
  local size, inner = c.hidden_size, math.floor(c.hidden_size * c.mlp_ratio)
  if not c.use_swiglu_ffn then
    x = net:chain(x, net:linear("fc1", size, inner), net:activation(c.hidden_act))
    return net:chain(x, net:linear("fc2", inner, size))
  end
  inner = 8 * math.ceil(math.floor(inner * 2 / 3) / 8)
  x = net:chain(x, net:linear("weights_in", size, 2 * inner))
  local gate = net:chain(x, nn.Narrow(3, 1, inner), nn.SiLU())
  local value = net:chain(x, nn.Narrow(3, inner + 1, inner))
  return net:chain({ gate, value }, nn.CMulTable(), net:linear("weights_out", inner, size))
end

---@param net pretrained.Builder
---@param c table
---@param x nn.Module
---@return nn.Module
local function layer(net, c, x)
  local y = vit.attend(net, c, net:chain(x, vit.norm(net, c, "norm1")))
  x = add_scaled(net, c, "layer_scale1", y, x)
  y = feed_forward(net:scope("mlp"), c, net:chain(x, vit.norm(net, c, "norm2")))
  return add_scaled(net, c, "layer_scale2", y, x)
end

---@param net pretrained.Builder
---@param c table
---@return pretrained.Body
function dinov2.build(net, c)
  return vit.build(net, c, layer)
end

---It reads the class token beside the mean of the patches.
---@type pretrained.Head
function dinov2.heads.ForImageClassification(net, c, body)
  local first = net:chain(body.hidden, nn.Select(2, 1))
  local mean = net:chain(body.hidden, nn.Narrow(2, 2, -1), nn.Mean(2))
  local classifier = net:linear("classifier", 2 * c.hidden_size, c.num_labels)
  return net:chain({ first, mean }, nn.JoinTable(2), classifier)
end

return dinov2
