---Layers that change or watch the gradient, and leave the output as it is. nn.ZeroGrad stops it.
local check = require("nn.check")
local common = require("nn.reshaping.common")
local define = require("nn.define")
local formula = require("nn.formula")
local nn = require("nn.package")
local padded = require("nn.sequences.padded")
local parameters = require("nn.parameters")
local substitute = require("nn.substitute")
local torch = require("torch")
local values = require("nn.values")

require("nn.identity.identity")

local Module, Identity = nn.Module, nn.Identity

---Calls `visit` on each tensor in a value, in a fixed order, with its layout if it has one.
---@param value nn.Value
---@param model nn.Value nested like it, which holds the layouts
---@param visit fun(tensor: torch.Tensor, layout: nn.SequenceLayout?)
local function each_tensor(value, model, visit)
  padded.tree.map(function(leaf, part)
    local tensor = padded.data(part)
    if torch.isTensor(tensor) and tensor:dim() > 0 then visit(tensor, padded.layout(leaf)) end
  end, model, value)
end

---Outputs its input, and limits the gradient that passes back.
---@class nn.ClipGradient: nn.Module
local Clip = common.define("nn.ClipGradient", { "limit", "by" })
Clip.__passes_input, Clip.__alters_gradient = true, true

---@param limit number
---@param by? string "value", the default, clamps each element; "norm" scales the whole gradient,
---over all its tensors, down to that Euclidean norm
function Clip:__init(limit, by)
  Module.__init(self)
  self.limit =
    check.that(self, check.number(self, "the limit", limit) > 0, "a limit above 0", limit)
  self.by = by or "value"
  check.that(self, self.by == "value" or self.by == "norm", '"value" or "norm"', by)
end

Clip.updateOutput = Identity.updateOutput

---Scales gradInput down to the limit, if its squared norm is above that.
---@param self nn.ClipGradient
---@param input nn.Value
---@param squares number
local function limit_norm(self, input, squares)
  if squares > self.limit ^ 2 then
    each_tensor(self.gradInput, input, function(tensor)
      tensor:mul(self.limit / math.sqrt(squares))
    end)
  end
end

---@param input nn.Value
---@param gradOutput nn.Value
---@return nn.Value
function Clip:updateGradInput(input, gradOutput)
  local squares = 0
  self.gradInput = values.copy(self.gradInput, gradOutput)
  each_tensor(self.gradInput, input, function(tensor, layout)
    if layout then layout:clearPadding(tensor) end
    if self.by == "value" then
      tensor:clamp(-self.limit, self.limit)
    else
      squares = squares + tensor:norm() ^ 2
    end
  end)
  limit_norm(self, input, squares)
  return self.gradInput
end

-- Over several ranks, the norm that is limited is that of the whole batch's gradient.
Clip.__couplings = {
  {
    applies = function(self)
      return self.by == "norm"
    end,
    methods = {
      updateGradInput = function(original, total, self, input, gradOutput)
        local gradient = substitute(self, { limit = math.huge }, original, input, gradOutput)
        local squares = 0
        each_tensor(gradient, input, function(tensor)
          squares = squares + tensor:norm() ^ 2
        end)
        limit_norm(self, input, total(torch.DoubleTensor({ squares }))[1])
        return gradient
      end,
    },
  },
}

---Multiplies the gradients of a module's parameters by `factor`, and its rate under any method
---of optim. The gradient of its input is unchanged. A factor of 0 freezes the module.
---@class nn.LearningRateFactor: nn.Decorator
local Factor, Decorator = define("nn.LearningRateFactor", "nn.Decorator")
Factor.__rate_field = "factor"

---@param module nn.Module
---@param factor number
function Factor:__init(module, factor)
  Decorator.__init(self, module)
  self.factor = check.number(self, "the factor", factor)
end

for _, method in ipairs(parameters.ACCUMULATORS) do
  Factor[method] = function(self, input, gradOutput, scale)
    if self.factor == 0 then return end
    Decorator[method](self, input, gradOutput, (scale or 1) * self.factor)
  end
end

---@return string
function Factor:__tostring__()
  return ("%s(%g) @ %s"):format(torch.type(self), self.factor, tostring(self.modules[1]))
end

---@class nn.Statistics
---@field count integer of elements, without any padding
---@field mean number
---@field variance number the mean squared distance from the mean
---@field firstNaN? {tensor: integer, index: integer[]} which of the value's tensors, and where

---@param tensor torch.Tensor
---@return integer[]? index
local function first_nan(tensor)
  local found, at = tensor:ne(tensor):view(-1):max(1)
  if found[1] == 0 then return nil end
  local index, rest = {}, at[1] - 1
  for dim = tensor:dim(), 1, -1 do
    index[dim], rest = rest % tensor:size(dim) + 1, math.floor(rest / tensor:size(dim))
  end
  return index
end

---@param value nn.Value
---@param model nn.Value
---@return nn.Statistics
local function measure(value, model)
  local result, squares, number = { count = 0, mean = 0 }, 0, 0
  each_tensor(value, model, function(tensor, layout)
    local elements = (layout and padded.rows(tensor):index(1, layout:rows()) or tensor):double()
    local count, mean = elements:nElement(), elements:mean()
    local total, gap = result.count + count, mean - result.mean
    squares = squares + elements:var(true) * count + gap ^ 2 * result.count * count / total
    result.count, result.mean, number = total, result.mean + gap * count / total, number + 1
    if mean == mean or result.firstNaN then return end
    local index = first_nan(layout and layout:clearPadding(tensor:clone()) or tensor)
    result.firstNaN = index and { tensor = number, index = index }
  end)
  result.variance = squares / math.max(result.count, 1)
  return result
end

---Passes values and gradients on, and measures them. The latest nn.Statistics are in the fields
---`activations` and `gradients`.
---@class nn.Probe: nn.Module
local Probe = common.define("nn.Probe", { "name" })
Probe.__passes_input = true

---@param name? string
---@param every? integer passes between printed reports, or 0 to report only the first NaN in each
---direction; 1 by default
function Probe:__init(name, every)
  Module.__init(self)
  self.name, self.every = tostring(name or "probe"), common.whole(self, "every", every or 1, 0)
  self.passes, self.firstNaN = { activations = 0, gradients = 0 }, {}
end

---@param self nn.Probe
---@param what string
---@param statistics nn.Statistics
local function report(self, what, statistics)
  local pass, nan = self.passes[what] + 1, statistics.firstNaN
  self[what], self.passes[what] = statistics, pass
  local is_first = nan and not self.firstNaN[what]
  if is_first then self.firstNaN[what] = pass end
  if not is_first and (self.every == 0 or pass % self.every ~= 0) then return end
  local found = nan and ("first NaN at [%s]"):format(table.concat(nan.index, ", "))
    or ("mean %.6g, variance %.6g"):format(statistics.mean, statistics.variance)
  local which = nan and nan.tensor > 1 and " of tensor " .. nan.tensor or ""
  print(("%s: %s, pass %d: %s%s"):format(self.name, what, pass, found, which))
end

---@param input nn.Value
---@return nn.Value
function Probe:updateOutput(input)
  report(self, "activations", measure(input, input))
  return Identity.updateOutput(self, input)
end

---@param input nn.Value
---@param gradOutput nn.Value
---@return nn.Value
function Probe:updateGradInput(input, gradOutput)
  report(self, "gradients", measure(gradOutput, input))
  return Identity.updateGradInput(self, input, gradOutput)
end

---Passes its input on, and adds the gradient of an L1 penalty on it. `loss` holds the penalty.
---@class nn.L1Penalty: nn.Module
local L1Penalty = define("nn.L1Penalty", "nn.Module")
L1Penalty.__passes_input, L1Penalty.__alters_gradient = true, true

---@param l1weight number
---@param sizeAverage? boolean whether to divide the penalty by the number of elements
---@param provideOutput? boolean whether the gradient includes `gradOutput`; true by default
function L1Penalty:__init(l1weight, sizeAverage, provideOutput)
  Module.__init(self)
  self.l1weight = check.number(self, "l1weight", l1weight)
  self.sizeAverage, self.provideOutput = sizeAverage or false, provideOutput ~= false
end

---@param self nn.L1Penalty
---@param input torch.Tensor
---@return number
local function strength(self, input)
  local count = check.tensor(self, input):nElement()
  return self.sizeAverage and self.l1weight / count or self.l1weight
end

---@param input torch.Tensor
---@return torch.Tensor
function L1Penalty:updateOutput(input)
  self.loss, self.output = strength(self, input) * input:norm(1), input
  return input
end

---@param input torch.Tensor
---@param gradOutput torch.Tensor
---@return torch.Tensor?
function L1Penalty:updateGradInput(input, gradOutput)
  if not self.gradInput then return end
  local factor = strength(self, input)
  self.gradInput = values.apart(self.gradInput, gradOutput)
  self.gradInput:sign(input):mul(factor)
  if self.provideOutput then
    self.gradInput:add(formula.gradient(self, gradOutput, input:size():totable()))
  end
  return self.gradInput
end

-- Over several ranks, a penalty that is a mean is divided by the elements of the whole batch.
L1Penalty.__couplings = {
  {
    applies = function(self)
      return self.sizeAverage
    end,
    methods = {
      updateGradInput = function(original, total, self, input, gradOutput)
        local fraction = input:nElement() / total(torch.DoubleTensor({ input:nElement() }))[1]
        return substitute(
          self,
          { l1weight = fraction * self.l1weight },
          original,
          input,
          gradOutput
        )
      end,
    },
  },
}
