---Colours from the profile of a real step.
local Picture = require("nn.drawing.Picture")
local report = require("nn.report")

---@class nn.drawing.Colors
---@field measure nn.drawing.Measure
---@field low number of a logarithmic scale
---@field high number
local Colors = {}
Colors.__index = Colors

---Ramps from least to most, in red, green and blue. What needs attention is red on either.
local COSTS = { { 255, 251, 235 }, { 253, 230, 138 }, { 253, 186, 116 }, { 252, 138, 128 } }
local NORMS = { { 254, 215, 170 }, { 254, 249, 195 }, { 217, 249, 157 }, { 134, 239, 172 } }
local DEAD, NOT_FINITE = "#fc8a80", "#e879f9"

---The scale of norms spans at least this ratio, so that healthy gradients look alike.
local LEAST_RANGE = 1000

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
      if seconds < 0.9995e-3 then return ("%.3g µs"):format(seconds * 1e6) end
      return seconds < 0.9995 and ("%.3g ms"):format(seconds * 1e3) or ("%.2f s"):format(seconds)
    end,
  },
  memory = {
    title = "memory",
    of = function(row)
      return row.memory
    end,
    text = function(bytes)
      return bytes > 0 and report.bytes(bytes) or "0 B"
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
    local row = box.module and profile:of(box.module) or nil
    box.cost = row and measure.of(row, box) or nil
    box.is_dead, is_measured = measure.is_norm and box.cost == 0, is_measured or row ~= nil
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
  self.high = math.max(self.high, value)
  self.low = math.min(self.low, value, self.high / LEAST_RANGE)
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
  local ramp = self.measure.is_norm and NORMS or COSTS
  local at = math.max(0, math.min(share, 1)) * (#ramp - 1)
  local step, color = math.min(math.floor(at), #ramp - 2), "#"
  for i, from in ipairs(ramp[step + 1]) do
    color = color .. ("%02x"):format(math.floor(from + (ramp[step + 2][i] - from) * (at - step)))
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
