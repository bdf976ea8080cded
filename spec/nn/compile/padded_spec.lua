-- Padded batches in a compiled model, with NaN in the padding of inputs and gradients.
local gpu = require("spec.support.gpu")
local modules = require("spec.support.modules")
local nn = require("nn")
local sequences = require("spec.support.sequences")
local torch = require("torch")
local values = require("nn.values")

local chain, fill = modules.chain, modules.fill

local function residual(...)
  local both = fill(nn.ConcatTable(), nn.Identity(), chain(...))
  return chain(both, nn.Framewise(nn.CAddTable()))
end

local function encoder(dropout)
  local attention = { causal = true, kvHeads = 1, rotary = {}, dropout = dropout }
  local block = chain(nn.GatedFeedForward(4, 6), nn.BatchNormalization(4), nn.Dropout(dropout))
  return chain(
    residual(nn.LayerNorm(4), nn.MultiHeadAttention(4, 2, attention)),
    residual(nn.RMSNorm(4), nn.Framewise(block))
  )
end

local function batch(lengths)
  return (sequences.batch(lengths, 4))
end

local function batches()
  return { batch({ 3, 1, 4 }), batch({ 4, 3, 1 }), batch({ 2, 2 }), batch({ 1, 5 }) }
end

---Asserts that a compiled copy gives the results of the model, and counts its opaque modules.
local function count_opaque(model, inputs, tensor_type)
  tensor_type = tensor_type or "torch.DoubleTensor"
  local compiled = nn.compile(model:type(tensor_type):clone())
  for _, given in ipairs(inputs) do
    local input, results = values.copy(nil, given, tensor_type), {}
    for i, module in ipairs({ model, compiled }) do
      torch.manualSeed(3)
      local output = module:forward(input)
      local gradient = values.map_tensors(output, torch.cos)
      if type(output) == "table" and output[2].lengths then
        output[2]:fillPadding(gradient[1], 0 / 0)
      end
      results[i] = {}
      values.map_tensors(
        { output, module:backward(input, gradient), module:parameters() },
        function(x)
          table.insert(results[i], x:double():clone())
        end
      )
    end
    assert.equal(#results[1], #results[2])
    for i, expected in ipairs(results[1]) do
      sequences.close(expected, results[2][i], 1e-3)
    end
  end
  return compiled:statistics().opaque
end

describe("nn.compile on padded batches", function()
  it("leaves nothing of an encoder opaque, whatever the lengths", function()
    assert.equal(0, count_opaque(encoder(0.2), batches()))
    assert.equal(0, count_opaque(encoder(0):add(nn.Reduce("mean", 1)), batches()))
    assert.equal(0, count_opaque(nn.Reduce("sum", 1, true), batches()))
  end)

  it("gives cross-attention the layout of its memory", function()
    local inputs =
      { { batch({ 3, 1 }), batch({ 2, 4 }) }, { torch.randn(2, 2, 4), batch({ 1, 2 }) } }
    assert.equal(0, count_opaque(nn.CrossAttention(4, 2), inputs))
  end)

  it("looks up padded indices, and takes a gradient without its layout", function()
    local model = nn.Framewise(nn.LookupTable(5, 2))
    local compiled, dy = nn.compile(model:clone()), torch.randn(2, 2, 2)
    local input = { torch.LongTensor({ { 1, 5 }, { 0, 2 } }), nn.SequenceLayout({ 1, 2 }) }
    sequences.close(model:forward(input)[1], compiled:forward(input)[1])
    model:backward(input, dy)
    compiled:backward(input, dy)
    sequences.close(select(2, model:getParameters()), select(2, compiled:getParameters()))
    assert.equal(0, compiled:statistics().opaque)
  end)

  it("goes on after a module that changes the layout", function()
    local model = chain(nn.StackFrames(2), nn.Framewise(nn.Linear(8, 4)), encoder(0))
    assert.equal(1, count_opaque(model, batches()))
  end)

  it("leaves a Framewise opaque if what it gives is not known", function()
    local model = chain(nn.Framewise(nn.TopK(2, 2)), nn.SelectTable(1), nn.LayerNorm(2))
    assert.is_true(count_opaque(model, batches()) >= 1)
  end)

  it("refuses layouts that disagree", function()
    local compiled = nn.compile(nn.Framewise(nn.CAddTable()))
    compiled:forward({ batch({ 2, 1 }), batch({ 2, 1 }) })
    assert.error_matches(function()
      compiled:forward({ batch({ 2, 1 }), batch({ 1, 2 }) })
    end, "the layouts disagree")
    assert.error_matches(function()
      compiled:forward({ batch({ 2, 1 }), torch.zeros(1, 4, 4) })
    end, "expected 2x2 frames")
  end)

  gpu.describe("on a GPU", function()
    it("gives the ordinary results", function()
      local model = encoder(0):add(nn.Reduce("mean", 1))
      assert.equal(0, count_opaque(model, batches(), "torch.CudaTensor"))
    end)
  end)
end)
