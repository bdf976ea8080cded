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

  it("include grouped queries, a window and rotary positions, also one step at a time", function()
    local options = { kvHeads = 2, headSize = 4, causal = true, window = 3, rotary = {} }
    on_gpu(nn.MultiHeadAttention(6, 4, options), torch.randn(7, 2, 6), { 7, 4 })
    on_gpu(nn.MultiHeadAttention(6, 4, options):remember(), torch.randn(1, 2, 6))
  end)

  it("include masks from the host, and a bias", function()
    local keys, pairs = torch.rand(5, 2):gt(0.3), torch.rand(3, 5):gt(0.3)
    gpu.compare(function(q, k, bias)
      local layer = nn.Attention(4, { kvHeads = 2, extra = { "keyMask", "mask", "bias" } })
      local input = { q, k, k, keys, pairs, bias }
      local output = layer:type(q:type()):forward(input)
      local gradients = layer:backward(input, q)
      return output, gradients[1], gradients[2], gradients[3], gradients[6]
    end, torch.randn(3, 2, 8), torch.randn(5, 2, 4), torch.randn(4, 3, 5))
  end)

  it("drop the same attention weights in both passes", function()
    local zeros, eye = torch.zeros(40, 2):cuda(), torch.eye(40):cuda()
    local layer, input = nn.Attention(1, { dropout = 0.25 }):cuda(), { zeros, zeros, eye }
    local weights = layer:forward(input)
    assert.near(0.25, weights:eq(0):double():mean(), 0.06)
    sequences.close(weights:t(), layer:backward(input, eye)[3], 1e-4)
  end)
end)
