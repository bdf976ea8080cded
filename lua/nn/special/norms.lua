---Modules built on the p-norm of their input.
local check = require("nn.check")
local define = require("nn.define")
local formula = require("nn.special.formula")
local torch = require("torch")
local values = require("nn.values")

local per_row = formula.per_row

---@param self nn.Normalize
---@return number power that of the norm to which `eps` is added
local function eps_power(self)
  return self.p == math.huge and 1 or self.p
end

---@param self nn.Normalize
---@param rows torch.Tensor
---@return torch.Tensor column the guarded norm of each row
local function row_norms(self, rows)
  local norms = rows:norm(self.p, 2)
  if self.epsOnlyAtZero then
    return norms:maskedFill(norms:eq(0), self.eps ^ (1 / eps_power(self)))
  end
  return norms:pow(eps_power(self)):add(self.eps):pow(1 / eps_power(self))
end

---Writes the derivative of each row's norm to `result`.
---@param self nn.Normalize
---@param result torch.Tensor
---@param rows torch.Tensor
---@param norms torch.Tensor repeated along the rows
---@return torch.Tensor result
local function norm_slopes(self, result, rows, norms)
  if self.p == 2 then return result:cdiv(rows, norms) end
  if self.p == math.huge then
    local _, largest = result:abs(rows):max(2)
    result:zero():scatter(2, largest, 1)
  else
    result:abs(rows):cdiv(norms):maskedFill(rows:eq(0), 1):pow(self.p - 2)
  end
  return result:cmul(rows):cdiv(norms)
end

---Scales a vector, or each row of a matrix, to a p-norm of 1.
---@class nn.Normalize: nn.Module
local Normalize, Module = formula.define("nn.Normalize", {
  operands = function(self, input)
    local rows = formula.rows(self, input)
    return input:size():totable(), rows
  end,
  value = function(self, output, rows)
    output:viewAs(rows):cdiv(rows, per_row(row_norms(self, rows), rows))
  end,
  slope = function(self, grad, grad_rows, rows)
    local column = row_norms(self, rows)
    local norms = per_row(column, rows)
    grad = grad:viewAs(rows)
    local along = formula.row_dots(grad, rows):cdiv(column):mul(-1)
    norm_slopes(self, grad_rows, rows, norms):cmul(per_row(along, rows)):add(grad):cdiv(norms)
  end,
})

---@param p number above 0; `math.huge` for the largest magnitude
---@param eps? number added to the sum of powers; by default 1e-10, and only where that is 0
function Normalize:__init(p, eps)
  Module.__init(self)
  self.p = check.that(self, type(p) == "number" and p > 0, "a number above 0 as p", p)
  self.eps, self.epsOnlyAtZero = eps or 1e-10, not eps
end

---@return string
function Normalize:__tostring__()
  return (self.p % 1 == 0 and "%s(%d)" or "%s(%f)"):format(torch.type(self), self.p)
end

---The windows over the features, along a new last dimension.
---@param self nn.FeatureLPPooling
---@param tensor torch.Tensor
---@return torch.Tensor
local function windows(self, tensor)
  return tensor:unfold(self.batch_mode and 2 or 1, self.width, self.stride)
end

---@param self nn.FeatureLPPooling
---@param input torch.Tensor
---@return torch.Tensor
local function pool(self, input)
  local last = input:dim() + 1
  return windows(self, torch.pow(input, self.power)):sum(last):select(last, 1):pow(1 / self.power)
end

---Pools neighbouring features: the root of the sum of their powers.
---@class nn.FeatureLPPooling: nn.Module
local FeatureLPPooling = formula.define("nn.FeatureLPPooling", {
  operands = function(self, input)
    local dim = self.batch_mode and 2 or 1
    local sizes = formula.tensor(self, input, dim, dim + 2):size():totable()
    check.that(self, sizes[dim] >= self.width, "at least " .. self.width .. " features", input)
    sizes[dim] = math.floor((sizes[dim] - self.width) / self.stride) + 1
    return sizes, input
  end,
  value = function(self, output, input)
    output:copy(pool(self, input))
  end,
  slope = function(self, grad, grad_input, input)
    local pooled, last = pool(self, input), input:dim() + 1
    pooled:maskedFill(pooled:eq(0), 1)
    local from, to, share = windows(self, input), windows(self, grad_input:zero()), input.new()
    for i = 1, self.width do
      to:select(last, i):addcmul(grad, share:cdiv(from:select(last, i), pooled):pow(self.power - 1))
    end
  end,
})

---@param width integer from 2 to 16
---@param stride integer from 1 to 4
---@param power number
---@param batch_mode? boolean whether the features are the second dimension, and not the first
function FeatureLPPooling:__init(width, stride, power, batch_mode)
  Module.__init(self)
  self.width, self.stride = check.number(self, "width", width), check.number(self, "stride", stride)
  check.that(self, width >= 2 and width <= 16, "a width from 2 to 16", width)
  check.that(self, stride >= 1 and stride <= 4, "a stride from 1 to 4", stride)
  self.power, self.batch_mode = check.number(self, "power", power), batch_mode
end

---Passes its input on, and adds the gradient of an L1 penalty on it. `loss` holds the penalty.
---@class nn.L1Penalty: nn.Module
local L1Penalty = define("nn.L1Penalty", "nn.Module")

---@param l1weight number
---@param sizeAverage? boolean whether to divide the penalty by the number of elements
---@param provideOutput? boolean false to leave `gradOutput` out of the gradient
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
