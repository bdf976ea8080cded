-- Nonlinear conjugate gradients with Polak-Ribiere directions. The line search brackets a step
-- that meets the Wolfe-Powell conditions, by the rules of Carl Rasmussen's method.
local interpolation = require("optim.methods.interpolation")
local method = require("optim.method")

local DEFAULTS = {
  rho = 0.01, -- the fraction of the promised decrease that a step must achieve
  sig = 0.5, -- the fraction of the derivative that may remain
  int = 0.1, -- how close to an end of the bracket a probe may come
  ext = 3, -- the largest factor by which a step grows
  ratio = 100, -- the largest ratio of a search's first step to the previous search's step
  maxIter = 20, -- probes in one search
  maxEval = method.MANUAL,
}
local EVALUATIONS_PER_ITERATION = 1.25

---@param number number
---@return boolean
local function is_finite(number)
  return math.abs(number) < math.huge
end

---The step to try after `far` overshot.
---@param start optim.Sample
---@param near optim.Sample the furthest probe that fell short
---@param far optim.Sample
---@param settings table<string, number>
---@return number
local function interpolate(start, near, far, settings)
  local width = far.at - near.at
  local step
  if far.value > start.value then
    -- Above the starting value, the derivative at `far` is unreliable: fit a parabola without it.
    local excess = far.value - near.value - near.derivative * width
    step = near.at - near.derivative * width * width / (2 * excess)
  else
    step = interpolation.cubic_minimum(near, far)
  end
  if not is_finite(step) then step = near.at + width / 2 end
  local margin = settings.int * width
  return math.max(math.min(step, far.at - margin), near.at + margin)
end

---The step to try after `far` fell short.
---@param near optim.Sample the probe that fell short before it
---@param far optim.Sample
---@param limit? number a step known to overshoot
---@param settings table<string, number>
---@return number
local function extrapolate(near, far, limit, settings)
  local step = interpolation.cubic_minimum(near, far)
  local furthest = limit or settings.ext * far.at
  if not (step >= far.at and step <= furthest) then
    return limit and (far.at + limit) / 2 or furthest
  end
  local nearest = far.at + settings.int * (far.at - near.at)
  if step < nearest then return nearest end
  return limit and math.max(step, limit - settings.int * (limit - far.at)) or step
end

---Returns an acceptable probe, or nil when `retries` more probes find none.
---@param probe fun(step: number): optim.Sample
---@param start optim.Sample
---@param step number
---@param retries number
---@param settings table<string, number>
---@return optim.Sample?
local function search(probe, start, step, retries, settings)
  local near, far, limit = start, probe(step), nil
  local flat = -settings.sig * start.derivative
  while true do
    local fell = far.value <= start.value + settings.rho * far.at * start.derivative
    local overshot = not (fell and far.derivative <= flat)
    if not overshot and far.derivative > -flat then return far end
    if retries <= 0 then return nil end
    if overshot then
      limit, step = far.at, interpolate(start, near, far, settings)
    else
      near, step = far, extrapolate(near, far, limit, settings)
    end
    far, retries = probe(step), retries - 1
  end
end

---Runs until a line search fails or `maxEval` evaluations are spent. Returns `x`, the values on
---the way, and the number of evaluations.
return method.define("cg", DEFAULTS, function(call, x, settings)
  local budget = math.abs(call:number("maxEval", EVALUATIONS_PER_ITERATION * settings.maxIter))
  local value, gradient = call:evaluate()
  local values, evaluations = { value }, 1
  local origin, old_gradient = call:buffer("x0"), call:buffer("df1")
  local direction = call:buffer("s"):mul(gradient, -1)
  local derivative = gradient:dot(direction)
  local step = 1 / (1 - derivative)

  ---@param at number
  ---@return optim.Sample
  local function probe(at)
    x:add(origin, at, direction)
    evaluations = evaluations + 1
    value, gradient = call:evaluate()
    return { at = at, value = value, derivative = gradient:dot(direction) }
  end

  while evaluations < budget and derivative < 0 do
    origin:copy(x)
    old_gradient:copy(gradient)
    local retries = math.min(settings.maxIter, budget - evaluations - 1)
    local found =
      search(probe, { at = 0, value = value, derivative = derivative }, step, retries, settings)
    if not found then
      x:copy(origin)
      break
    end
    values[#values + 1] = value

    local gain = gradient:dot(gradient) - gradient:dot(old_gradient)
    direction:mul(gain / old_gradient:dot(old_gradient)):add(-1, gradient)
    local new_derivative = gradient:dot(direction)
    if new_derivative > 0 then new_derivative = gradient:dot(direction:mul(gradient, -1)) end
    step, derivative =
      found.at * math.min(settings.ratio, derivative / new_derivative), new_derivative
  end
  return x, values, evaluations
end)
