-- Per-parameter learning rates for any method. The method updates `x` as if all had the same rate,
-- and each update is then multiplied by that parameter's factor, so a factor of 0 undoes it.
-- Scaling the gradient would not do: Adam cancels that, and weight decay and momentum ignore it.
local rates = require("nn.rates")
local torch = require("torch")

---@class optim.ScaledPart
---@field first integer
---@field last integer
---@field factor number|torch.Tensor
---@field idle? torch.Tensor a gradient that freezes the part, if the objective leaves it at zero
---@field start torch.Tensor the values from which updates are measured

---@class optim.Scaling
---@field x torch.Tensor
---@field parts optim.ScaledPart[]
local Scaling = {}
Scaling.__index = Scaling

---@param tensor torch.Tensor with an element for each parameter
---@param part optim.ScaledPart|nn.RateSpan
---@return torch.Tensor
local function slice(tensor, part)
  local count = part.last - part.first + 1
  return count == tensor:nElement() and tensor or tensor:view(-1):narrow(1, part.first, count)
end

---@param x torch.Tensor
---@param factors? torch.Tensor one for each parameter, on top of those that the model has
---@return optim.Scaling? scaling nil if every factor is 1
function Scaling.of(x, factors)
  local parts = rates.spans(x) --[[@as any]]
  if not (parts or factors) then return nil end
  parts = parts or {}
  if factors then table.insert(parts, 1, { first = 1, last = x:nElement(), factor = factors }) end
  for _, part in ipairs(parts) do
    part.start = slice(x, part):clone()
  end
  return setmetatable({ x = x, parts = parts }, Scaling)
end

---Scales the update from `start` to `point` by each part's factor, in place.
---@param point torch.Tensor
function Scaling:apply(point)
  for _, part in ipairs(self.parts) do
    local values, factor = slice(point, part), part.factor
    if type(factor) ~= "number" then
      values:add(-1, part.start):cmul(factor):add(part.start)
    elseif factor == 0 then
      values:copy(part.start)
    elseif factor ~= 1 then
      values:add(-1, part.start):mul(factor):add(part.start)
    end
  end
end

---Applies the factors to `x`, and measures later updates from there.
function Scaling:commit()
  self:apply(self.x)
  for _, part in ipairs(self.parts) do
    if part.factor ~= 0 and part.factor ~= 1 then part.start:copy(slice(self.x, part)) end
  end
end

---Freezes the parts whose layer has an empty `accGradParameters` and got a gradient of zero. The
---empty method alone is not enough, since the layer may accumulate in another method.
function Scaling:freeze_idle()
  for _, part in ipairs(self.parts) do
    if part.idle and part.idle:norm(1) == 0 then part.factor = 0 end
    part.idle = nil
  end
end

---The gradient to give the method. nn.LearningRateFactor has multiplied it by the factors. A method
---that takes gradient steps needs them divided out. One that searches needs the derivative with
---respect to its unscaled update, which keeps the factors and is zero for frozen parameters.
---@param gradient torch.Tensor
---@param searches boolean
---@return torch.Tensor
function Scaling:gradient(gradient, searches)
  local copy
  for _, part in ipairs(self.parts) do
    local factor = type(part.factor) == "number" and part.factor or 1
    if factor ~= 1 and searches == (factor == 0) then
      copy = copy or gradient:clone()
      if searches then
        slice(copy, part):zero()
      else
        slice(copy, part):div(factor)
      end
    end
  end
  return copy or gradient
end

---Evaluates the objective at a trial point with the factors applied, then restores the point.
---@param opfunc function
---@param point torch.Tensor
---@param ... any
---@return number, torch.Tensor
function Scaling:try(opfunc, point, ...)
  local chosen = {}
  for _, part in ipairs(self.parts) do
    if part.factor ~= 0 and part.factor ~= 1 then chosen[part] = slice(point, part):clone() end
  end
  self:apply(point)
  local value, gradient = opfunc(point, ...)
  for part, values in pairs(chosen) do
    slice(point, part):copy(values)
  end
  return value, gradient
end

---Wraps an objective so that the factors are applied to every point that it sees.
---@param opfunc function
---@param searches boolean whether the method chooses its steps by comparing values
---@return function
function Scaling:objective(opfunc, searches)
  return function(point, ...)
    local value, gradient
    if searches or point ~= self.x then
      value, gradient = self:try(opfunc, point, ...)
    else
      self:commit()
      value, gradient = opfunc(point, ...)
    end
    self:freeze_idle()
    local fits = torch.isTensor(gradient) and gradient:nElement() == point:nElement()
    return value, fits and self:gradient(gradient, searches) or gradient
  end
end

---Takes the results of a method, applies the factors to where it ended, and returns them.
---@param point any the first result: `x`, or the best point of a method that leaves `x` alone
---@param ... any
---@return any ...
function Scaling:finish(point, ...)
  local is_point = torch.isTensor(point) and point:nElement() == self.x:nElement()
  self:apply(is_point and point or self.x)
  return point, ...
end

return Scaling
