-- A model with parameters in 16 bits gives the results of a float one with the rounded values.
local gpu = require("spec.support.gpu")
local modules = require("spec.support.modules")
local nn = require("nn")
local torch = require("torch")

local BFLOAT16, FLOAT = "torch.BFloat16Tensor", "torch.FloatTensor"

local function chain(...)
  return modules.fill(nn.Sequential(), ...)
end

local words = torch.LongTensor({ 1, 3, 3 })

-- An expression, and its input or the sizes of one.
local CASES = {
  { "Linear(3, 2)", { 3 } },
  { "Linear(3, 2, false)", { 4, 3 } },
  { "chain(Linear(600, 500), ReLU())", { 2, 600 } }, -- three panels
  { "chain(LookupTable(5, 3), Tanh())", words },
  { "LookupTable(5, 3, 3)", words },
  { "chain(SpatialConvolution(2, 3, 3, 3), SpatialBatchNormalization(3), ReLU())", { 2, 2, 8, 8 } },
  { "SpatialFullConvolution(2, 3, 2, 2)", { 2, 3, 3 } },
  { "TemporalConvolution(3, 2, 2)", { 4, 3 } },
  { "VolumetricConvolution(1, 2, 2, 2, 2)", { 1, 3, 3, 3 } },
  { "chain(LayerNorm(3), CMul(3), CAdd(3), PReLU(), Mul(), Add(3))", { 4, 3 } },
  { "MultiHeadAttention(4, 2)", { 2, 3, 4 } },
  { "chain(SeqLSTM(4, 3), SeqGRU(3, 2))", { 2, 3, 4 } },
  { "chain(Linear(3, 4), WeightNorm(Linear(4, 3)), Cosine(3, 2))", { 4, 3 } },
}

local function build(code)
  local names = setmetatable({ chain = chain }, { __index = nn })
  return setfenv(assert(loadstring("return " .. code)), names)()
end

local function results(model, input)
  model:evaluate()
  local evaluated = model:forward(input):clone()
  model:training()
  local output = model:forward(input)
  local grad_input = model:backward(input, torch.cos(output))
  return { evaluated, output, grad_input, (select(2, model:parameters())) }
end

local function agrees_with_float(stored, computed)
  for _, case in ipairs(CASES) do
    it(("as %s gives float results for %s"):format(stored, case[1]), function()
      torch.manualSeed(1)
      local model = build(case[1]):storeParametersAs(stored)
      local input = torch.isTensor(case[2]) and case[2]
        or torch.randn(unpack(case[2])):type(computed)
      assert.equal(stored, model:parameters()[1]:type())
      local expected = results(model:clone():type(computed), input)
      for _, route in ipairs({ model:clone(), nn.compile(model) }) do
        local actual = results(route, input)
        gpu.agree(expected, actual, 1e-4)
        assert.same({ computed, computed }, { actual[2]:type(), actual[4][1]:type() })
      end
    end)
  end
end

describe("Module:storeParametersAs", function()
  agrees_with_float(BFLOAT16, FLOAT)
  agrees_with_float("torch.HalfTensor", FLOAT)

  it("drops the gradients, and keeps tied parameters tied", function()
    local lookup, head = nn.LookupTable(5, 3), nn.Linear(3, 5, false)
    local model = chain(lookup, head:share(lookup, "weight", "gradWeight"))
    model:storeParametersAs(BFLOAT16)
    assert.equal(0, head.gradWeight:nElement())
    assert.is_true(head.weight:isSetTo(lookup.weight))
    model:backward(words, model:forward(words))
    assert.is_true(head.gradWeight:isSetTo(lookup.gradWeight))
  end)

  it("lets a later clone share the dropped gradients", function()
    local layer, x = nn.Linear(2, 2):storeParametersAs(BFLOAT16), torch.FloatTensor({ 1, 2 })
    local copy = layer:clone("weight", "bias", "gradWeight", "gradBias")
    copy:backward(x, copy:forward(x):fill(1))
    assert.same({ { 1, 2 }, { 1, 2 } }, layer.gradWeight:totable())
  end)

  it("is differentiated by autograd, and stays as it is stored", function()
    local autograd = require("autograd")
    local model = chain(nn.Bottle(nn.Linear(3, 4)), nn.SeqGRU(4, 2)):storeParametersAs(BFLOAT16)
    local f, params = autograd.functionalize(model)
    local x = torch.randn(2, 2, 3):float()
    local actual = autograd(function(all)
      return torch.sum(f(all[1], all[2]))
    end)({ params, x })
    local plain = model:clone():float()
    plain:zeroGradParameters()
    gpu.agree(plain:backward(x, plain:forward(x):clone():fill(1)), actual[2], 1e-5)
    gpu.agree(select(2, plain:parameters()), actual[1], 2 ^ -8)
    assert.equal(params[1], model:parameters()[1])
  end)

  it("leaves alone a parameter that a module in Lua shares", function()
    local linear, cosine = nn.Linear(3, 3), nn.Cosine(3, 3)
    chain(linear, cosine:share(linear, "weight")):storeParametersAs(BFLOAT16)
    assert.same({ FLOAT, BFLOAT16 }, { linear.weight:type(), linear.bias:type() })
    assert.is_true(cosine.weight:isSetTo(linear.weight))
  end)

  it("rounds the steps of updateParameters", function()
    local layer, x = nn.Mul():storeParametersAs(BFLOAT16), torch.FloatTensor({ 1 })
    layer.weight:fill(1)
    layer:updateParameters(1)
    layer:backward(x, layer:forward(x))
    layer:updateParameters(0.251)
    assert.equal(0.75, layer.weight[1])
  end)

  it("still refuses other mixtures of types", function()
    local layer = nn.Linear(2, 2):storeParametersAs(BFLOAT16)
    assert.error_matches(function()
      layer:forward(torch.DoubleTensor(2))
    end, "the input is Double, but weight is BFloat16")
    assert.error_matches(function()
      layer:forward(torch.BFloat16Tensor(2))
    end, "expected Float or Double elements, got BFloat16")
    assert.error_matches(function()
      nn.Linear(2, 2):forward(torch.FloatTensor(2))
    end, "the input is Float, but weight is Double")
  end)

  it("refuses a type that is not a 16-bit one", function()
    for _, name in ipairs({ "torch.ShortTensor", "torch.HalfStorage", "bfloat16", 16 }) do
      assert.error_matches(function()
        nn.Linear(2, 2):storeParametersAs(name)
      end, "a type such as torch.BFloat16Tensor")
    end
  end)
end)

describe("nn.compile", function()
  it("keeps the type of a BFloat16 input that layers only rearrange", function()
    local model = chain(nn.View(2, 2), nn.Transpose({ 1, 2 }), nn.Narrow(1, 2, 1))
    local compiled, x = nn.compile(model), torch.BFloat16Tensor({ 1, 2, 3, 4 })
    local output = compiled:forward(x)
    assert.same({ BFLOAT16, { { 2, 4 } } }, { output:type(), output:totable() })
    local gradient = compiled:backward(x, output)
    assert.same({ BFLOAT16, { 0, 2, 0, 4 } }, { gradient:type(), gradient:totable() })
  end)
end)

gpu.describe("Module:storeParametersAs", function()
  agrees_with_float("torch.CudaBFloat16Tensor", "torch.CudaTensor")
end)

gpu.describe("Module:storeParametersAs under bf16 activations", function()
  it("gives the results of float parameters", function()
    local model = chain(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
    model:storeParametersAs("torch.CudaBFloat16Tensor")
    local input = torch.randn(3, 4):cuda()
    local expected = results(nn.compile(model:clone():cuda(), { bf16 = true }), input)
    gpu.agree(expected, results(nn.compile(model, { bf16 = true }), input), 1e-6)
  end)
end, "bf16")
