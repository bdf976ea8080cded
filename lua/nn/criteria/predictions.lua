---How each kind of criterion reads a class from its input, for accuracy. A class names its rule as
---its `_predictions`, which returns the predicted and the true class of each target that counts.
local check = require("nn.check")
local common = require("nn.criteria.common")
local torch = require("torch")

---@alias nn.Predictor fun(criterion: table, input: any, target: any): torch.Tensor, torch.Tensor

local predictions = {}

local ROUNDING = 1e-3 -- by which a row of probabilities may miss 1

---@param criterion table
---@param input any
---@param target any
local function check_tensors(criterion, input, target)
  if torch.isTensor(input) and torch.isTensor(target) then return end
  local message = "accuracy expected two tensors, got %s and %s"
  check.fail(criterion, message, torch.type(input), torch.type(target))
end

---@param scores torch.Tensor
---@param dim integer
---@return torch.Tensor classes a vector on the host
local function highest(scores, dim)
  return select(2, scores:max(dim)):long():view(-1)
end

---Pairs predictions with targets that are classes, and drops those that count for nothing: the
---criterion's `ignoreIndex`, and classes with a weight of 0.
---@param criterion table
---@param predicted torch.Tensor
---@param target torch.Tensor
---@param count integer of classes
---@return torch.Tensor predicted
---@return torch.Tensor truths
function predictions.counted(criterion, predicted, target, count)
  if predicted:nElement() ~= target:nElement() then
    local message = "there are %d predictions for %d targets"
    check.fail(criterion, message, predicted:nElement(), target:nElement())
  end
  local settings = criterion.nll or criterion
  local truths, counts = common.classes(settings, target, target:nElement(), count)
  local weights = settings.weights
  truths = truths:view(-1)
  if torch.isTensor(weights) and weights:dim() == 1 and weights:size(1) == count then
    counts:cmul(weights:double():ne(0):index(1, truths))
  end
  return predicted:long():view(-1)[counts], truths[counts]
end

---The highest score along the second dimension, as of each pixel; or of a vector.
---@type nn.Predictor
function predictions.from_channels(criterion, input, target)
  check_tensors(criterion, input, target)
  local dim = math.min(input:dim(), 2)
  return predictions.counted(criterion, highest(input, dim), target, input:size(dim))
end

---The highest score of each sample, whatever sizes of 1 surround the scores.
---@type nn.Predictor
function predictions.from_rows(criterion, input, target)
  check_tensors(criterion, input, target)
  local rows = input:squeeze()
  local is_batch = torch.isTensor(rows) and input:nElement() > target:nElement()
  if is_batch and rows:dim() > 2 then
    rows, target = rows:contiguous():view(target:nElement(), -1), target:contiguous():view(-1)
  end
  return predictions.from_channels(criterion, is_batch and rows or input, target)
end

---The rule for a target with an element for each score: 1 for yes, and `no` for no.
---@param threshold number above which a lone score says yes
---@param no number
---@return nn.Predictor
function predictions.from_marks(threshold, no)
  return function(criterion, input, target)
    check_tensors(criterion, input, target)
    local marks = (target:double() - no):div(1 - no)
    if marks:dim() == 2 and marks:size(2) > 1 and input:isSameSizeAs(marks) then
      if (marks:sum(2) - 1):abs():max() > ROUNDING then
        local message = "each row of targets must mark one class; several need a metric of your own"
        check.fail(criterion, message)
      end
      return highest(input, 2), highest(marks, 2)
    end
    if marks:ne(0):cmul(marks:ne(1)):any() then
      check.fail(criterion, "with one score for each sample, the targets must be %d and 1", no)
    end
    return input:gt(threshold):long():view(-1), marks:long():view(-1)
  end
end

predictions.from_probabilities = predictions.from_marks(0.5, 0)

---For a criterion that states no rule: class numbers if the input is the larger, else marks.
---@type nn.Predictor
function predictions.from_shapes(criterion, input, target)
  check_tensors(criterion, input, target)
  local has_marks = input:nElement() == target:nElement()
  local rule = has_marks and predictions.from_probabilities or predictions.from_channels
  return rule(criterion, input, target)
end

---For a criterion whose input ranks no classes.
---@param criterion table
function predictions.refuse(criterion)
  check.fail(criterion, "it has no rule for accuracy: give a metric of your own")
end

return predictions
