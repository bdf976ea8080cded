-- A line search for the strong Wolfe conditions. It widens the step until an interval must hold
-- an acceptable one, then narrows that interval.
local interpolation = require("optim.methods.interpolation")
local method = require("optim.method")

local DEFAULTS = { c1 = 1e-4, c2 = 0.9, tolX = 1e-9, maxIter = 20, verbose = method.OWN }
local begin = method.beginning("lswolfe", DEFAULTS)

-- Widening adds at least this share of the last increase, and multiplies by at most the other.
local LEAST_GROWTH, MOST_GROWTH = 0.01, 10

-- The share of an interval, at each end, where a probe teaches little.
local EDGE = 0.1

---@class optim.Probe: optim.Sample
---@field gradient torch.Tensor

---@class optim.WolfeSearch
---@field call optim.Call
---@field origin torch.Tensor
---@field direction torch.Tensor
---@field start optim.Probe
---@field probes integer
local Search = {}
Search.__index = Search

---@param step number
function Search:move(step)
  self.call.x:add(self.origin, step, self.direction)
end

---@param step number
---@return optim.Probe
function Search:probe(step)
  self:move(step)
  local value, gradient = self.call:evaluate()
  self.probes = self.probes + 1
  local slope = gradient:dot(self.direction)
  return { at = step, value = value, slope = slope, gradient = gradient:clone() }
end

---The first probe is free: `maxIter` counts those after it.
---@return boolean
function Search:exhausted()
  return self.probes > self.call.settings.maxIter
end

---@param probe optim.Probe
---@return boolean
function Search:falls_enough(probe)
  return probe.value <= self.start.value + self.call.settings.c1 * probe.at * self.start.slope
end

---@param probe optim.Probe
---@return boolean
function Search:flat_enough(probe)
  return math.abs(probe.slope) <= -self.call.settings.c2 * self.start.slope
end

---Returns an acceptable probe, or two that are to be narrowed.
---@param step number
---@return optim.Probe, optim.Probe?
function Search:widen(step)
  local near, far = self.start, self:probe(step)
  while not self:exhausted() do
    local rose = self.probes > 2 and far.value >= near.value
    if rose or not self:falls_enough(far) then return near, far end
    if self:flat_enough(far) then return far end
    if far.slope >= 0 then return near, far end
    local least = far.at + LEAST_GROWTH * (far.at - near.at)
    step = interpolation.lowest({ near, far }, least, MOST_GROWTH * far.at)
    near, far = far, self:probe(step)
  end
  return self.start, far
end

---Chooses the next step between two probes. One step may hug an end, but not two in a row.
---@param a optim.Probe
---@param b optim.Probe
---@param hugged boolean whether the last one did
---@return number step, boolean hugs
local function step_between(a, b, hugged)
  local step = interpolation.between(a, b)
  local left, right = math.min(a.at, b.at), math.max(a.at, b.at)
  local margin, room = EDGE * (right - left), math.min(step - left, right - step)
  if room >= margin then return step, false end
  if room > 0 and not hugged then return step, true end
  return right - step < step - left and right - margin or left + margin, false
end

---Returns an acceptable probe between two, or else the lowest that it saw.
---@param low optim.Probe
---@param high optim.Probe
---@return optim.Probe
function Search:narrow(low, high)
  if high.value < low.value then
    low, high = high, low
  end
  local hugged = false
  while not self:exhausted() do
    local step, hugs = step_between(low, high, hugged)
    local probe = self:probe(step)
    hugged = hugs
    if probe.value >= low.value or not self:falls_enough(probe) then
      high = probe
    elseif self:flat_enough(probe) then
      return probe
    else
      low, high = probe, probe.slope * (high.at - low.at) >= 0 and low or high
    end
    if high.value < low.value then
      low, high = high, low
    end
    if math.abs((high.at - low.at) * probe.slope) < self.call.settings.tolX then return low end
  end
  self.call:report("stopped at maxIter")
  return low
end

---Moves `x` along `d` to a point that meets the strong Wolfe conditions.
---@param opfunc optim.Objective
---@param x torch.Tensor
---@param t number the first step to try
---@param d torch.Tensor a direction of descent
---@param f number the value at `x`
---@param g torch.Tensor the gradient at `x`
---@param gtd number the dot product of `g` and `d`
---@param options? table
---@return number value, torch.Tensor gradient, torch.Tensor x, number step, integer evaluations
return function(opfunc, x, t, d, f, g, gtd, options)
  local search = setmetatable({
    call = begin(opfunc, x, options),
    origin = x:clone(),
    direction = d,
    start = { at = 0, value = f, slope = gtd, gradient = g:clone() },
    probes = 0,
  }, Search)
  local found, other = search:widen(t)
  if other then found = search:narrow(found, other) end
  search:move(found.at)
  return found.value, found.gradient, x, found.at, search.probes
end
