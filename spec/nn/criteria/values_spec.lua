local nn = require("nn")
local torch = require("torch")

local T, log = torch.Tensor, math.log

describe("the loss of", function()
  local LOGS = T({ { -1, -2, -3 }, { -4, -5, -6 } })
  -- stylua: ignore
  for _, case in ipairs({
    { "the mean square", nn.MSECriterion(), T({ 1, 3 }), T({ 0, 1 }), 2.5 },
    { "the summed square", nn.MSECriterion(false), T({ 1, 3 }), torch.ByteTensor({ 0, 1 }), 5 },
    { "measured from a number", nn.AbsCriterion(), T({ 1, 4 }), 2, 1.5 },
    { "square, then linear", nn.SmoothL1Criterion(false), T({ 0.5, -3 }), 0, 0.125 + 2.5 },
    { "weighted by column", nn.BCECriterion(T({ 1, 3 }), false), T({ { 0.5, 0.75 } }), T({ 1, 0 }),
      log(2) + 3 * log(4) },
    { "finite when sure and wrong", nn.BCECriterion(), T({ 0 }), 1, -log(1e-12) },
    { "finite for huge logits", nn.MultiLabelSoftMarginCriterion(), T({ -1e3, 1e3 }), 1, 500 },
    { "finite for huge margins", nn.SoftMarginCriterion(), T({ -1e3 }), 1, 1e3 },
    { "0 where the target is", nn.DistKLDivCriterion(), T({ -1 / 0, -2 }), T({ 0, 1 }), 1 },
    { "the shortfall", nn.MarginCriterion(2), T({ 3, 1 }), T({ 1, -1 }), 1.5 },
    { "near or far", nn.HingeEmbeddingCriterion(2), T({ 3, 0.5 }), T({ 1, -1 }), 2.25 },
    { "a weighted mean", nn.ClassNLLCriterion(T({ 1, 1, 3 })), LOGS, T({ 1, 3 }), 19 / 4 },
    { "blind to ignoreIndex", nn.ClassNLLCriterion(nil, true, 0), LOGS, T({ 0, 2 }), 5 },
    { "0 when all is ignored", nn.ClassNLLCriterion(), LOGS, T({ -100, -100 }), 0 },
    { "finite for huge logits", nn.CrossEntropyCriterion(), T({ 1e4, -1e4 }), 2, 2e4 },
    { "blind to sizes of 1", nn.CrossEntropyCriterion(), torch.ones(2, 3, 1, 1), torch.ones(2, 1),
      log(3) },
    { "taken at each pixel", nn.SpatialClassNLLCriterion(), LOGS:view(1, 2, 1, 3),
      T({ 2, 1, 2 }):view(1, 1, 3), 4 },
    { "from the weighted target", nn.WeightedMSECriterion(T({ 2 })), T({ 1 }), T({ 2 }), 9 },
    { "from the centre", nn.SpatialAutoCropMSECriterion(), torch.zeros(1, 1, 1),
      torch.range(1, 9):view(1, 3, 3), 25 },
    { "from the corner", nn.ClassSimplexCriterion(2), T({ 1, 0 }), 2, 2 },
    { "the sum of magnitudes", nn.L1Cost(), LOGS, false, 21 },
    { "over the other classes", nn.MultiMarginCriterion(), T({ 1, 2, 4 }), 2, 1 },
    { "over the classes before a 0", nn.MultiLabelMarginCriterion(), T({ 1, 2, 4 }),
      T({ 1, 0, 3 }), 2 },
    { "the shortfall", nn.MarginRankingCriterion(), { T({ 1, 5 }), T({ 2, 2 }) }, 1, 1 },
    { "the shortfall", nn.L1HingeEmbeddingCriterion(5), { T({ 1, 1 }), T({ 2, 3 }) }, -1, 2 },
    { "1 less the cosine", nn.CosineEmbeddingCriterion(), { T({ 3, 4 }), T({ 2, 0 }) }, 1, 0.4 },
    { "finite when far apart", nn.DistanceRatioCriterion(), { T({ 3e3 }), T({ 2e3 }) }, 0, 1e3 },
    { "a weighted sum", nn.ParallelCriterion(true):add(nn.MSECriterion(), 2):add(nn.AbsCriterion()),
      { T({ 3 }), T({ 5 }) }, T({ 1 }), 12 },
  }) do
    local behaviour, criterion, input, target, expected = unpack(case)
    it(torch.type(criterion) .. " is " .. behaviour, function()
      assert.near(expected, criterion:forward(input, target), 1e-9)
      assert.near(expected, criterion.output, 1e-9)
    end)
  end
end)

describe("a refusal", function()
  local X = torch.zeros(2, 3)
  -- stylua: ignore
  for _, case in ipairs({
    { nn.MSECriterion(), X, torch.zeros(3), "the input is 2x3, but the target is 3" },
    { nn.MSECriterion(), X, false, "target" },
    { nn.BCECriterion(), T({ 0.5, 1.5 }), 1, "1.5, which is not between 0 and 1" },
    { nn.BCECriterion(torch.ones(2)), X, X, "the weights are 2" },
    { nn.ClassNLLCriterion(), X, T({ 1, 4 }), "4.*3" },
    { nn.ClassNLLCriterion(torch.ones(4)), X, T({ 1, 1 }), "4 weights for 3 classes" },
    { nn.CrossEntropyCriterion(), X, 1, "each of 2 samples" },
    { nn.CrossEntropyCriterion(), torch.zeros(2, 3, 3), X:t(), "got 2x3x3" },
    { nn.SpatialClassNLLCriterion(), torch.zeros(1, 4, 2, 3), torch.ones(1, 3, 2), "1x2x3" },
    { nn.MultiMarginCriterion(), X, T({ 0, 1 }), "the target is 0, but the classes are 1 to 3" },
    { nn.MultiLabelMarginCriterion(), X, X + 4, "the target is 4" },
    { nn.ClassSimplexCriterion(4), X, T({ 1, 1 }), "expected 4 values" },
    { nn.WeightedMSECriterion(torch.ones(2)), X, X, "samples of 2 elements" },
    { nn.CosineEmbeddingCriterion(), { X, X[1] }, 1, "a second torch.DoubleTensor of 6" },
    { nn.ParallelCriterion():add(nn.L1Cost()):add(nn.L1Cost()), { X }, {}, "a table of 2" },
  }) do
    local criterion, input, target, message = unpack(case)
    it(("by %s says %q"):format(torch.type(criterion), message), function()
      assert.error_matches(function()
        criterion:forward(input, target)
      end, torch.type(criterion) .. ".*" .. message)
    end)
  end
end)

describe("nn.CrossEntropyCriterion", function()
  local logits, classes = T({ { 0, 0 }, { 0, log(3) } }), T({ 1, 2 })
  local slopes = T({ { -0.5, 0.5 }, { 0.25, -0.25 } }) / 2

  it("follows its own sizeAverage and the settings of its nll", function()
    local criterion = nn.CrossEntropyCriterion()
    criterion.sizeAverage = false
    assert.near(log(2) + log(4 / 3), criterion:forward(logits, classes), 1e-12)
    criterion.nll.sizeAverage, criterion.nll.weights = true, T({ 1, 0 })
    assert.near(log(2), criterion:forward(logits, classes), 1e-12)
    criterion.nll.weights, criterion.nll.ignoreIndex = nil, 1
    assert.near(log(4 / 3), criterion:forward(logits, classes), 1e-12)
  end)

  it("takes the gradient at the input given, whatever came before", function()
    local criterion = nn.CrossEntropyCriterion()
    assert.near(0, criterion:backward(logits, classes):dist(slopes), 1e-12)
    criterion:forward(logits + 5, classes)
    assert.near(0, criterion:backward(logits, classes):dist(slopes), 1e-12)
    local reused = logits * 2
    criterion:forward(reused, classes)
    assert.near(0, criterion:backward(reused:copy(logits), classes):dist(slopes), 1e-12)
  end)
end)

describe("nn.ClassNLLCriterion", function()
  it("also returns the summed weight of the targets", function()
    assert.same({ 2, 3 }, { nn.ClassNLLCriterion(T({ 1, 3 })):forward(T({ -1, -2 }), 2) })
  end)
end)

describe("nn.ClassSimplexCriterion", function()
  it("has unit corners equally far apart, and predicts the nearest", function()
    local criterion = nn.ClassSimplexCriterion(4)
    local cosines = torch.eye(4):mul(4 / 3):add(-1 / 3)
    assert.near(0, criterion:getPredictions(criterion.simplex):dist(cosines), 1e-12)
    assert.same({ 1, 2, 3, 4 }, criterion:getTopPrediction(criterion.simplex):totable())
  end)
end)

describe("nn.ModuleCriterion", function()
  it("takes the gradient at the input given, whatever came before", function()
    local criterion = nn.ModuleCriterion(nn.MSECriterion(), nn.Square(), nn.Abs())
    criterion:forward(T({ 5 }), T({ 7 }))
    assert.equal(2 * (4 - 1) * 4, criterion:backward(T({ 2 }), T({ -1 }))[1])
  end)

  it("leaves the target's module unconverted without castTarget", function()
    local criterion = nn.ModuleCriterion(nn.MSECriterion(), nn.Tanh(), nn.Tanh(), false):float()
    assert.equal("torch.FloatTensor", torch.type(criterion.inputModule.output))
    assert.equal("torch.DoubleTensor", torch.type(criterion.targetModule.output))
  end)
end)

describe("nn.CriterionTable", function()
  it("is a module over {input, target}", function()
    local module, input = nn.CriterionTable(nn.MSECriterion()), { T({ 4 }), T({ 1 }) }
    assert.equal(9, module:forward(input))
    assert.same({ 6 }, module:backward(input, 1)[1]:totable())
  end)
end)
