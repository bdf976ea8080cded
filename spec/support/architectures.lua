-- Well-known networks to draw. `width` is the number of channels at the start.
local nn = require("nn")

local architectures = {}

local function chain(...)
  local sequence = nn.Sequential()
  for _, module in ipairs({ ... }) do
    sequence:add(module)
  end
  return sequence
end

local function convolution(inputs, outputs, size, step)
  local pad = (size - 1) / 2
  return nn.SpatialConvolution(inputs, outputs, size, size, step or 1, step or 1, pad, pad)
end

local function normalized(inputs, outputs, size, step)
  return convolution(inputs, outputs, size, step):noBias(), nn.SpatialBatchNormalization(outputs)
end

local function sum_of(body, shortcut)
  return chain(nn.ConcatTable():add(body):add(shortcut or nn.Identity()), nn.CAddTable())
end

-- Nested containers.
function architectures.resnet50(width)
  local net, inputs = chain(normalized(3, width, 7, 2)), width
  net:add(nn.ReLU()):add(nn.SpatialMaxPooling(3, 3, 2, 2, 1, 1))
  for stage, count in ipairs({ 3, 4, 6, 3 }) do
    local blocks, inner = nn.Sequential(), width * 2 ^ (stage - 1)
    for block = 1, count do
      local step = block == 1 and stage > 1 and 2 or 1
      local body = chain(
        chain(normalized(inputs, inner, 1)):add(nn.ReLU()),
        chain(normalized(inner, inner, 3, step)):add(nn.ReLU()),
        normalized(inner, 4 * inner, 1)
      )
      local shortcut = block == 1 and chain(normalized(inputs, 4 * inner, 1, step))
      blocks:add(sum_of(body, shortcut):add(nn.ReLU()))
      inputs = 4 * inner
    end
    net:add(blocks)
  end
  net:add(nn.SpatialAdaptiveAveragePooling(1, 1)):add(nn.View(-1, inputs))
  return net:add(nn.Linear(inputs, 1000))
end

-- A flat DAG with names, whose last layer shares the weights of the first.
function architectures.transformer(width, vocabulary)
  local net, last = nn.DAG(), nn.CAddTable()
  local tokens = nn.LookupTable(vocabulary, width):setName("wte")
  local positions = nn.LookupTable(1024, width):setName("wpe")
  local function add_residual(...)
    local sum = nn.CAddTable()
    net:connect(last, ...):connect(select(-1, ...), sum):connect(last, sum)
    last = sum
  end
  net:connect(tokens, last):connect(positions, last)
  for block = 0, 11 do
    local name = ("h.%d."):format(block)
    add_residual(
      nn.LayerNorm(width):setName(name .. "ln_1"),
      nn.MultiHeadAttention(width, 12, { causal = true }):setName(name .. "attn")
    )
    add_residual(
      nn.LayerNorm(width):setName(name .. "ln_2"),
      nn.Linear(width, 4 * width):setName(name .. "mlp.fc"),
      nn.GELU(),
      nn.Linear(4 * width, width):setName(name .. "mlp.proj")
    )
  end
  local head = nn.Linear(width, vocabulary, false):share(tokens, "weight", "gradWeight")
  net:connect(last, nn.LayerNorm(width):setName("ln_f"), nn.View(-1, width), head:setName("head"))
  return net:setInput({ tokens = tokens, positions = positions }):setOutput(head)
end

-- A flat DAG without names: eight stacks of four levels, each with an output.
function architectures.hourglass(width)
  local net, outputs, wide = nn.DAG(), {}, 4 * width
  local function after(...)
    net:connect(...)
    return (select(-1, ...))
  end
  local function sum(...)
    local join = nn.CAddTable()
    for _, source in ipairs({ ... }) do
      net:connect(source, join)
    end
    return join
  end
  local function residual(x, from, to)
    local y, sizes = x, { from, to / 2, to / 2, to }
    for i, size in ipairs({ 1, 3, 1 }) do
      local norm = nn.SpatialBatchNormalization(sizes[i])
      y = after(y, norm, nn.ReLU(), convolution(sizes[i], sizes[i + 1], size))
    end
    return sum(y, from == to and x or after(x, convolution(from, to, 1)))
  end
  local function level(x, depth)
    local low = residual(after(x, nn.SpatialMaxPooling(2, 2, 2, 2)), wide, wide)
    low = depth > 1 and level(low, depth - 1) or residual(low, wide, wide)
    local up = after(residual(low, wide, wide), nn.SpatialUpSamplingNearest(2))
    return sum(residual(x, wide, wide), up)
  end
  local stem = convolution(3, width, 7, 2)
  local x = residual(after(stem, nn.SpatialBatchNormalization(width), nn.ReLU()), width, 2 * width)
  x = residual(after(x, nn.SpatialMaxPooling(2, 2, 2, 2)), 2 * width, 2 * width)
  x = residual(x, 2 * width, wide)
  for stack = 1, 8 do
    local y = after(residual(level(x, 4), wide, wide), normalized(wide, wide, 1))
    y = after(y, nn.ReLU())
    outputs[stack] = after(y, convolution(wide, 16, 1))
    if stack < 8 then
      x = sum(
        x,
        after(y, convolution(wide, wide, 1)),
        after(outputs[stack], convolution(16, wide, 1))
      )
    end
  end
  return net:setInput(stem):setOutput(outputs)
end

return architectures
