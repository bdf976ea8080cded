local autograd = require("autograd")
local nn = require("nn")
local torch = require("torch")

local INF = math.huge

local function assert_close(expected, actual)
  actual = actual:contiguous():view(-1)
  assert.equal(#expected, actual:size(1))
  for i, value in ipairs(expected) do
    local close = actual[i] == value or math.abs(actual[i] / value - 1) < 1e-5
    assert(close, ("element %d is %g, not %g"):format(i, actual[i], value))
  end
end

for kind, huge in pairs({ ["torch.FloatTensor"] = 3e38, ["torch.DoubleTensor"] = 1.7e308 }) do
  local function T(values)
    return torch.DoubleTensor(values):type(kind)
  end

  describe("in a " .. kind, function()
    local extremes = { -INF, -huge, -1e15, -1e-30, 0, 1e-30, 1e15, huge, INF }

    it("a gated activation is 0 far to the left, and its input far to the right", function()
      for _, layer in ipairs({ nn.GELU(), nn.GELU("tanh"), nn.SiLU() }) do
        local x = T(extremes)
        assert_close({ 0, 0, 0, -5e-31, 0, 5e-31, 1e15, huge, INF }, layer:type(kind):forward(x))
        assert_close({ 0, 0, 0, 0.5, 0.5, 0.5, 1, 1, 1 }, layer:backward(x, x:clone():fill(1)))
      end
    end)

    it("no activation that has a limit makes NaN", function()
      local names = "Abs Exp Square Tanh Sigmoid LogSigmoid SoftSign TanhShrink HardShrink "
        .. "SoftShrink SoftPlus Threshold ReLU HardTanh ReLU6 LeakyReLU ELU PReLU"
      for name in names:gmatch("%S+") do
        local layer, x = nn[name]():type(kind), T(extremes)
        local both = layer:forward(x):cat(layer:updateGradInput(x, x:clone():fill(1)))
        assert(both:eq(both):all(), name)
      end
    end)

    it("a power has no derivative of NaN at 0", function()
      local got = autograd(function(p)
        return torch.cpow(p.base, p.exponent):sum()
      end)({ base = T({ 0, 0, 0, 3 }), exponent = T({ 2, 1, 0, 2 }) })
      assert_close({ 0, 1, 0, 6 }, got.base)
      assert_close({ 0, 0, 0, 9 * math.log(3) }, got.exponent)
    end)

    it("the derivative of atan2 survives squares that leave the type", function()
      local got = autograd(function(x)
        return torch.atan2(x, T({ 4e-30, 4e30 })):sum()
      end)(T({ 3e-30, 3e30 }))
      assert_close({ 0.16e30, 0.16e-30 }, got)
    end)

    for _, scale in ipairs({ 1e-25, 1e-7, 1e25 }) do
      local a, b = T({ { 3, 4 } }):mul(scale), T({ { 1, 0 } }):mul(scale)
      local across = { 0.128 / scale, -0.096 / scale } -- the derivative of a[1] / |a|

      it("cosines and directions are the same at a scale of " .. scale, function()
        local distance = nn.CosineDistance():type(kind)
        assert_close({ 0.6 }, distance:forward({ a, b }))
        assert_close(across, distance:backward({ a, b }, T({ 1 }))[1])

        local cosine = nn.Cosine(2, 1):type(kind)
        cosine.weight:copy(b)
        assert_close({ 0.6 }, cosine:forward(a))

        local criterion = nn.CosineEmbeddingCriterion():type(kind)
        assert.near(0.6, criterion:forward({ a, b }, T({ -1 })), 1e-6)
        assert_close(across, criterion:backward({ a, b }, T({ -1 }))[1])

        local normalize = nn.Normalize(2):type(kind)
        assert_close({ 0.6, 0.8 }, normalize:forward(a))
        assert_close(across, normalize:backward(a, T({ { 1, 0 } })))
      end)

      it("a distance has a gradient of length 1 at a scale of " .. scale, function()
        local pairwise, pair = nn.PairwiseDistance(2):type(kind), { a, a * 0 }
        pairwise:forward(pair)
        assert_close({ 0.6, 0.8 }, pairwise:backward(pair, T({ 1 }))[1])

        local euclidean = nn.Euclidean(2, 1):type(kind)
        euclidean.weight:zero()
        euclidean:forward(a)
        assert_close({ 0.6, 0.8 }, euclidean:backward(a, T({ { 1 } })))
      end)
    end

    it("a vector of zeros has a cosine and a direction of 0", function()
      local zeros = T({ { 0, 0 } })
      assert_close({ 0 }, nn.CosineDistance():type(kind):forward({ zeros, T({ { 3, 4 } }) }))
      assert_close({ 0, 0 }, nn.Normalize(2):type(kind):forward(zeros))
    end)
  end)
end
