---Criteria whose input is a table of two tensors, {a, b}.
local common = require("nn.criteria.common")
local define = require("nn.define")
local formula = require("nn.formula")
local predictions = require("nn.criteria.predictions")
local stored = require("nn.stored")
local torch = require("torch")

---Returns the loss, and a function that returns its gradients in `a` and in `b`.
---@alias nn.PairLoss fun(self: any, a: torch.Tensor, b: torch.Tensor, t: any): number, function

local FIRST_SIZE = common.mean_over(function(_, input)
  return input[1]:size(1)
end)

local ROWS = common.mean_over(function(self, input)
  return common.rows(self, input[1]):size(1)
end)

---Gives a class its methods.
---@param class table
---@param divisor function
---@param measure nn.PairLoss
local function implement(class, divisor, measure)
  class.divisor, class._predictions = divisor, predictions.refuse

  function class.updateOutput(self, input, target)
    local a, b = common.pair(self, input)
    self.output = measure(self, a, b, target)
    return self.output
  end

  function class.updateGradInput(self, input, target)
    local a, b = common.pair(self, input)
    local _, gradients = measure(self, a, b, target)
    local kept = type(self.gradInput) == "table" and self.gradInput or {}
    for i, gradient in ipairs({ gradients() }) do
      kept[i] = common.store(kept[i], input[i], gradient)
    end
    self.gradInput = kept
    return kept
  end
end

---@param self table
---@param margin? number
---@param sizeAverage? boolean
local function initialize(self, margin, sizeAverage)
  common.initialize(self, sizeAverage)
  self.margin, self.gradInput = margin, { torch.Tensor(), torch.Tensor() }
end

---`nn.MarginRankingCriterion([margin])` takes {a, b}, and wants a above b where the target is 1 and
---below it where it is -1: max(0, margin - t (a - b)). The margin is 1 by default.
---Shapes: input `{N, N}`, target `N` or a number
---@class nn.MarginRankingCriterion: nn.Criterion
local MarginRanking = define("nn.MarginRankingCriterion", "nn.Criterion")
MarginRanking.__upgrade = stored.off_if_missing("sizeAverage")

---@param margin? number 1 by default
function MarginRanking:__init(margin)
  initialize(self, margin or 1)
end

implement(MarginRanking, FIRST_SIZE, function(self, a, b, target)
  local signs = common.copy_target(self, a.new(a:size()), target)
  local excess = (b - a):cmul(signs):add(self.margin)
  local factor = common.factor(self, a:size(1))
  return factor * torch.cmax(excess, 0):sum(),
    function()
      local grads = excess:ge(excess, 0):cmul(signs):mul(factor)
      return -grads, grads
    end
end)

---`nn.L1HingeEmbeddingCriterion([margin])` takes two vectors at an L1 distance d. It is d if the
---target is 1, and max(0, margin - d) if it is -1. The margin is 1 by default.
---Shapes: input `{D, D}`, target a number
---@class nn.L1HingeEmbeddingCriterion: nn.Criterion
local L1HingeEmbedding = define("nn.L1HingeEmbeddingCriterion", "nn.Criterion")

---@param margin? number 1 by default
function L1HingeEmbedding:__init(margin)
  initialize(self, margin or 1)
end

implement(L1HingeEmbedding, common.summed, function(self, a, b, target)
  local sign = common.copy_target(self, torch.DoubleTensor(1), target)[1]
  common.check_range(self, "target", sign, -1)
  local similar, distance = sign > 0, a:dist(b, 1)
  local derivative = similar and 1 or distance > self.margin and 0 or -1
  return similar and distance or derivative * (distance - self.margin),
    function()
      -- Equal elements count as a above b, so that two equal vectors can be pushed apart.
      local grads = a.new():ge(a, b):mul(2 * derivative):add(-derivative)
      return grads, -grads
    end
end)

---`nn.CosineEmbeddingCriterion([margin])` takes two vectors, or two batches of them, with a cosine
---c. It is 1 - c where the target is 1, and max(0, c - margin) where it is -1. The margin is 0 by
---default.
---Shapes: input `{[N x] D, [N x] D}`, target `N` or a number
---@class nn.CosineEmbeddingCriterion: nn.Criterion
local CosineEmbedding = define("nn.CosineEmbeddingCriterion", "nn.Criterion")
CosineEmbedding.__upgrade = stored.off_if_missing("sizeAverage")

---@param margin? number 0 by default
function CosineEmbedding:__init(margin)
  initialize(self, margin or 0)
end

implement(CosineEmbedding, ROWS, function(self, a, b, target)
  a = common.rows(self, a)
  local signs = common.copy_target(self, a.new(a:size(1), 1), target)
  local faults = torch.acos(signs):mul(0) -- NaN for a target outside -1 to 1, found with no wait
  signs:sign()
  local unit_a, length_a = formula.polar(a)
  local unit_b, length_b = formula.polar(b:contiguous():viewAs(a))
  -- Both cases are max(0, t (bound - c)), with a bound of 1 or of the margin.
  local bounds = a.new():gt(signs, 0):mul(1 - self.margin):add(self.margin)
  local losses = bounds:csub(formula.row_dots(unit_a, unit_b)):cmul(signs):cmax(0)
  local factor = common.factor(self, a:size(1))
  local sum = faults:add(losses):sum()
  if sum ~= sum then common.check_range(self, "target", target, -1) end

  return factor * sum,
    function()
      local rates = losses:sign():cmul(signs):mul(-factor):expandAs(a)
      return formula.through_polar(torch.cmul(unit_b, rates), unit_a, length_a),
        formula.through_polar(torch.cmul(unit_a, rates), unit_b, length_b)
    end
end)

---`nn.DistanceRatioCriterion([sizeAverage])` takes {a, b}, the distances to similar and to
---dissimilar samples, and no target. It is log(1 + exp(a - b)).
---Shapes: input `{N, N}`, no target
---@class nn.DistanceRatioCriterion: nn.Criterion
local DistanceRatio = define("nn.DistanceRatioCriterion", "nn.Criterion")

---@param sizeAverage? boolean true by default
function DistanceRatio:__init(sizeAverage)
  initialize(self, nil, sizeAverage)
end

implement(DistanceRatio, FIRST_SIZE, function(self, a, b)
  local gaps, factor = a - b, common.factor(self, a:size(1))
  local losses = torch.abs(gaps):mul(-1):exp():log1p():add(torch.cmax(gaps, 0))
  return factor * losses:sum(),
    function()
      local grads = gaps:sigmoid():mul(factor)
      return grads, -grads
    end
end)
