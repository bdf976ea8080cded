local autograd = require("autograd")
local derivatives = require("spec.support.derivatives")
local torch = require("torch")
local tree = require("torch.support.tree")

local T = torch.Tensor

local function randomized(params)
  return tree.map(function(tensor)
    return tensor:uniform(-1, 1)
  end, params)
end

describe("autograd's ready-made parts", function()
  before_each(function()
    torch.manualSeed(1)
  end)

  for _, kind in ipairs({ "", "LSTM", "GRU", "FW" }) do
    it(("go on from the state that a Recurrent%sNetwork returned"):format(kind), function()
      local options = { inputFeatures = 2, hiddenFeatures = 3, outputType = "all" }
      local f, params = autograd.model["Recurrent" .. kind .. "Network"](options)
      local x = torch.randn(2, 4, 2)
      local _, state = f(randomized(params), x:narrow(2, 1, 2))
      assert.near(0, f(params, x:narrow(2, 3, 2), state):dist(f(params, x):narrow(2, 3, 2)), 1e-12)
      derivatives.check(function(p)
        return (f(p, x))
      end, params)
    end)
  end

  it("size a classifier to its convolutions", function()
    local spatial = { hiddenFeatures = { 2 }, poolings = { 2 }, kernelSize = 3 }
    local f, params = autograd.model.AlexNet(1, 4, 4, spatial, { hiddenFeatures = { 5, 3 } })
    assert.same({ 5, 2 * 2 * 2 }, params[2][1]:size():totable())
    assert.same({ 6, 3 }, f(params, torch.randn(6, 1, 4, 4)):size():totable())
  end)

  it("normalise each row", function()
    local f, params = autograd.module.LayerNormalization({ nOutputs = 2 })
    assert.same({ { -1, 1 }, { 1, -1 } }, f(params, T({ { 1, 3 }, { 9, 1 } }), 0):totable())
  end)

  it("normalise by the statistics of what the mask keeps", function()
    local f, params, state =
      autograd.module.MaskedBatchNormalization({ nOutputs = 1, momentum = 1 })
    local y = f(params, T({ { 1 }, { 3 }, { 50 } }), T({ { 1 }, { 1 }, { 0 } }), state, 0)
    assert.same({ { -0.1, 0.1, 0 }, 2 }, { y:view(-1):totable(), state.running_mean:sum() })
  end)

  it("attend evenly before training", function()
    local options = { hiddenFeatures = 1, subjectFeatures = 1, subjectChoices = 2 }
    local f, params = autograd.module.SoftAttention(options)
    assert.near(3, f(params, T({ { 2, 4 } }), T({ 1 }))[1], 1e-12)
  end)

  it("give losses their values", function()
    local loss, target = autograd.loss, autograd.util.oneHot(T({ 1 }), 2)[1]
    assert.near(math.log(2), loss.crossEntropy(T({ 3, 3 }), target), 1e-12)
    assert.near(2 * math.log(2), loss.binaryCrossEntropy(T({ 0, 0 }), target), 1e-12)
    assert.equal(5, (loss.leastSquares(T({ 0, 2 }), target)))
    assert.equal(3, (loss.margin(T({ 0, 2 }), target)))
  end)

  it("step tensors and numbers by a method of optim", function()
    local params = { w = T({ 1 }), k = 2 }
    local df = autograd(function(p)
      return p.w:sum() * p.k
    end)
    autograd.optim.sgd(df, { learningRate = 0.5 }, params)()
    assert.same({ 0, 1.5 }, { params.w[1], params.k })
  end)
end)
