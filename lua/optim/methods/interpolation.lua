-- Polynomial interpolation for line searches: estimates the minimum of a function of one variable
-- from its values and derivatives at a few points.
local torch = require("torch")

---@class optim.Sample
---@field at number
---@field value number
---@field derivative number

---Coefficients, from the constant term up.
---@alias optim.Polynomial number[]

local interpolation = {}

---The local minimum of the cubic through two samples, wherever it lies; NaN if there is none.
---@param a optim.Sample
---@param b optim.Sample
---@return number
function interpolation.cubic_minimum(a, b)
  local width = b.at - a.at
  local d1 = a.derivative + b.derivative - 3 * (b.value - a.value) / width
  local d2 = math.sqrt(d1 * d1 - a.derivative * b.derivative) * (width < 0 and -1 or 1)
  return b.at - width * (b.derivative + d2 - d1) / (b.derivative - a.derivative + 2 * d2)
end

---The same, clamped between the samples; their midpoint if there is none.
---@param a optim.Sample
---@param b optim.Sample
---@return number
function interpolation.between(a, b)
  local at = interpolation.cubic_minimum(a, b)
  if at ~= at then return (a.at + b.at) / 2 end
  return math.min(math.max(at, math.min(a.at, b.at)), math.max(a.at, b.at))
end

---The polynomial of least degree that has the samples' values and derivatives.
---@param samples optim.Sample[]
---@return optim.Polynomial
local function hermite(samples)
  -- Newton's divided differences, with each sample as a double node.
  local nodes, differences = {}, {}
  for i = 1, 2 * #samples do
    local sample = samples[math.ceil(i / 2)]
    nodes[i], differences[i] = sample.at, sample.value
  end
  for order = 1, #nodes - 1 do
    for i = #nodes, order + 1, -1 do
      differences[i] = order == 1 and i % 2 == 0 and samples[i / 2].derivative
        or (differences[i] - differences[i - 1]) / (nodes[i] - nodes[i - order])
    end
  end
  local polynomial = {}
  for i = #nodes, 1, -1 do
    table.insert(polynomial, 1, differences[i])
    for k = 1, #polynomial - 1 do
      polynomial[k] = polynomial[k] - nodes[i] * polynomial[k + 1]
    end
  end
  return polynomial
end

---@param polynomial optim.Polynomial
---@param at number
---@return number
local function value_of(polynomial, at)
  local value = 0
  for k = #polynomial, 1, -1 do
    value = value * at + polynomial[k]
  end
  return value
end

---Where a polynomial that is monotonic on [low, high] changes sign, if it does.
---@param polynomial optim.Polynomial
---@param low number
---@param high number
---@return number?
local function crossing(polynomial, low, high)
  local starts_negative = value_of(polynomial, low) < 0
  if starts_negative == (value_of(polynomial, high) < 0) then return nil end
  local middle = (low + high) / 2
  while low < middle and middle < high do
    if (value_of(polynomial, middle) < 0) == starts_negative then
      low = middle
    else
      high = middle
    end
    middle = (low + high) / 2
  end
  return middle
end

---`low`, the points at which the polynomial turns, and `high`, in order.
---@param polynomial optim.Polynomial
---@param low number
---@param high number
---@return number[]
local function turning_points(polynomial, low, high)
  if #polynomial <= 2 then return { low, high } end
  local derivative = {}
  for k = 2, #polynomial do
    derivative[k - 1] = (k - 1) * polynomial[k]
  end
  local points, ends = { low }, turning_points(derivative, low, high)
  for i = 2, #ends do
    points[#points + 1] = crossing(derivative, ends[i - 1], ends[i])
  end
  points[#points + 1] = high
  return points
end

---The lowest point on [low, high] of the polynomial through the samples.
---@param samples optim.Sample[]
---@param low number
---@param high number
---@return number at, number value
function interpolation.lowest(samples, low, high)
  local polynomial = hermite(samples)
  local best, least = (low + high) / 2, math.huge
  for _, at in ipairs(turning_points(polynomial, low, high)) do
    local value = value_of(polynomial, at)
    if value < least then
      best, least = at, value
    end
  end
  return best, least
end

---Minimises the polynomial through `points`, between bounds that default to the outermost two.
---For two points and no bounds, it returns only the position of the cubic's local minimum.
---@param points torch.Tensor a row (position, value, derivative) for each point
---@param xminBound? number
---@param xmaxBound? number
---@return number position, number? value
function interpolation.polyinterp(points, xminBound, xmaxBound)
  if not torch.isTensor(points) or points:dim() ~= 2 or points:size(2) ~= 3 then
    error("optim.polyinterp: expected a matrix with rows of (position, value, derivative)", 2)
  end
  local samples = {}
  for i, row in ipairs(points:totable()) do
    samples[i] = { at = row[1], value = row[2], derivative = row[3] }
  end
  if #samples == 2 and not (xminBound or xmaxBound) then
    return interpolation.between(samples[1], samples[2])
  end
  local positions = points:select(2, 1)
  return interpolation.lowest(samples, xminBound or positions:min(), xmaxBound or positions:max())
end

return interpolation
