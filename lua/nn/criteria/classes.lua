---The negative log-likelihood of each sample's class. With `sizeAverage`, the sum is divided by
---the summed weight of the targets.
local check = require("nn.check")
local common = require("nn.criteria.common")
local define = require("nn.define")
local predictions = require("nn.criteria.predictions")
local nn = require("nn.package")
local on_device = require("nn.criteria.on_device")
local torch = require("torch")

local TARGET_WEIGHTS = common.mean_over(function(self)
  return self.total_weight_tensor[1]
end)

---Makes `updateOutput` return the summed weight of the targets after the loss.
---@param class table
local function return_total_weight(class)
  local likelihood = class.updateOutput
  class.updateOutput = function(self, input, target)
    return likelihood(self, input, target), self.total_weight_tensor[1]
  end
  on_device(class)
end

---`nn.ClassNLLCriterion([weights, sizeAverage, ignoreIndex])` is minus the log-probability of the
---target class, times that class's weight. The input is a vector of log-probabilities, or a batch
---of them; the target is a class from 1, or a tensor of one for each sample. A target equal to
---`ignoreIndex`, -100 by default, counts for nothing. A fourth argument, `labelSmoothing`, is the
---share of each target that is spread evenly over all classes.
---Shapes: input `[N x ...] classes`, target `N x ...` or a number
---@class nn.ClassNLLCriterion: nn.Criterion
---@field ignoreIndex integer
local ClassNLL = define("nn.ClassNLLCriterion", "nn.Criterion", "ClassNLLCriterion")
ClassNLL.divisor, ClassNLL._predictions = TARGET_WEIGHTS, predictions.from_rows
return_total_weight(ClassNLL)

---@param weights? torch.Tensor one for each class
---@param sizeAverage? boolean true by default
---@param ignoreIndex? integer a target that counts for nothing; -100 by default
---@param labelSmoothing? number
function ClassNLL:__init(weights, sizeAverage, ignoreIndex, labelSmoothing)
  common.initialize(self, sizeAverage, weights)
  self.ignoreIndex = check.number(self, "ignoreIndex", ignoreIndex or common.NO_CLASS)
  local is_share = not labelSmoothing or labelSmoothing >= 0 and labelSmoothing <= 1
  self.labelSmoothing = check.that(self, is_share, "labelSmoothing from 0 to 1", labelSmoothing)
  self.output_tensor, self.total_weight_tensor = torch.Tensor({ 0 }), torch.Tensor({ 1 })
  self.target = torch.LongTensor({ 0 })
end

---`nn.SpatialClassNLLCriterion([weights, sizeAverage, ignoreIndex])` is ClassNLLCriterion at each
---pixel, for an input of batch x classes x height x width and a target of batch x height x width.
---Shapes: input `N x classes x H x W`, target `N x H x W`
---@class nn.SpatialClassNLLCriterion: nn.Criterion
local SpatialClassNLL =
  define("nn.SpatialClassNLLCriterion", "nn.Criterion", "SpatialClassNLLCriterion")
SpatialClassNLL.divisor, SpatialClassNLL._predictions = TARGET_WEIGHTS, predictions.from_channels
return_total_weight(SpatialClassNLL)

---@param weights? torch.Tensor one for each class
---@param sizeAverage? boolean true by default
---@param ignoreIndex? integer a target that counts for nothing; -100 by default
---@param labelSmoothing? number
function SpatialClassNLL:__init(weights, sizeAverage, ignoreIndex, labelSmoothing)
  ClassNLL.__init(self --[[@as any]], weights, sizeAverage, ignoreIndex, labelSmoothing)
end

-- From logits. In Torch7 these wrap a criterion of log-probabilities, their `nll`, and scripts
-- change the settings of either.

---Gives the criterion and its `nll` the same settings: whichever of the two has changed since the
---last call, as `_agreed` remembers it.
---@param self table
---@return table self
local function synchronized(self)
  local nll, agreed = self.nll, self._agreed
  if self.sizeAverage ~= agreed.sizeAverage then nll.sizeAverage = self.sizeAverage end
  if self.weights ~= agreed.weights then nll.weights = self.weights end
  if self.ignoreIndex ~= agreed.ignoreIndex then nll.ignoreIndex = self.ignoreIndex end
  if self.labelSmoothing ~= agreed.labelSmoothing then nll.labelSmoothing = self.labelSmoothing end
  self.labelSmoothing, agreed.labelSmoothing = nll.labelSmoothing, nll.labelSmoothing
  local average, weights, ignored = nll.sizeAverage, nll.weights, nll.ignoreIndex
  self.sizeAverage, self.weights, self.ignoreIndex = average, weights, ignored
  agreed.sizeAverage, agreed.weights, agreed.ignoreIndex = average, weights, ignored
  self.oldSizeAverage = self.sizeAverage -- Torch7's record of the same, for files that go there
  return self
end

---@param self table
---@param nll nn.Criterion
local function wrap(self, nll)
  torch.getmetatable("nn.Criterion").__init(self)
  self.nll, self._agreed = nll, {}
  synchronized(self)
end

---Makes the C methods of a class follow `nll`.
---@param class table
---@param predicted nn.Predictor
local function follow_nll(class, predicted)
  local loss, gradient = class.updateOutput, class.updateGradInput
  class.divisor = TARGET_WEIGHTS

  function class.updateOutput(self, input, target)
    self.nll.output = loss(synchronized(self), input, target)
    return self.output
  end

  function class.updateGradInput(self, input, target)
    return gradient(synchronized(self), input, target)
  end

  function class._predictions(self, input, target)
    return predicted(synchronized(self), input, target)
  end

  -- Files of Torch7 lack `_agreed`, and those of the first release may lack `nll` too.
  function class.read(self, file)
    nn.Module.read(self, file)
    self.nll = self.nll
      or nn.SpatialClassNLLCriterion(self.weights, self.sizeAverage, self.ignoreIndex)
    self._agreed = self._agreed
      or {
        sizeAverage = self.oldSizeAverage,
        weights = self.weights,
        ignoreIndex = self.ignoreIndex,
      }
  end

  on_device(class, synchronized)
end

---`nn.CrossEntropyCriterion([weights, sizeAverage, ignoreIndex])` is LogSoftMax and
---ClassNLLCriterion in one pass over the logits. Its settings are also those of its field `nll`.
---Shapes: input `[N x ...] classes`, target `N x ...` or a number
---@class nn.CrossEntropyCriterion: nn.Criterion
---@field nll nn.ClassNLLCriterion
---@field lsm table a LogSoftMax for scripts to use; the criterion never runs it
local CrossEntropy = define("nn.CrossEntropyCriterion", "nn.Criterion", "CrossEntropyCriterion")
follow_nll(CrossEntropy, predictions.from_rows)

---@param weights? torch.Tensor one for each class
---@param sizeAverage? boolean true by default
---@param ignoreIndex? integer a target that counts for nothing; -100 by default
---@param labelSmoothing? number
function CrossEntropy:__init(weights, sizeAverage, ignoreIndex, labelSmoothing)
  wrap(self, nn.ClassNLLCriterion(weights, sizeAverage, ignoreIndex, labelSmoothing))
  self.lsm = nn.LogSoftMax()
end

---`nn.SpatialCrossEntropyCriterion([weights, sizeAverage, ignoreIndex])` is CrossEntropyCriterion
---at each pixel, for an input and a target as in SpatialClassNLLCriterion.
---Shapes: input `N x classes x H x W`, target `N x H x W`
---@class nn.SpatialCrossEntropyCriterion: nn.Criterion
---@field nll nn.SpatialClassNLLCriterion
local SpatialCrossEntropy =
  define("nn.SpatialCrossEntropyCriterion", "nn.Criterion", "SpatialCrossEntropyCriterion")
follow_nll(SpatialCrossEntropy, predictions.from_channels)

---@param weights? torch.Tensor one for each class
---@param sizeAverage? boolean true by default
---@param ignoreIndex? integer a target that counts for nothing; -100 by default
---@param labelSmoothing? number
function SpatialCrossEntropy:__init(weights, sizeAverage, ignoreIndex, labelSmoothing)
  wrap(self, nn.SpatialClassNLLCriterion(weights, sizeAverage, ignoreIndex, labelSmoothing))
end
