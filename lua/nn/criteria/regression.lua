---The squared error from a target that is derived from the one given, and the L1 penalty.
local check = require("nn.check")
local common = require("nn.criteria.common")
local define = require("nn.define")
local predictions = require("nn.criteria.predictions")
local torch = require("torch")
local utils = require("nn.utils")

---Makes a subclass of MSECriterion compare its input with what `derive` returns.
---@param class table
---@param derive fun(self: any, input: torch.Tensor, target: any): torch.Tensor
local function derive_target(class, derive)
  local parent = torch.getmetatable("nn.MSECriterion")
  for _, method in ipairs({ "updateOutput", "updateGradInput" }) do
    class[method] = function(self, input, target)
      return parent[method](self, input, derive(self, common.tensor(self, input), target))
    end
  end
end

---`nn.WeightedMSECriterion(w)` is the mean squared error from a weighted target, (x - w t)^2, where
---`w` has a weight for each element of a sample.
---Shapes: input `*`, target the same
---@class nn.WeightedMSECriterion: nn.MSECriterion
local WeightedMSE = define("nn.WeightedMSECriterion", "nn.MSECriterion")

---@param w torch.Tensor a weight for each element of a sample
function WeightedMSE:__init(w)
  common.initialize(self)
  self.weight = check.tensor(self, w, "the weights"):clone()
end

derive_target(WeightedMSE, function(self, input, target)
  local count, weights = input:nElement(), self.weight:nElement()
  if weights ~= count and weights ~= count / input:size(1) then
    check.that(self, false, ("samples of %d elements, one for each weight"):format(weights), input)
  end
  if torch.type(self.buffer) ~= torch.type(input) then self.buffer = input.new() end
  local samples = common.copy_target(self, self.buffer:resizeAs(input), target):view(-1, weights)
  samples:cmul(self.weight:typeAs(input):contiguous():view(1, weights):expandAs(samples))
  return self.buffer
end)

---`nn.SpatialAutoCropMSECriterion([sizeAverage])` is the squared error from the centre of a target
---image, which may be larger than the input.
---Shapes: input `[N x] C x H x W`, target at least as high and wide
---@class nn.SpatialAutoCropMSECriterion: nn.MSECriterion
local AutoCropMSE = define("nn.SpatialAutoCropMSECriterion", "nn.MSECriterion")

---@param sizeAverage? boolean true by default
function AutoCropMSE:__init(sizeAverage)
  common.initialize(self, sizeAverage)
end

derive_target(AutoCropMSE, function(self, input, target)
  local dims = input:dim()
  check.that(self, dims == 3 or dims == 4, "an image or a batch of them", input)
  local centre = check.tensor(self, target, "the target")
  for dim = dims - 1, dims do
    local spare = target:dim() == dims and target:size(dim) - input:size(dim) or -1
    check.that(self, spare >= 0, "a target like the input, and at least as large", target)
    centre = centre:narrow(dim, math.floor(spare / 2) + 1, input:size(dim))
  end
  return centre
end)

---`nn.ClassSimplexCriterion(nClasses)` is the mean squared error from the target class's corner of
---a regular simplex. A sample has `nClasses` elements. A target equal to its field `ignoreIndex`,
---by default -100, counts for nothing.
---Shapes: input `[N x] nClasses`, target `N` or a number
---@class nn.ClassSimplexCriterion: nn.MSECriterion
---@field package counted integer how many of the last targets were not ignored
---@field simplex torch.Tensor a unit vector for each class, all equally far apart
local ClassSimplex = define("nn.ClassSimplexCriterion", "nn.MSECriterion")

---@param nClasses integer at least 2; also the size of an input
function ClassSimplex:__init(nClasses)
  common.initialize(self)
  check.number(self, "nClasses", nClasses)
  check.that(self, nClasses >= 2 and nClasses % 1 == 0, "two or more classes", nClasses)
  self.nClasses, self.simplex = nClasses, torch.Tensor(nClasses, nClasses):zero()
  -- Each axis parts one corner from those that remain, around their common centre.
  for axis = 1, nClasses - 1 do
    local remaining = nClasses - axis
    local height = math.sqrt(nClasses * remaining / ((nClasses - 1) * (remaining + 1)))
    local column = self.simplex:select(2, axis)
    column[axis] = height
    column:narrow(1, axis + 1, remaining):fill(-height / remaining)
  end
end

ClassSimplex.divisor = common.mean_over(function(self)
  return self.counted * self.nClasses
end)

---How far each sample lies from its corner, and the factor of the summed squares.
---@param self nn.ClassSimplexCriterion
---@param input torch.Tensor
---@param target nn.Target
---@return torch.Tensor
---@return number
local function offsets(self, input, target)
  local rows = common.rows(self, input)
  check.that(self, rows:size(2) == self.nClasses, self.nClasses .. " values a sample", input)
  local classes, counts = common.classes(self, target, rows:size(1), self.nClasses)
  self.counted = counts:sum()
  local gaps = rows - self.simplex:index(1, classes:view(-1)):typeAs(rows)
  return common.clear_ignored(gaps, counts), common.factor(self, self.counted * self.nClasses)
end

---@param input torch.Tensor
---@param target nn.Target
---@return number
function ClassSimplex:updateOutput(input, target)
  local gaps, factor = offsets(self, input, target)
  self.output = factor * gaps:dot(gaps)
  return self.output
end

---@param input torch.Tensor
---@param target nn.Target
---@return torch.Tensor
function ClassSimplex:updateGradInput(input, target)
  local gaps, factor = offsets(self, input, target)
  self.gradInput = common.store(self.gradInput, input, gaps:mul(2 * factor))
  return self.gradInput
end

---@type nn.Predictor
function ClassSimplex:_predictions(input, target)
  return predictions.counted(self, self:getTopPrediction(input), target, self.nClasses)
end

---How well each sample agrees with each class.
---@param input torch.Tensor
---@return torch.Tensor
function ClassSimplex:getPredictions(input)
  return common.rows(self, input) * self.simplex:t()
end

---The class that each sample agrees with best.
---@param input torch.Tensor
---@return torch.Tensor
function ClassSimplex:getTopPrediction(input)
  return select(2, self:getPredictions(input):max(2)):view(-1)
end

---`nn.L1Cost()` is the sum of the input's magnitudes. It takes no target.
---Shapes: input `*`, no target
---@class nn.L1Cost: nn.Criterion
local L1Cost = define("nn.L1Cost", "nn.Criterion")
L1Cost.divisor, L1Cost._predictions = common.summed, predictions.refuse

---@param input torch.Tensor
---@return number
function L1Cost:updateOutput(input)
  self.output = common.tensor(self, input):norm(1)
  return self.output
end

---@param input torch.Tensor
---@return torch.Tensor
function L1Cost:updateGradInput(input)
  self.gradInput = common.store(self.gradInput, common.tensor(self, input), input):sign()
  return self.gradInput
end

---@return nn.L1Cost self
function L1Cost:clearState()
  return utils.clear(self, "gradInput")
end

---@param _ nn.L1Cost
---@param input torch.Tensor
---@return torch.Tensor
function L1Cost.__diag_hessian(_, input)
  return input:ne(0):typeAs(input)
end
