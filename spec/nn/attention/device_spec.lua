local gpu = require("spec.support.gpu")
local nn = require("nn")
local sequences = require("spec.support.sequences")
local torch = require("torch")

local on_gpu, with_waves = sequences.on_gpu, sequences.with_waves

gpu.describe("the layers of a transformer", function()
  it("include GELU and SiLU", function()
    for _, layer in ipairs({ nn.GELU(), nn.GELU("tanh"), nn.SiLU() }) do
      on_gpu(layer, torch.randn(5, 7))
    end
  end)

  it("include normalisation of short and long lines, few and many", function()
    on_gpu(with_waves(nn.LayerNorm(5)), torch.randn(3, 2, 5), { 1, 3 })
    on_gpu(with_waves(nn.LayerNorm(1100)), torch.randn(2, 1100))
    on_gpu(with_waves(nn.RMSNorm(3)), torch.randn(2500, 3))
    on_gpu(nn.LayerNorm(4, 1e-5, false), torch.randn(3, 4))
    on_gpu(with_waves(nn.GroupNorm(2, 6)), torch.randn(3, 6, 5, 2))
  end)

  it("include attention with padding and a cache", function()
    on_gpu(nn.MultiHeadAttention(6, 3), torch.randn(37, 2, 6), { 37, 4 })
    local cached = nn.MultiHeadAttention(4, 2, { causal = true }):remember()
    on_gpu(cached, torch.randn(5, 3, 4), { 2, 5, 1 })
  end)
end)
