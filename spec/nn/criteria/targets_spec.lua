local files = require("spec.support.files")
local gpu = require("spec.support.gpu")
local nn = require("nn")
local torch = require("torch")

local T, log = torch.Tensor, math.log
local X = T({ { 0.1, 0.2, 0.3 }, { 0.4, 0.5, 0.6 } })

local function refuses(message, criterion, input, target)
  files.refuses(message, criterion.forward, criterion, input, target)
end

describe("a criterion's target", function()
  it("may be flattened or regrouped, but not permuted", function()
    for _, criterion in ipairs({
      nn.MSECriterion(),
      nn.BCECriterion(),
      nn.WeightedMSECriterion(X[1]),
    }) do
      local loss = criterion:forward(X, X)
      assert.equal(loss, criterion:forward(X, X:view(6)))
      assert.equal(loss, criterion:forward(X, X:view(2, 1, 3)))
      refuses("3x2", criterion, X, X:t())
    end
    assert.equal(0, nn.MSECriterion():forward(torch.ones(6, 4), torch.ones(2, 12)))
    refuses("2x4x3", nn.AbsCriterion(), torch.ones(2, 3, 4), torch.ones(2, 4, 3))
    refuses("3x2", nn.MultiLabelMarginCriterion(), X, torch.ones(3, 2))
    refuses("3x2", nn.MarginRankingCriterion(), { X, X }, torch.ones(3, 2))
    refuses("3x2", nn.CosineEmbeddingCriterion(), { X, X:t() }, 1)
  end)

  it("may be soft, but not out of range", function()
    assert.near(log(2), nn.BCECriterion():forward(T({ 0.5, 0.5 }), T({ 0.1, 1 + 1e-7 })), 1e-9)
    refuses("target holds 2, which is not between 0 and 1", nn.BCECriterion(), X[1], T({ 1, 2, 1 }))
    refuses("target holds -1", nn.MultiLabelSoftMarginCriterion(), X, -1)
    refuses("target holds 2", nn.BCECriterion(), X[1], torch.LongTensor({ 1, 2, 1 }))
    refuses("target holds 2, which is not between -1", nn.HingeEmbeddingCriterion(), X, 2)
    refuses("target holds 2", nn.CosineEmbeddingCriterion(), { X, X }, T({ 1, 2 }))
    refuses("target holds 2", nn.L1HingeEmbeddingCriterion(), { X[1], X[2] }, 2)
  end)

  it("names whole classes", function()
    refuses("a fraction of 0.5", nn.CrossEntropyCriterion(), X, T({ 1, 2.5 }))
    refuses("a fraction of 0.5", nn.MultiMarginCriterion(), X, T({ 1, 2.5 }))
    assert.near(-0.3, nn.ClassNLLCriterion():forward(X, T({ 1, 2 + 1e-6 })), 1e-12)
  end)
end)

gpu.describe("a criterion's target", function()
  it("is refused there too when out of range", function()
    local x = X:cuda()
    for _, name in ipairs({ "BCE", "MultiLabelSoftMargin", "HingeEmbedding" }) do
      local criterion = nn[name .. "Criterion"]():cuda()
      local hard = x:clone():round()
      assert.near(criterion:forward(x, hard:double()), criterion:forward(x, hard), 1e-6)
      refuses("target holds 2", criterion, x, hard + 1)
    end
  end)
end)

describe("ignoreIndex", function()
  local function assert_ignores(criterion, shape)
    local loss = criterion:forward(shape(X:narrow(1, 2, 1)), T({ 3 }):view(1, 1, 1))
    local gradient = criterion:backward(shape(X:narrow(1, 2, 1)), T({ 3 }):view(1, 1, 1)):clone()
    assert.near(loss, criterion:forward(shape(X), T({ 0, 3 }):view(2, 1, 1)), 1e-12)
    local both = criterion:backward(shape(X), T({ 0, 3 }):view(2, 1, 1))
    assert.near(0, both[1]:norm() + both[2]:dist(gradient[1]), 1e-12)
    assert.equal(0, (criterion:forward(shape(X), torch.zeros(2, 1, 1))))
  end

  for _, name in ipairs({ "ClassNLL", "CrossEntropy", "SpatialClassNLL", "SpatialCrossEntropy" }) do
    local function shape(rows)
      return name:find("Spatial") and rows:view(-1, 3, 1, 1) or rows
    end

    it("is an argument and a field of " .. name, function()
      local class = nn[name .. "Criterion"]
      local own, inner = class(), class(T({ 1, 2, 3 }))
      own.ignoreIndex = 0
      (inner.nll or inner).ignoreIndex = 0
      for _, criterion in ipairs({ class(nil, true, 0), own, inner }) do
        assert_ignores(criterion:clone():float():double(), shape)
        assert_ignores(criterion, shape)
      end
    end)
  end

  it("is a field of the other criteria of classes", function()
    for _, criterion in ipairs({ nn.MultiMarginCriterion(), nn.ClassSimplexCriterion(3) }) do
      criterion.ignoreIndex = 0
      assert_ignores(criterion, torch.Tensor)
    end
  end)
end)

describe("nn.ParallelCriterion", function()
  it("takes criteria by name", function()
    local criterion = nn.ParallelCriterion({ a = nn.MSECriterion() }):add(nn.AbsCriterion(), 2, "b")
    local input, target = { a = T({ 3 }), b = T({ 5 }), c = T({ 1 }) }, { a = 0, b = 1 }
    local loss, gradient = criterion:forward(input, target), criterion:backward(input, target)
    assert.same({ 9 + 2 * 4, 6, 2, 0 }, { loss, gradient.a[1], gradient.b[1], gradient.c[1] })
    refuses('a table with "b" as the input', criterion, { a = T({ 3 }) }, target)
  end)

  it("takes a list, and no lone criterion", function()
    local criterion = nn.ParallelCriterion({ nn.MSECriterion(), nn.AbsCriterion() }, true)
    assert.equal(9 + 5, criterion:forward({ T({ 3 }), T({ 5 }) }, 0))
    files.refuses("a table of criteria", nn.ParallelCriterion, nn.MSECriterion())
  end)
end)
