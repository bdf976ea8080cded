-- Recorded values are those of PyTorch 2.13.0's nn.MultiheadAttention, in double.
local nn = require("nn")
local sequences = require("spec.support.sequences")
local torch = require("torch")

local close, wave, with_waves = sequences.close, sequences.wave, sequences.with_waves

local function causal()
  return with_waves(nn.MultiHeadAttention(4, 2, { causal = true }))
end

describe("nn.MultiHeadAttention", function()
  it("gives PyTorch's values", function()
    local x = wave(1, 3, 2, 4)
    local plain = with_waves(nn.MultiHeadAttention(4, 2)):forward(x)
    close({ 1.89989352, -1.31346752, 0.03031669, -0.13251787 }, plain[1][2])
    close({ 2.15231300, -0.58008469, -0.43551724, -0.73034299 }, causal():forward(x)[2][2])
  end)

  it("gives PyTorch's values and gradients over several tiles", function()
    local layer, x = causal(), wave(1, 150, 2, 4)
    close({ 2.02959982, -1.41527722, -0.06976297, -0.00158497 }, layer:forward(x)[100][2])
    local dx = layer:backward(x, wave(5, 150, 2, 4))
    close({ -1.14464374, 1.44548097, -0.05842093, -1.39685760 }, dx[70][2])
  end)

  it("treats a padded batch like its sequences", function()
    sequences.run_alone(causal(), 4, 4)
    sequences.run_alone(with_waves(nn.MultiHeadAttention(4, 2)), 4, 4)
  end)

  it("masks each sequence by its own length when the heads span several tiles", function()
    local layer, lengths = nn.MultiHeadAttention(6, 3), { 200, 7, 130, 64, 65 }
    local batch, list = sequences.batch(lengths, 6)
    for i, x in ipairs(list) do
      list[i] = layer:forward(x):clone()
    end
    sequences.holds(list, layer:forward(batch))
  end)

  it("takes the batch first", function()
    local x, turned = torch.randn(3, 2, 4), causal()
    turned.batchfirst = true
    close(causal():forward(x):transpose(1, 2), turned:forward(x:transpose(1, 2)))
  end)

  it("continues from its cache, until it forgets", function()
    local x, layer = torch.randn(9, 2, 4), causal():remember()
    local whole = causal():forward(x)
    for _ = 1, 2 do
      close(whole:sub(1, 3), layer:forward(x:sub(1, 3)))
      close(whole:sub(4, 5), layer:forward(x:sub(4, 5)))
      for t = 6, 9 do
        close(whole[t], layer:forward(x:sub(t, t)))
      end
      layer:forget()
    end
  end)

  it("remembers nothing from before it was told to", function()
    local layer, prompt = causal(), torch.randn(3, 2, 4)
    local expected = layer:forward(prompt):clone()
    assert.near(0, (layer:remember():forward(prompt) - expected):abs():max(), 1e-12)
  end)

  it("leaves the padding of prompts out of the cache", function()
    local layer, step = causal():remember(), torch.randn(1, 2, 4)
    local prompts, list = sequences.batch({ 1, 3 }, 4)
    layer:forward(prompts)
    local output = layer:forward(step)
    for i, prompt in ipairs(list) do
      close(causal():forward(prompt:cat(step:select(2, i), 1))[-1], output[1][i])
    end
  end)

  it("passes gradients to the latest input only", function()
    local x, dy, whole, layer = torch.randn(5, 2, 4), torch.randn(5, 2, 4), causal(), causal()
    layer:remember():forward(x:sub(1, 3))
    layer:forward(x:sub(4, 5))
    whole:forward(x)
    close(whole:backward(x, dy):sub(4, 5), layer:backward(x:sub(4, 5), dy:sub(4, 5)))
  end)

  it("keeps its cache when it refuses another batch size", function()
    local x, layer = torch.randn(2, 2, 4), causal():remember()
    layer:forward(x:sub(1, 1))
    assert.error_matches(function()
      layer:forward(torch.randn(1, 3, 4))
    end, "call forget")
    close(causal():forward(x)[2], layer:forward(x:sub(2, 2)))
  end)

  it("names what does not fit", function()
    assert.error_matches(function()
      nn.MultiHeadAttention(4, 3)
    end, "heads that divide 4, got 3")
    assert.error_matches(function()
      nn.MultiHeadAttention(4, 2, { casual = true })
    end, "no option 'casual'")
    assert.error_matches(function()
      causal():forward(torch.zeros(3, 2, 5))
    end, "time x batch x 4 or time x 4, got 3x2x5")
    assert.error_matches(function()
      causal():backward(torch.zeros(3, 4), torch.zeros(3, 4))
    end, "needs a forward pass")
  end)
end)

describe("nn.CrossAttention", function()
  it("gives PyTorch's values", function()
    local y = with_waves(nn.CrossAttention(4, 2)):forward({ wave(1, 3, 2, 4), wave(5, 2, 2, 4) })
    close({ 3.19403228, -2.68541797, -0.86458439, 1.49984886 }, y[3][2])
  end)

  it("treats two padded batches like their sequences", function()
    local layer, ys, dxs, dmemories = with_waves(nn.CrossAttention(4, 2)), {}, {}, {}
    local x, xs = sequences.batch({ 3, 1 }, 4)
    local dy, dys = sequences.batch({ 3, 1 }, 4)
    local memory, memories = sequences.batch({ 2, 4 }, 4)
    for i = 1, 2 do
      ys[i] = layer:forward({ xs[i], memories[i] }):clone()
      local gradients = layer:backward({ xs[i], memories[i] }, dys[i])
      dxs[i], dmemories[i] = gradients[1]:clone(), gradients[2]:clone()
    end
    sequences.holds(ys, layer:forward({ x, memory }))
    sequences.holds(dxs, layer:backward({ x, memory }, dy)[1])
    sequences.holds(dmemories, layer.gradInput[2])
  end)
end)
