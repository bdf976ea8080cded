---Colours from the profile of a real step.
local Picture = require("nn.drawing.Picture")

---@class nn.drawing.Colors
---@field measure nn.drawing.Measure
---@field low number the least value above zero that is shown
---@field high number
local Colors = {}
Colors.__index = Colors

local RAMP = { { 255, 251, 235 }, { 253, 230, 138 }, { 251, 176, 96 }, { 248, 113, 113 } }
local DEAD, NOT_FINITE = "#93c5fd", "#e879f9"

---@param value number
---@param step number
---@param units string[]
---@return string
local function in_units(value, step, units)
  local unit = 1
  while value >= 999.5 and units[unit + 1] do
    value, unit = value / step, unit + 1
  end
  return ("%.3g %s"):format(value, units[unit])
end

---@class nn.drawing.Measure
---@field title string
---@field of fun(row: table, box: nn.drawing.Item): number reads a row of the profile
---@field text fun(value: number): string
---@field is_norm? boolean a group shows the largest and not the sum, on a logarithmic scale

---@type table<string, nn.drawing.Measure?>
Colors.MEASURES = {
  time = {
    title = "time",
    of = function(row)
      return row.time
    end,
    text = function(seconds)
      return in_units(seconds * 1e6, 1000, { "µs", "ms", "s" })
    end,
  },
  memory = {
    title = "memory",
    of = function(row)
      return row.memory
    end,
    text = function(bytes)
      return in_units(bytes, 1024, { "B", "KiB", "MiB", "GiB" })
    end,
  },
  gradient = {
    title = "gradient norm",
    is_norm = true,
    of = function(row, box)
      return not box.is_frozen and row.gradNorm or row.gradOutputNorm or 0
    end,
    text = function(norm)
      return norm == 0 and "no gradient" or ("gradient %.2g"):format(norm)
    end,
  },
}

---Notes each box's `cost`. Folding keeps a box that `is_dead` apart from those that are not.
---@param picture nn.Picture
---@param profile nn.Profiler
---@param measure nn.drawing.Measure
---@return nn.drawing.Colors
function Colors.new(picture, profile, measure)
  local is_measured = false
  for _, box in ipairs(Picture.boxes_in(picture.root)) do
    local row = box.module and profile:of(box.module)
    box.cost = row and measure.of(row, box) or nil
    box.is_dead, is_measured = measure.is_norm and box.cost == 0, is_measured or row
  end
  if not is_measured then error("saveDot: the profile has none of this model's modules", 0) end
  return setmetatable({ measure = measure, low = math.huge, high = 0 }, Colors)
end

---The value of several boxes together. A profile has one row for all the places of a module.
---@param boxes nn.drawing.Item[]
---@return number?
function Colors:total(boxes)
  local total, seen = nil, {}
  for _, box in ipairs(boxes) do
    local cost = box.cost
    if cost and not seen[box.module] then
      if cost ~= cost then return cost end
      total = self.measure.is_norm and math.max(total or 0, cost) or (total or 0) + cost
      seen[box.module] = true
    end
  end
  return total
end

---Widens the scale to hold a value.
---@param value? number
function Colors:include(value)
  if not (value and value > 0 and value < math.huge) then return end
  self.low, self.high = math.min(self.low, value), math.max(self.high, value)
end

---@param value? number
---@return string color
function Colors:fill(value)
  if not value then return "#ffffff" end
  if value ~= value or value == math.huge then return NOT_FINITE end
  if value == 0 and self.measure.is_norm then return DEAD end
  local share = self.high > 0 and value / self.high or 0
  if self.measure.is_norm and self.high > self.low then
    share = math.log(value / self.low) / math.log(self.high / self.low)
  end
  local at = math.max(0, math.min(share, 1)) * (#RAMP - 1)
  local step, color = math.min(math.floor(at), #RAMP - 2), "#"
  for i, from in ipairs(RAMP[step + 1]) do
    color = color .. ("%02x"):format(math.floor(from + (RAMP[step + 2][i] - from) * (at - step)))
  end
  return color
end

---@return graph.native.Caption[]
function Colors:legend()
  local measure, captions = self.measure, { { detail = self.measure.title } }
  for step = 0, self.high > 0 and 3 or -1 do
    local value = measure.is_norm and self.low * (self.high / self.low) ^ (step / 3)
      or self.high * step / 3
    local text = measure.text(value):gsub("^gradient ", "")
    captions[#captions + 1] = { title = text, fill = self:fill(value) }
  end
  if measure.is_norm then captions[#captions + 1] = { title = "none", fill = DEAD } end
  return captions
end

return Colors
