-- For the specs of layers over sequences.
local assert = require("luassert")
local nn = require("nn")
local torch = require("torch")

local sequences = {}

-- sin(k), sin(2k), sin(3k) and so on: values that another program can make too.
function sequences.wave(k, ...)
  local tensor = torch.DoubleTensor(...)
  return tensor:copy(torch.range(1, tensor:nElement()):mul(k):sin())
end

function sequences.with_waves(layer)
  layer.weight:copy(sequences.wave(2, layer.weight:size()))
  if layer.bias then layer.bias:copy(sequences.wave(3, layer.bias:size())) end
  return layer
end

function sequences.close(expected, actual, tolerance)
  expected = torch.isTensor(expected) and expected or torch.DoubleTensor(expected)
  assert.equal(expected:nElement(), actual:nElement())
  assert.near(0, (expected:double() - actual:double()):abs():sum(), tolerance or 1e-7)
end

-- A random padded batch with NaN in its padding, and a list of its sequences.
function sequences.batch(lengths, features)
  local layout, list = nn.SequenceLayout(lengths), {}
  local data = torch.Tensor(layout.steps, #lengths, features):fill(0 / 0)
  for i, length in ipairs(lengths) do
    list[i] = data:select(2, i):narrow(1, 1, length):normal()
  end
  return { data, layout }, list
end

-- Asserts that a padded batch holds a list of sequences, and zeros after them.
function sequences.holds(list, batch)
  local expected = batch[1]:clone():zero()
  for i, sequence in ipairs(list) do
    expected:select(2, i):narrow(1, 1, batch[2].lengths[i]):copy(sequence)
  end
  sequences.close(expected, batch[1])
end

-- Asserts that a padded batch gives the outputs and gradients of its sequences run one by one.
function sequences.run_alone(layer, inputs, outputs)
  local lengths, alone = { 2, 5, 1, 4 }, layer:clone()
  local x, xs = sequences.batch(lengths, inputs)
  local dy, dys = sequences.batch(lengths, outputs)
  local ys, dxs = {}, {}
  for i in ipairs(lengths) do
    ys[i] = alone:forward(xs[i]):clone()
    dxs[i] = alone:backward(xs[i], dys[i]):clone()
  end
  sequences.holds(ys, layer:forward(x))
  sequences.holds(dxs, layer:backward(x, dy))
  sequences.close(select(2, alone:getParameters()), select(2, layer:getParameters()))
end

-- Asserts that two passes on the GPU give what they give on the CPU.
function sequences.on_gpu(module, input, lengths)
  local function given(tensor)
    return lengths and { tensor, nn.SequenceLayout(lengths) } or tensor
  end
  local function data(value)
    return lengths and value[1] or value
  end
  local gradOutput = torch.randn(data(module:clone():forward(given(input))):size())
  module:float()
  require("spec.support.gpu").compare(function(x, dy)
    local layer = module:clone():type(x:type())
    for _ = 1, 2 do
      layer:forward(given(x))
      layer:backward(given(x), given(dy), 0.5)
    end
    local _, gradients = layer:parameters()
    return data(layer.output), data(layer.gradInput), gradients
  end, input, gradOutput)
end

return sequences
