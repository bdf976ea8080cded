---Criteria that compare each element x of the input with the element t of the target, and take
---the mean, or without `sizeAverage` the sum.
local common = require("nn.criteria.common")
local define = require("nn.define")
local predictions = require("nn.criteria.predictions")
local on_device = require("nn.criteria.on_device")

local ELEMENTS = common.mean_over(function(_, input)
  return input:nElement()
end)

---Makes a class name a target outside `least` to 1. The C layer refuses one on the host, but on a
---GPU it gives a loss of NaN instead, so that the usual case needs no wait.
---@param class table
---@param least number
---@param takes_probabilities? boolean whether an input outside 0 to 1 gives NaN too
local function explain_nan(class, least, takes_probabilities)
  local forward = class.updateOutput
  function class.updateOutput(self, input, target)
    local loss = forward(self, input, target)
    if loss ~= loss then
      common.check_range(self, "target", target, least)
      if takes_probabilities then common.check_range(self, "input", input, 0) end
    end
    return loss
  end
  if not takes_probabilities then on_device(class) end
end

---`nn.MSECriterion([sizeAverage])` is the squared error, (x - t)^2, of each element x and its
---target t. It is the mean, or the sum if `sizeAverage` is false.
---Shapes: input `*`, target the same
---@class nn.MSECriterion: nn.Criterion
local MSE = define("nn.MSECriterion", "nn.Criterion", "MSECriterion")
MSE.divisor = ELEMENTS

---@param sizeAverage? boolean true by default
function MSE:__init(sizeAverage)
  common.initialize(self, sizeAverage)
end

---@param input torch.Tensor
---@return torch.Tensor
function MSE:__diag_hessian(input)
  return input:clone():fill(self.sizeAverage and 2 / input:nElement() or 2)
end

---`nn.AbsCriterion([sizeAverage])` is the absolute error, |x - t|. It is the mean, or the sum if
---`sizeAverage` is false.
---Shapes: input `*`, target the same
---@class nn.AbsCriterion: nn.Criterion
local Abs = define("nn.AbsCriterion", "nn.Criterion", "AbsCriterion")
Abs.divisor = ELEMENTS

---@param sizeAverage? boolean true by default
function Abs:__init(sizeAverage)
  common.initialize(self, sizeAverage)
end

---`nn.SmoothL1Criterion([sizeAverage])` is the Huber loss: with d = |x - t|, d^2 / 2 below 1 and
---d - 1/2 from there on. It is the mean, or the sum if `sizeAverage` is false.
---Shapes: input `*`, target the same
---@class nn.SmoothL1Criterion: nn.Criterion
local SmoothL1 = define("nn.SmoothL1Criterion", "nn.Criterion", "SmoothL1Criterion")
SmoothL1.divisor = ELEMENTS

---@param sizeAverage? boolean true by default
function SmoothL1:__init(sizeAverage)
  common.initialize(self, sizeAverage)
end

---`nn.BCECriterion([weights, sizeAverage])` is the binary cross-entropy of probabilities, with a
---weight for each column: -t log(x) - (1 - t) log(1 - x). Targets lie between 0 and 1.
---Shapes: input `*`, target the same
---@class nn.BCECriterion: nn.Criterion
local BCE = define("nn.BCECriterion", "nn.Criterion", "BCECriterion")
BCE.divisor = ELEMENTS
BCE._predictions = predictions.from_probabilities
explain_nan(BCE, 0, true)

---@param weights? torch.Tensor one for each column
---@param sizeAverage? boolean true by default
function BCE:__init(weights, sizeAverage)
  common.initialize(self, sizeAverage, weights)
end

---`nn.MultiLabelSoftMarginCriterion([weights, sizeAverage])` is BCECriterion of sigmoid(x),
---computed from the logit x so that it stays finite.
---Shapes: input `*`, target the same
---@class nn.MultiLabelSoftMarginCriterion: nn.Criterion
local MultiLabelSoftMargin =
  define("nn.MultiLabelSoftMarginCriterion", "nn.Criterion", "MultiLabelSoftMarginCriterion")
MultiLabelSoftMargin.divisor = ELEMENTS
MultiLabelSoftMargin._predictions = predictions.from_marks(0, 0)
explain_nan(MultiLabelSoftMargin, 0)

---@param weights? torch.Tensor one for each column
---@param sizeAverage? boolean true by default
function MultiLabelSoftMargin:__init(weights, sizeAverage)
  common.initialize(self, sizeAverage, weights)
end

---It once wrapped a BCECriterion, which held the settings.
function MultiLabelSoftMargin:__upgrade()
  local wrapped = rawget(self, "nll")
  if type(wrapped) ~= "table" then return end
  self.weights, self.sizeAverage = wrapped.weights, wrapped.sizeAverage
  self.nll, self.lsm = nil, nil
end

---`nn.DistKLDivCriterion()` is the mean of t (log(t) - x): the Kullback-Leibler divergence for
---log-probabilities x and probabilities t.
---Shapes: input `*`, target the same
---@class nn.DistKLDivCriterion: nn.Criterion
local DistKLDiv = define("nn.DistKLDivCriterion", "nn.Criterion", "DistKLDivCriterion")
DistKLDiv.divisor = ELEMENTS

function DistKLDiv:__init()
  common.initialize(self)
end

---`nn.SoftMarginCriterion()` is the mean logistic loss, log(1 + exp(-t x)), for targets of
---1 and -1.
---Shapes: input `*`, target the same
---@class nn.SoftMarginCriterion: nn.Criterion
local SoftMargin = define("nn.SoftMarginCriterion", "nn.Criterion", "SoftMarginCriterion")
SoftMargin.divisor = ELEMENTS
SoftMargin._predictions = predictions.from_marks(0, -1)

function SoftMargin:__init()
  common.initialize(self)
end

---`nn.MarginCriterion([margin])` is the mean hinge loss, max(0, margin - t x), for targets of
---1 and -1. The margin is 1 by default.
---Shapes: input `*`, target the same
---@class nn.MarginCriterion: nn.Criterion
local Margin = define("nn.MarginCriterion", "nn.Criterion", "MarginCriterion")
Margin.divisor = ELEMENTS
Margin._predictions = predictions.from_marks(0, -1)

---@param margin? number 1 by default
function Margin:__init(margin)
  common.initialize(self)
  self.margin = margin or 1
end

---`nn.HingeEmbeddingCriterion([margin])` is the mean, over distances x, of x where t is 1 and of
---max(0, margin - x) where t is -1. The margin is 1 by default.
---Shapes: input `*`, target the same
---@class nn.HingeEmbeddingCriterion: nn.Criterion
local HingeEmbedding =
  define("nn.HingeEmbeddingCriterion", "nn.Criterion", "HingeEmbeddingCriterion")
HingeEmbedding.divisor = ELEMENTS
HingeEmbedding._predictions = predictions.refuse
explain_nan(HingeEmbedding, -1)

---@param margin? number 1 by default
function HingeEmbedding:__init(margin)
  common.initialize(self)
  self.margin = margin or 1
end
