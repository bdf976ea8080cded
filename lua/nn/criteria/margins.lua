---Hinge losses over several classes. A sample's loss is divided by the number of classes.
local check = require("nn.check")
local common = require("nn.criteria.common")
local define = require("nn.define")
local predictions = require("nn.criteria.predictions")
local torch = require("torch")

---How far each score reaches into the margin below the score of its row's class.
---@param scores torch.Tensor
---@param classes torch.Tensor a column
---@param margin number
---@return torch.Tensor
local function violations(scores, classes, margin)
  return torch.add(scores, -1, scores:gather(2, classes):expandAs(scores)):add(margin):cmax(0)
end

---Sets each target's gradient to minus the sum of its row, since its score enters every violation.
---@param grads torch.Tensor
---@param classes torch.Tensor a column
---@return torch.Tensor grads
local function balance(grads, classes)
  return grads:scatter(2, classes, grads:sum(2):mul(-1))
end

---@param self nn.Criterion
---@param scores torch.Tensor
---@param samples? integer how many of its rows count; all by default
---@return number
local function factor(self, scores, samples)
  return common.factor(self, samples or scores:size(1)) / scores:size(2)
end

---`nn.MultiMarginCriterion([p, weights, margin])` is the sum of max(0, margin - x[t] + x[i])^p over
---the classes i other than the target t, times the weight of t, over the number of classes. `p` is
---1 or 2; it and the margin are 1 by default. A target equal to its field `ignoreIndex`, -100 by
---default, counts for nothing.
---Shapes: input `[N x] classes`, target `N` or a number
---@class nn.MultiMarginCriterion: nn.Criterion
---@field package counted integer how many of the last targets were not ignored
local MultiMargin = define("nn.MultiMarginCriterion", "nn.Criterion")
MultiMargin._predictions = predictions.from_rows
MultiMargin.divisor = common.mean_over(function(self)
  return self.counted
end)

---@param p? 1|2 1 by default
---@param weights? torch.Tensor one for each target class
---@param margin? number 1 by default
function MultiMargin:__init(p, weights, margin)
  common.initialize(self, true, weights)
  self.p, self.margin = p or 1, margin or 1
  if self.p ~= 1 and self.p ~= 2 then check.fail(self, "p must be 1 or 2, got %s", tostring(p)) end
end

---The violations, and the same with each raised to p - 1 and weighted.
---@param self nn.MultiMarginCriterion
---@param input torch.Tensor
---@param target nn.Target
---@return torch.Tensor excess, torch.Tensor rates, torch.Tensor classes
local function weighted_violations(self, input, target)
  local scores = common.rows(self, input)
  local classes, counts = common.classes(self, target, scores:size(1), scores:size(2))
  local excess = violations(scores, classes, self.margin or 1):scatter(2, classes, 0)
  self.counted = counts:sum()
  common.clear_ignored(excess, counts)
  local rates = self.p == 2 and excess:clone() or torch.sign(excess)
  if self.weights then
    if self.weights:nElement() ~= scores:size(2) then
      local count = self.weights:nElement()
      check.fail(self, "there are %d weights for %d classes", count, scores:size(2))
    end
    rates:cmul(self.weights:typeAs(rates):index(1, classes:view(-1)):view(-1, 1):expandAs(rates))
  end
  return excess, rates, classes
end

---@param input torch.Tensor
---@param target nn.Target
---@return number
function MultiMargin:updateOutput(input, target)
  local excess, rates = weighted_violations(self, input, target)
  self.output = factor(self, excess, self.counted) * excess:dot(rates)
  return self.output
end

---@param input torch.Tensor
---@param target nn.Target
---@return torch.Tensor
function MultiMargin:updateGradInput(input, target)
  local _, rates, classes = weighted_violations(self, input, target)
  rates:mul((self.p or 1) * factor(self, rates, self.counted))
  self.gradInput = common.store(self.gradInput, input, balance(rates, classes))
  return self.gradInput
end

---`nn.MultiLabelMarginCriterion()` is the sum of max(0, 1 - x[t] + x[i]) over the target classes t
---and the other classes i, over the number of classes. The target has the size of the input: each
---row lists its classes, and ends early with a 0.
---Shapes: input `[N x] classes`, target the same
---@class nn.MultiLabelMarginCriterion: nn.Criterion
---@field isTarget torch.Tensor 1 at the last targets' classes, and 0 elsewhere
local MultiLabelMargin = define("nn.MultiLabelMarginCriterion", "nn.Criterion")
MultiLabelMargin._predictions = predictions.refuse
MultiLabelMargin.divisor = common.mean_over(function(self, input)
  return common.rows(self, input):size(1)
end)

function MultiLabelMargin:__init()
  common.initialize(self)
  self.isTarget = torch.Tensor()
end

---Calls `visit` for the first class of every row, then for the second, and so on.
---@param self nn.MultiLabelMarginCriterion
---@param scores torch.Tensor
---@param target torch.Tensor
---@param visit fun(excess: torch.Tensor, classes: torch.Tensor)
local function each_label(self, scores, target, visit)
  local samples, count = scores:size(1), scores:size(2)
  local labels = common.copy_target(self, torch.LongTensor(samples, count), target)
  common.check_classes(self, labels, 0, count)
  local listed = torch.sign(labels):cumprod(2)
  -- What follows the end of a list marks a spare column.
  local marks = scores.new(samples, count + 1):zero():scatter(2, labels:cmul(listed) + 1, 1)
  self.isTarget = marks:narrow(2, 2, count)
  local others = 1 - self.isTarget
  for place = 1, listed:sum(2):max() do
    local classes = labels:narrow(2, place, 1):clone():cmax(1)
    local counted = listed:narrow(2, place, 1):typeAs(scores):expandAs(scores)
    visit(violations(scores, classes, 1):cmul(others):cmul(counted), classes)
  end
end

---@param input torch.Tensor
---@param target torch.Tensor
---@return number
function MultiLabelMargin:updateOutput(input, target)
  local scores, sum = common.rows(self, input), 0
  each_label(self, scores, target, function(excess)
    sum = sum + excess:sum()
  end)
  self.output = factor(self, scores) * sum
  return self.output
end

---@param input torch.Tensor
---@param target torch.Tensor
---@return torch.Tensor
function MultiLabelMargin:updateGradInput(input, target)
  local scores = common.rows(self, input)
  local grads = scores.new(scores:size()):zero()
  each_label(self, scores, target, function(excess, classes)
    grads:add(factor(self, scores), balance(excess:sign(), classes))
  end)
  self.gradInput = common.store(self.gradInput, input, grads)
  return self.gradInput
end
