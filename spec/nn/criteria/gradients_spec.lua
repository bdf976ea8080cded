local gradients = require("spec.support.gradients")
local nn = require("nn")
local torch = require("torch")
local values = require("nn.values")

local T, FLOAT = torch.Tensor, "torch.FloatTensor"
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
  { nn.SpatialCrossEntropyCriterion(WEIGHTS), IMAGES, PIXELS },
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

for _, case in ipairs(CASES) do
  local criterion, input, target = case[1], case[2], case[3] or 0
  local name = torch.type(criterion)
  for _, average in ipairs({ true, false }) do
    local function make()
      local copy = criterion:clone()
      copy.sizeAverage = average
      return copy
    end
    gradients.describe({
      { name .. (average and ", mean" or ", sum"), make, input, target = target },
    })
  end

  describe(name, function()
    it("gives the same loss in float, after use in double", function()
      local used = criterion:clone()
      local loss = used:forward(input, target)
      local floats = nn.utils.recursiveType(torch.deserialize(torch.serialize(input)), FLOAT)
      local truth = used.targetModule and target:float() or target
      local single, gradient = used:float():forward(floats, truth), used:backward(floats, truth)
      assert.near(loss, single, 1e-5)
      assert.equal(FLOAT, torch.type(type(gradient) == "table" and gradient[2] or gradient))
    end)

    if
      type(input) == "table" and input[1]:dim() > 1 or torch.isTensor(input) and input:dim() > 1
    then
      it("has terms from which two halves of a batch add up to the whole", function()
        local function sums(first, count)
          local function part(value)
            return values.map_tensors(value, function(tensor)
              return tensor:narrow(1, first, count)
            end)
          end
          local totals = {}
          for i, term in ipairs(criterion:clone():_terms(part(input), part(target), count)) do
            totals[i] = { term.loss * (term.divisor or 1), term.divisor or 0 }
          end
          return T(totals)
        end
        assert.near(0, sums(1, 2):dist(sums(1, 1) + sums(2, 1)), 1e-12)
      end)
    end

    it("refuses an empty input under a class's name", function()
      assert.error_matches(function()
        criterion:clone():forward(T(), target)
      end, "nn%.%w+")
    end)
  end)
end
