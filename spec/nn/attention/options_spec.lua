-- nn.Attention is judged by the formula, written out with loops over one query at a time.
local nn = require("nn")
local sequences = require("spec.support.sequences")
local torch = require("torch")

local close = sequences.close

local function rotated(x, position, rotary)
  local y, pairs = x:clone(), rotary and rotary.size / 2 or 0
  for i = 1, pairs do
    local a, b = rotary.interleaved and 2 * i - 1 or i, rotary.interleaved and 2 * i or i + pairs
    local angle = position * 10000 ^ (-(i - 1) / pairs)
    y[a] = x[a] * math.cos(angle) - x[b] * math.sin(angle)
    y[b] = x[b] * math.cos(angle) + x[a] * math.sin(angle)
  end
  return y
end

---The output for one sequence, head and query.
local function by_formula(heads, options, input, n, h, t)
  local q, k, v = unpack(input)
  local extra, kv_heads = {}, options.kvHeads or heads
  for i, name in ipairs(options.extra or {}) do
    extra[name] = input[3 + i]
  end
  local function pair(tensor, s)
    return tensor:expand(q:size(2), heads, q:size(1), k:size(1))[{ n, h, t, s }]
  end
  local function position(s)
    return extra.keyMask and extra.keyMask[{ { 1, s }, n }]:sum() - 1 or s - 1
  end
  local own, shared = k:size(1) - q:size(1) + t, math.ceil(h * kv_heads / heads)
  local query =
    rotated(q[t][n]:view(heads, -1)[h], options.rotary and position(own), options.rotary)
  local sum, total = v[1][1]:view(kv_heads, -1)[1] * 0, 0
  local first = options.window and math.max(own - options.window + 1, 1) or 1
  for s = first, options.causal and own or k:size(1) do
    local is_hidden = extra.keyMask and extra.keyMask[s][n] == 0
      or extra.mask and pair(extra.mask, s) == 0
    local key = rotated(k[s][n]:view(kv_heads, -1)[shared], position(s), options.rotary)
    local score = query:dot(key) * (options.scale or query:size(1) ^ -0.5)
    local weight = is_hidden and 0 or math.exp(score + (extra.bias and pair(extra.bias, s) or 0))
    sum, total = sum:add(weight, v[s][n]:view(kv_heads, -1)[shared]), total + weight
  end
  return total == 0 and sum or sum / total
end

local function draw_input(heads, options, queries, keys, batch)
  local shared = options.kvHeads or heads
  local input = {
    torch.randn(queries, batch, heads * 4),
    torch.randn(keys, batch, shared * 4),
    torch.randn(keys, batch, shared * 3),
  }
  local extras = {
    keyMask = torch.rand(keys, batch):gt(0.3),
    mask = torch.rand(batch, 1, queries, keys):gt(0.3),
    bias = torch.randn(1, heads, queries, keys),
  }
  for i, name in ipairs(options.extra or {}) do
    input[3 + i] = extras[name]
  end
  return input
end

---Compares each gradient with a central difference along a random direction.
local function check_gradients(layer, input, differentiable)
  local function forward()
    torch.manualSeed(7)
    return layer:forward(input)
  end
  local dy = torch.randn(forward():size())
  local gradients = layer:backward(input, dy)
  for _, i in ipairs(differentiable) do
    local step = torch.randn(input[i]:size()):mul(1e-6)
    input[i]:add(step)
    local above = forward():dot(dy)
    input[i]:add(-2, step)
    local below = forward():dot(dy)
    input[i]:add(step)
    assert.near((above - below) / 2e-6, gradients[i]:dot(step) / 1e-6, 1e-5)
  end
end

local ALL = {
  kvHeads = 2,
  causal = true,
  window = 70,
  rotary = { size = 4 },
  extra = { "bias", "keyMask", "mask" },
}
local VARIANTS = {
  ["no options"] = {},
  ["one head for the keys, and a scale"] = { kvHeads = 1, scale = 0.3 },
  ["a window"] = { kvHeads = 3, causal = true, window = 2 },
  ["some interleaved rotary pairs"] = { rotary = { size = 2, interleaved = true } },
  ["a bias and a mask"] = { kvHeads = 3, extra = { "bias", "mask" } },
  ["every option"] = ALL,
}

-- Queries, keys and sequences. The longest have tiles that end within a sequence.
local SIZES = { { 3, 3, 2 }, { 1, 5, 3 }, { 2, 4, 1 }, { 70, 100, 4 } }

describe("nn.Attention", function()
  before_each(function()
    torch.manualSeed(1)
  end)

  for name, options in pairs(VARIANTS) do
    it("follows the formula, with " .. name, function()
      for _, sizes in ipairs(SIZES) do
        local layer, input = nn.Attention(6, options), draw_input(6, options, unpack(sizes))
        local output = layer:forward(input):view(sizes[1], sizes[3], 6, 3)
        for try = 1, 12 do
          local t, n = try < 4 and sizes[1] or torch.random(sizes[1]), torch.random(sizes[3])
          local h = try % 6 + 1
          close(by_formula(6, options, input, n, h, t), output[t][n][h])
        end
        layer.dropout = 0.3
        check_gradients(layer, input, { 1, 2, 3, options.extra and 4 })
      end
    end)
  end

  it("scales rotary positions as transformers 4.57.6 does", function()
    local original = "original_max_position_embeddings"
    local recorded = {
      [{ type = "linear" }] = { 0.004369, -0.003506, 0.002574 },
      [{ rope_type = "dynamic", [original] = 32 }] = { 0.002186, -0.001679, 0.001138 },
      [{ rope_type = "yarn", [original] = 32 }] = { 0.00513, -0.004614, 0.004005 },
      [{ rope_type = "llama3", [original] = 32, low_freq_factor = 0.25, high_freq_factor = 4 }] = {
        0.004242,
        -0.004154,
        0.003984,
      },
    }
    local input = { sequences.wave(1, 50, 8), sequences.wave(2, 50, 8), sequences.wave(3, 50, 8) }
    for scaling, expected in pairs(recorded) do
      scaling.factor = 4
      local layer = nn.Attention(1, { rotary = { size = 8, base = 100, scaling = scaling } })
      close(expected, layer:forward(input)[-1]:sub(1, 3), 3e-6)
    end
  end)

  it("drops each weight independently, and scales the rest", function()
    local layer, zeros = nn.Attention(4, { kvHeads = 2, dropout = 0.25 }), torch.zeros(100, 2, 4)
    local values = torch.eye(100):view(100, 1, 100):repeatTensor(1, 2, 2)
    local input = { zeros, zeros:narrow(3, 1, 2), values }
    local weights = layer:forward(input):clone():mul(75):view(100, 8, 100)
    close(weights:gt(0.5):double(), weights)
    assert.near(0.75, weights:mean(), 0.01)
    for dim = 1, 3 do
      local length = weights:size(dim) - 1
      local both = torch.cmul(weights:narrow(dim, 1, length), weights:narrow(dim, 2, length))
      assert.near(0.75 ^ 2, both:mean(), 0.01)
    end
    assert.near(0.75 ^ 2, torch.cmul(layer:forward(input), weights):mean() * 75, 0.01)
    layer:evaluate()
    assert.near(0.01, layer:forward(input):min(), 1e-12)
  end)

  it("continues in a cache that is allocated once", function()
    local options = { kvHeads = 2, causal = true, window = 4, rotary = { size = 4 } }
    options.extra = { "keyMask" }
    local input, layer = draw_input(6, options, 9, 9, 2), nn.Attention(6, options)
    local whole, room = layer:forward(input):clone(), nil
    layer:clearState():remember("both", 9)
    for _, range in ipairs({ { 1, 3 }, { 4, 5 }, { 6, 6 }, { 7, 7 }, { 8, 9 } }) do
      local part = {}
      for i, tensor in ipairs(input) do
        part[i] = tensor[{ range }]
      end
      close(whole[{ range }], layer:forward(part))
      room = room or layer.keys:storage():size()
      assert.equal(room, layer.keys:storage():size())
    end
  end)

  it("takes the batch first, in its key mask too, also when compiled", function()
    local options = { extra = { "keyMask" }, causal = true }
    local layer, input, swapped = nn.Attention(2, options), draw_input(2, options, 3, 3, 3), {}
    for i, tensor in ipairs(input) do
      swapped[i] = tensor:transpose(1, 2)
    end
    local dy, expected = torch.randn(3, 3, 6), layer:forward(input):transpose(1, 2)
    local dk = layer:backward(input, dy:transpose(1, 2))[2]:transpose(1, 2)
    options.batchfirst = true
    for _, model in ipairs({ nn.Attention(2, options), nn.compile(nn.Attention(2, options)) }) do
      close(expected, model:forward(swapped))
      close(dk, model:backward(swapped, dy)[2])
    end
  end)

  it("names what does not fit", function()
    local x = torch.zeros(3, 2, 4)
    local function refuses(message, options, input)
      assert.error_matches(function()
        nn.Attention(2, options):forward(input)
      end, message, nil, true)
    end
    refuses("kvHeads that divide 2", { kvHeads = 3 })
    refuses("a window needs causal", { window = 3 })
    refuses('got "masks"', { extra = { "masks" } })
    refuses("size must be an even number", { rotary = {} })
    refuses("no scaling 'longrope'", { rotary = { size = 2, scaling = { type = "longrope" } } })
    refuses("{queries, keys, values} as the input", {}, { x, x, x, x })
    refuses("do not go with keys of 3x2x4", { kvHeads = 1 }, { x, x, x })
    refuses("a head's 2 features", { rotary = { size = 4 } }, { x, x, x })
    refuses("a key for each query", { causal = true }, { x, x:sub(1, 2), x:sub(1, 2) })
    refuses("a mask of 2x3 does not expand", { extra = { "mask" } }, { x, x, x, torch.ones(2, 3) })
    refuses("convert one of them", {}, { x, x, x:float() })
    refuses("layouts disagree", {}, { x, { x, nn.SequenceLayout({ 3, 1 }) }, x })
  end)
end)

describe("nn.MultiHeadAttention", function()
  local options = { kvHeads = 2, headSize = 2, causal = true, rotary = { size = 2 } }

  it("is nn.Attention between the projections that its weight stacks", function()
    local layer, x = nn.MultiHeadAttention(5, 4, options), torch.randn(3, 2, 5)
    local function project(input, first, weight)
      local linear = nn.Linear(1, 1)
      linear.weight, linear.bias = weight, layer.bias:narrow(1, first, weight:size(1))
      return linear:forward(input)
    end
    layer.bias:normal()
    local weight = layer.weight
    local mixed = nn.Attention(4, { kvHeads = 2, causal = true, rotary = { size = 2 } }):forward({
      project(x, 1, weight:sub(1, 8)),
      project(x, 9, weight:sub(9, 12)),
      project(x, 13, weight:sub(13, 16)),
    })
    close(project(mixed, 17, weight:sub(17, 24):view(5, 8)), layer:forward(x))
    assert.near(0, nn.Jacobian.testJacobian(layer, x), 1e-6)
    assert.near(0, nn.Jacobian.testJacobianParameters(layer, x, weight, layer.gradWeight), 1e-6)
    assert.near(0, nn.Jacobian.testJacobianParameters(layer, x, layer.bias, layer.gradBias), 1e-6)
  end)

  it("gives each sequence its own next position after padded prompts", function()
    local layer, step = nn.MultiHeadAttention(5, 4, options), torch.randn(1, 2, 5)
    local alone, prompts, list = layer:clone(), sequences.batch({ 1, 3 }, 5)
    layer:remember():forward(prompts)
    local output = layer:forward(step)
    for i, prompt in ipairs(list) do
      close(alone:forward(prompt:cat(step:select(2, i), 1))[-1], output[1][i])
    end
  end)
end)

describe("nn.Linear", function()
  it("takes any leading dimensions, and any strides", function()
    local layer, x = nn.Linear(4, 3), torch.randn(2, 5, 3, 4):transpose(1, 3)
    local bottled, dy = nn.Bottle(layer:clone()), torch.randn(3, 2, 5, 3):transpose(2, 3)
    assert.same({ 3, 5, 2, 3 }, layer:forward(x):size():totable())
    close(bottled:forward(x:contiguous()), layer.output)
    close(bottled:backward(x:contiguous(), dy:contiguous()), layer:backward(x, dy))
    close(select(2, bottled:getParameters()), select(2, layer:getParameters()))
  end)
end)

describe("nn.GatedFeedForward", function()
  it("is down(silu(gate(x)) * up(x))", function()
    local block, x = nn.GatedFeedForward(3, 5), torch.randn(2, 4, 3)
    local gate = nn.SiLU():forward(block:get("gate").weight * x[2][3])
    local hidden = gate:cmul(block:get("up").weight * x[2][3])
    close(block:get("down").weight * hidden, block:forward(x)[2][3])
    assert.near(0, nn.Jacobian.testJacobian(block, x), 1e-6)
    assert.equal(block:get("gate").weight, block:stateDict()["gate.weight"])
  end)
end)
