-- A line search for the strong Wolfe conditions. It grows the step until it has bracketed an
-- acceptable one, then zooms in on that bracket.
local interpolation = require("optim.methods.interpolation")
local method = require("optim.method")

local DEFAULTS = { c1 = 1e-4, c2 = 0.9, tolX = 1e-9, maxIter = 20, verbose = method.MANUAL }
local start_call = method.starter("lswolfe", DEFAULTS)

-- A step grows by at least MIN_GROWTH times its last increase, and by a factor of at most
-- MAX_GROWTH.
local MIN_GROWTH, MAX_GROWTH = 0.01, 10

-- A probe within this fraction of an end of the bracket shrinks the bracket too little.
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
  local derivative = gradient:dot(self.direction)
  return { at = step, value = value, derivative = derivative, gradient = gradient:clone() }
end

---The first probe is free: `maxIter` counts those after it.
---@return boolean
function Search:exhausted()
  return self.probes > self.call.settings.maxIter
end

---@param probe optim.Probe
---@return boolean
function Search:meets_armijo(probe)
  return probe.value <= self.start.value + self.call.settings.c1 * probe.at * self.start.derivative
end

---@param probe optim.Probe
---@return boolean
function Search:meets_curvature(probe)
  return math.abs(probe.derivative) <= -self.call.settings.c2 * self.start.derivative
end

---Returns an acceptable probe, or two that bracket one.
---@param step number
---@return optim.Probe, optim.Probe?
function Search:bracket(step)
  local near, far = self.start, self:probe(step)
  while not self:exhausted() do
    local rose = self.probes > 2 and far.value >= near.value
    if rose or not self:meets_armijo(far) then return near, far end
    if self:meets_curvature(far) then return far end
    if far.derivative >= 0 then return near, far end
    local least = far.at + MIN_GROWTH * (far.at - near.at)
    step = interpolation.lowest({ near, far }, least, MAX_GROWTH * far.at)
    near, far = far, self:probe(step)
  end
  return self.start, far
end

---Chooses the next step between two probes. One step may be near an end, but not two in a row.
---@param a optim.Probe
---@param b optim.Probe
---@param was_near_end boolean whether the last one did
---@return number step, boolean is_near_end
local function step_between(a, b, was_near_end)
  local step = interpolation.between(a, b)
  local left, right = math.min(a.at, b.at), math.max(a.at, b.at)
  local margin, room = EDGE * (right - left), math.min(step - left, right - step)
  if room >= margin then return step, false end
  if room > 0 and not was_near_end then return step, true end
  return right - step < step - left and right - margin or left + margin, false
end

---Returns an acceptable probe between two, or else the lowest that it saw.
---@param low optim.Probe
---@param high optim.Probe
---@return optim.Probe
function Search:zoom(low, high)
  if high.value < low.value then
    low, high = high, low
  end
  local was_near_end = false
  while not self:exhausted() do
    local step, is_near_end = step_between(low, high, was_near_end)
    local probe = self:probe(step)
    was_near_end = is_near_end
    if probe.value >= low.value or not self:meets_armijo(probe) then
      high = probe
    elseif self:meets_curvature(probe) then
      return probe
    else
      low, high = probe, probe.derivative * (high.at - low.at) >= 0 and low or high
    end
    if high.value < low.value then
      low, high = high, low
    end
    if math.abs((high.at - low.at) * probe.derivative) < self.call.settings.tolX then return low end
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
    call = start_call(opfunc, x, options),
    origin = x:clone(),
    direction = d,
    start = { at = 0, value = f, derivative = gtd, gradient = g:clone() },
    probes = 0,
  }, Search)
  local found, other = search:bracket(t)
  if other then found = search:zoom(found, other) end
  search:move(found.at)
  return found.value, found.gradient, x, found.at, search.probes
end
