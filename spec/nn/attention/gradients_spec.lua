local gradients = require("spec.support.gradients")
local nn = require("nn")

-- With parameters other than the ones and zeros that would hide a mistake.
local function case(title, input, class, ...)
  local arguments = { ... }
  local function make()
    local layer = class(unpack(arguments))
    for _, parameter in ipairs(layer:parameters() or {}) do
      parameter:uniform(-1, 1)
    end
    return layer
  end
  return { title, make, input }
end

gradients.describe({
  case("GELU", { 3, 5 }, nn.GELU),
  case("GELU by tanh", { 3, 5 }, nn.GELU, "tanh"),
  case("SiLU", { 3, 5 }, nn.SiLU),
  case("LayerNorm", { 3, 2, 11 }, nn.LayerNorm, 11),
  case("LayerNorm of two dimensions", { 3, 2, 4 }, nn.LayerNorm, { 2, 4 }),
  case("LayerNorm without parameters", { 3, 5 }, nn.LayerNorm, 5, 1e-5, false),
  case("RMSNorm", { 3, 70 }, nn.RMSNorm, 70),
  case("GroupNorm", { 2, 6, 3, 3 }, nn.GroupNorm, 2, 6),
  case("GroupNorm of vectors", { 3, 6 }, nn.GroupNorm, 2, 6),
  case("GroupNorm without parameters", { 2, 4, 3 }, nn.GroupNorm, 2, 4, 1e-5, false),
  case("attention", { 3, 2, 4 }, nn.MultiHeadAttention, 4, 2),
  case("causal attention", { 4, 2, 6 }, nn.MultiHeadAttention, 6, 3, { causal = true }),
  case("attention without bias", { 3, 4 }, nn.MultiHeadAttention, 4, 1, { bias = false }),
  case("cross-attention", { { 2, 2, 4 }, { 3, 2, 4 } }, nn.CrossAttention, 4, 2),
})
