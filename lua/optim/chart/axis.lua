-- An axis maps values to pixels, and knows the round values at which to put its ticks.

---@class optim.Axis
---@field log boolean
---@field low number the value at `from`; its logarithm if `log`
---@field high number the same at `to`
---@field from number
---@field to number
---@field ticks { value: number, label: string }[]
local Axis = {}
Axis.__index = Axis

local TICKS, LARGEST = 6, 1.79e308

---The least of 1, 2 or 5 times a power of ten that is at least `least`.
---@param least number
---@return number
local function round_step(least)
  local power = 10 ^ math.floor(math.log10(least))
  local digit = least / power
  return power * (digit <= 1 and 1 or digit <= 2 and 2 or digit <= 5 and 5 or 10)
end

---The shortest text that tells `value` from the ticks `step` away.
---@param value number
---@param step number
---@return string
local function label(value, step)
  if value == 0 then return "0" end
  local digits = math.floor(math.log10(math.abs(value))) - math.floor(math.log10(step)) + 1
  local text = ("%." .. math.max(digits, 6) .. "g"):format(value)
  return (text:gsub("e%+?(%-?)0*", "e%1"))
end

---@param value number
---@return number pixel
function Axis:place(value)
  local position = self.log and math.log10(value) or value
  -- Halving first keeps the widest ranges finite.
  local share = (position / 2 - self.low / 2) / (self.high / 2 - self.low / 2)
  return self.from + share * (self.to - self.from)
end

---Puts ticks at the multiples of a round step.
---@param low number
---@param high number
---@param finest number
function Axis:mark_evenly(low, high, finest)
  local step = round_step(math.max(high / TICKS - low / TICKS, finest))
  for multiple = math.ceil(low / step), math.floor(high / step) do
    table.insert(self.ticks, { value = multiple * step, label = label(multiple * step, step) })
  end
end

---Puts ticks at powers of ten, and at 2 and 5 times them where there is room.
function Axis:mark_decades()
  local decades = self.high - self.low
  local stride = math.ceil(decades / (TICKS + 2))
  for exponent = stride * math.floor(self.low / stride), self.high, stride do
    for _, digit in ipairs(decades < 3 and { 1, 2, 5 } or { 1 }) do
      local position, value = exponent + math.log10(digit), digit * 10 ^ exponent
      if position >= self.low and position <= self.high and value > 0 and value < math.huge then
        table.insert(self.ticks, { value = value, label = label(value, value) })
      end
    end
  end
end

---@class optim.AxisOptions
---@field from number the pixel of the low end
---@field to number
---@field margin number the room left beyond the values at each end, as a share of their range
---@field log? boolean
---@field whole? boolean whether ticks fall only on whole numbers

---An axis that covers the finite values from `low` to `high`.
---@param low number
---@param high number
---@param options optim.AxisOptions
---@return optim.Axis
return function(low, high, options)
  local log = options.log or false
  if log then
    low, high = math.log10(low), math.log10(high)
  end
  local room = options.margin * high - options.margin * low
  -- A range too narrow for short labels is drawn as flat.
  local size = math.max(math.abs(low), math.abs(high))
  if high - low <= math.max(1e-6 * size, 1e-300) then
    room = (options.whole or log or size < 1e-290) and 1 or size / 10
  end
  low, high = math.max(low - room, -LARGEST), math.min(high + room, LARGEST)

  local axis =
    { log = log, low = low, high = high, from = options.from, to = options.to, ticks = {} }
  setmetatable(axis, Axis)
  if not log then
    axis:mark_evenly(low, high, options.whole and 1 or 0)
  elseif high - low < 1 then
    axis:mark_evenly(10 ^ low, math.min(10 ^ high, LARGEST), 1e-320)
  else
    axis:mark_decades()
  end
  return axis
end
