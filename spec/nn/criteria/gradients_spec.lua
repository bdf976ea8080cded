local nn = require("nn")
local torch = require("torch")

local T = torch.Tensor
local X = T({ { 0.3, -1.4, 2.1 }, { -0.6, 0.8, 0.15 } })
local Y = T({ { 0.9, 0.4, -0.7 }, { -0.2, 1.3, 2.5 } })
local P, Q = torch.sigmoid(X), torch.sigmoid(Y)
local SIGNS, CLASSES, WEIGHTS = torch.sign(Y), T({ 2, 3 }), T({ 0.5, 2, 1.5 })
local IMAGES = torch.range(1, 24):sin():view(2, 3, 2, 2)
local PIXELS = T({ 1, 2, 3, 1, 2, 2, 3, 1 }):view(2, 2, 2)

local function with(criterion, ...)
  for i, part in ipairs({ ... }) do
    criterion:add(part, i / 4)
  end
  return criterion
end

-- stylua: ignore
local CASES = {
  { nn.MSECriterion(), X, Y },
  { nn.AbsCriterion(), X, Y },
  { nn.SmoothL1Criterion(), X, Y },
  { nn.BCECriterion(WEIGHTS), P, Q },
  { nn.MultiLabelSoftMarginCriterion(WEIGHTS), X, Q },
  { nn.DistKLDivCriterion(), X, Q },
  { nn.SoftMarginCriterion(), X, SIGNS },
  { nn.MarginCriterion(0.5), X, SIGNS },
  { nn.HingeEmbeddingCriterion(), X, SIGNS },
  { nn.ClassNLLCriterion(WEIGHTS), X, CLASSES },
  { nn.CrossEntropyCriterion(WEIGHTS), X, CLASSES },
  { nn.SpatialClassNLLCriterion(WEIGHTS), IMAGES, PIXELS },
  { nn.WeightedMSECriterion(WEIGHTS), X, Y },
  { nn.SpatialAutoCropMSECriterion(), IMAGES, torch.range(1, 120):cos():view(2, 3, 4, 5) },
  { nn.ClassSimplexCriterion(3), X, CLASSES },
  { nn.L1Cost(), X },
  { nn.MultiMarginCriterion(), X, CLASSES },
  { nn.MultiMarginCriterion(2, WEIGHTS, 0.5), X[1], 2 },
  { nn.MultiLabelMarginCriterion(), X, T({ { 2, 1, 0 }, { 3, 0, 1 } }) },
  { nn.MarginRankingCriterion(), { X, Y }, SIGNS },
  { nn.L1HingeEmbeddingCriterion(), { X[1], Y[1] }, 1 },
  { nn.L1HingeEmbeddingCriterion(9), { X[1], Y[1] }, -1 },
  { nn.CosineEmbeddingCriterion(0.1), { X, Y }, T({ 1, -1 }) },
  { nn.DistanceRatioCriterion(), { X, Y } },
  { with(nn.MultiCriterion(), nn.MSECriterion(), nn.AbsCriterion()), X, Y },
  { with(nn.ParallelCriterion(), nn.MSECriterion(), nn.ClassNLLCriterion()),
    { X, Y }, { P, CLASSES } },
  { nn.ModuleCriterion(nn.MSECriterion(), nn.Tanh(), nn.Sigmoid()), X, Y },
}

local function map(value, fn)
  if type(value) == "table" then return { map(value[1], fn), map(value[2], fn) } end
  return torch.isTensor(value) and fn(value) or value
end

local function listed(value)
  return type(value) == "table" and value or { value }
end

local function strided_float(tensor)
  local sizes = tensor:size():totable()
  table.insert(sizes, 2)
  return torch.FloatTensor(torch.LongStorage(sizes)):select(#sizes, 1):copy(tensor)
end

for _, case in ipairs(CASES) do
  local original, target = case[1], case[3]
  describe(torch.type(original), function()
    for _, average in ipairs({ true, false }) do
      it("has the slope of its loss, with sizeAverage = " .. tostring(average), function()
        local criterion, input = original:clone(), map(case[2], torch.Tensor.clone)
        criterion.sizeAverage = average
        local _, gradients = criterion(input, target)
        gradients = listed(map(gradients, torch.Tensor.clone))
        for k, tensor in ipairs(listed(input)) do
          assert.is_true(tensor:isSameSizeAs(gradients[k]))
          assert.is_true(gradients[k]:norm() > 0)
          local flat = tensor:view(-1)
          for i = 1, flat:size(1) do
            local centre = flat[i]
            flat[i] = centre + 1e-6
            local above = criterion:forward(input, target)
            flat[i] = centre - 1e-6
            local below = criterion:forward(input, target)
            flat[i] = centre
            assert.near((above - below) / 2e-6, gradients[k]:view(-1)[i], 1e-6)
          end
        end
      end)
    end

    it("gives the same on strided floats, after use in double", function()
      local criterion = original:clone()
      local loss, gradients = criterion(case[2], target)
      gradients = listed(map(gradients, torch.Tensor.clone))
      criterion:float()(map(case[2], strided_float), map(target, strided_float))
      assert.near(loss, criterion.output, 1e-5)
      for k, gradient in ipairs(listed(criterion.gradInput)) do
        assert.equal("torch.FloatTensor", torch.type(gradient))
        assert.near(0, gradients[k]:dist(gradient:double()), 1e-5)
      end
    end)

    it("names a criterion when it refuses an empty input", function()
      assert.error_matches(function()
        original:clone():forward(T(), target)
      end, "nn%.%w+")
    end)
  end)
end
