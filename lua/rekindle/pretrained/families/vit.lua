---The Vision Transformer. Its embeddings and attention also serve DINOv2.
local Builder = require("rekindle.pretrained.builder")
local config = require("rekindle.pretrained.config")
local nn = require("nn")

---@class pretrained.Vit: pretrained.Family
local vit = { name = "ViT", prefix = "vit", heads = {} }

vit.settings = {
  hidden_size = config.size(768),
  num_hidden_layers = config.count(12),
  num_attention_heads = config.size(12),
  intermediate_size = config.size(3072),
  image_size = config.area(224),
  patch_size = config.area(16),
  num_channels = config.size(3),
  hidden_act = config.key_of(Builder.ACTIVATIONS, "gelu"),
  layer_norm_eps = config.positive(1e-12),
  qkv_bias = config.flag(true),
  hidden_dropout_prob = config.probability(0),
  attention_probs_dropout_prob = config.probability(0),
}
vit.renamed = {
  ["embeddings%.weight$"] = "embeddings.position_embeddings",
  ["embeddings%.bias$"] = "embeddings.cls_token",
}
vit.optional = { "^pooler%.", "^classifier%." }

---@param net pretrained.Builder
---@param c table
---@param name string
---@return nn.Module
function vit.norm(net, c, name)
  return net:named(name, nn.LayerNorm(c.hidden_size, c.layer_norm_eps))
end

---@param net pretrained.Builder
---@param c table
---@param x nn.Module
---@return nn.Module
function vit.attend(net, c, x)
  local size, inputs = c.hidden_size, {}
  for i, name in ipairs({ "query", "key", "value" }) do
    inputs[i] = net:chain(x, net:linear("attention.attention." .. name, size, size, c.qkv_bias))
  end
  return net:chain(
    net:attention(inputs, c.num_attention_heads, { dropout = c.attention_probs_dropout_prob }),
    net:linear("attention.output.dense", size, size),
    net:dropout(c.hidden_dropout_prob)
  )
end

---@param net pretrained.Builder
---@param c table
---@param x nn.Module
---@return nn.Module
local function vit_layer(net, c, x)
  local size, inner = c.hidden_size, c.intermediate_size
  x = net:sum(vit.attend(net, c, net:chain(x, vit.norm(net, c, "layernorm_before"))), x)
  local y = net:chain(
    x,
    vit.norm(net, c, "layernorm_after"),
    net:linear("intermediate.dense", size, inner),
    net:activation(c.hidden_act),
    net:linear("output.dense", inner, size),
    net:dropout(c.hidden_dropout_prob)
  )
  return net:sum(y, x)
end

---@param net pretrained.Builder
---@param c table
---@param layer? function in place of its own
---@return pretrained.Body
function vit.build(net, c, layer)
  config.expect_divides(c, "num_attention_heads", "hidden_size")
  local height, width = config.sides(c.image_size)
  local tall, wide = config.sides(c.patch_size)
  local patches = nn.SpatialConvolution(c.num_channels, c.hidden_size, wide, tall, wide, tall)
  local tokens = nn.PatchTokens(c.hidden_size, math.floor(height / tall), math.floor(width / wide))
  local x = net:chain(
    net:input(),
    net:named("embeddings.patch_embeddings.projection", patches),
    net:named("embeddings", tokens),
    net:dropout(c.hidden_dropout_prob)
  )
  x = net:stack("encoder.layer", c.num_hidden_layers, { x }, layer or vit_layer, c)
  return { hidden = net:chain(x, vit.norm(net, c, "layernorm")), channels = c.num_channels }
end

---@type pretrained.Head
function vit.heads.ForImageClassification(net, c, body)
  local classifier = net:linear("classifier", c.hidden_size, c.num_labels)
  return net:chain(body.hidden, nn.Select(2, 1), classifier)
end

return vit
