-- Line charts as SVG text.
local options = require("rekindle.options")
local valid_utf8 = require("torch.support.valid_utf8")

---Maps values to pixels, and knows the round values at which to put its ticks.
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
local function nice_step(least)
  local power = 10 ^ math.floor(math.log10(least))
  local digit = least / power
  return power * (digit <= 1 and 1 or digit <= 2 and 2 or digit <= 5 and 5 or 10)
end

---The shortest text that distinguishes `value` from the ticks `step` away.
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
function Axis:to_pixel(value)
  local position = self.log and math.log10(value) or value
  -- Halving first keeps the widest ranges finite.
  local fraction = (position / 2 - self.low / 2) / (self.high / 2 - self.low / 2)
  return self.from + fraction * (self.to - self.from)
end

---Puts ticks at the multiples of a round step.
---@param low number
---@param high number
---@param finest number
function Axis:mark_evenly(low, high, finest)
  local step = nice_step(math.max(high / TICKS - low / TICKS, finest))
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

---@class optim.AxisLayout
---@field from number the pixel of the low end
---@field to number
---@field margin number the room left beyond the values at each end, as a fraction of their range
---@field log? boolean
---@field whole? boolean whether ticks fall only on whole numbers

---An axis that covers the finite values from `low` to `high`.
---@param low number
---@param high number
---@param layout optim.AxisLayout
---@return optim.Axis
local function new_axis(low, high, layout)
  local log = layout.log or false
  if log then
    low, high = math.log10(low), math.log10(high)
  end
  local room = layout.margin * high - layout.margin * low
  -- A range too narrow for short labels is drawn as flat.
  local size = math.max(math.abs(low), math.abs(high))
  if high - low <= math.max(1e-6 * size, 1e-300) then
    room = (layout.whole or log or size < 1e-290) and 1 or size / 10
  end
  low, high = math.max(low - room, -LARGEST), math.min(high + room, LARGEST)

  local axis = { log = log, low = low, high = high, from = layout.from, to = layout.to, ticks = {} }
  setmetatable(axis, Axis)
  if not log then
    axis:mark_evenly(low, high, layout.whole and 1 or 0)
  elseif high - low < 1 then
    axis:mark_evenly(10 ^ low, math.min(10 ^ high, LARGEST), 1e-320)
  else
    axis:mark_decades()
  end
  return axis
end

---A style holds any of "-" or "~" for a line, "+" for points, "." for dots and "|" for bars.
---Any other style draws a line.
---@class optim.Series
---@field name any
---@field y any[] what is not a finite number, or is not positive on a log axis, leaves a gap
---@field x? number[] in rising order; by default 1, 2, 3...
---@field style? string

---@class optim.Chart
---@field series optim.Series[]
---@field title? string
---@field x_label? string
---@field log? boolean whether the vertical axis is logarithmic

---Consecutive points of a series, between two gaps.
---@alias optim.Segment { x: number[], y: number[] }

local WIDTH, LEFT, RIGHT, PLOT_HEIGHT, FOOT = 800, 76, 772, 360, 56
local LEGEND_TOP, LINE_HEIGHT, CHARACTER_WIDTH = 58, 20, 7

-- Neighbours stay distinct under the common kinds of colour blindness.
local COLOURS =
  { "#2a6fdb", "#e8710a", "#129a74", "#c2408f", "#7a5fd0", "#a68a00", "#35a7cf", "#5f6b7a" }

local HEAD = [[
<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %d %d"
 font-family="Helvetica, Arial, sans-serif" font-size="12" fill="#566070"
 stroke-linecap="round" stroke-linejoin="round">
<rect width="100%%" height="100%%" fill="#fff"/>]]

local ENTITIES = { ["&"] = "&amp;", ["<"] = "&lt;", [">"] = "&gt;" }

local NONCHARACTERS = "\239\191[\190\191]" -- U+FFFE and U+FFFF, which XML forbids

---@param x number
---@param y number
---@param attributes string
---@param content any is escaped, so that it shows as text
---@return string
local function text(x, y, attributes, content)
  local safe = valid_utf8(tostring(content)):gsub("%c", " "):gsub(NONCHARACTERS, " ")
  safe = safe:gsub("[&<>]", ENTITIES)
  return ('<text x="%.1f" y="%.1f" %s>%s</text>'):format(x, y, attributes, safe)
end

---@param steps string
---@param colour string
---@param width number
---@return string
local function path(steps, colour, width)
  return ('<path d="%s" fill="none" stroke="%s" stroke-width="%g"/>'):format(steps, colour, width)
end

---@param series optim.Series
---@param log? boolean
---@return optim.Segment[]
local function segments_of(series, log)
  local segments, segment = {}, nil
  for i, value in ipairs(series.y) do
    local x, y = series.x and series.x[i] or i, tonumber(value)
    if y and y < math.huge and y > (log and 0 or -math.huge) and math.abs(x) < math.huge then
      if not segment then
        segment = { x = {}, y = {} }
        table.insert(segments, segment)
      end
      table.insert(segment.x, x)
      table.insert(segment.y, y)
    else
      segment = nil
    end
  end
  return segments
end

---@param curves optim.Segment[][]
---@param coordinate "x"|"y"
---@return number low, number high, boolean whole
local function extent(curves, coordinate)
  local low, high, whole = math.huge, -math.huge, true
  for _, segments in ipairs(curves) do
    for _, segment in ipairs(segments) do
      for _, value in ipairs(segment[coordinate]) do
        low, high, whole = math.min(low, value), math.max(high, value), whole and value % 1 == 0
      end
    end
  end
  if low > high then return 1, 1, true end
  return low, high, whole
end

---The points of a segment as "x y" in pixels. Of those in one column of pixels, only the lowest and
---the highest stay, which looks the same and bounds the size of the file.
---@param segment optim.Segment
---@param x_axis optim.Axis
---@param y_axis optim.Axis
---@return string[]
local function pixels(segment, x_axis, y_axis)
  local points, first = {}, 1
  while first <= #segment.x do
    local column, after = math.floor(x_axis:to_pixel(segment.x[first])), first + 1
    local lowest, highest = first, first
    while segment.x[after] and math.floor(x_axis:to_pixel(segment.x[after])) == column do
      if segment.y[after] < segment.y[lowest] then lowest = after end
      if segment.y[after] > segment.y[highest] then highest = after end
      after = after + 1
    end
    for _, i in ipairs({ math.min(lowest, highest), math.max(lowest, highest) }) do
      local point = ("%.1f %.1f"):format(
        x_axis:to_pixel(segment.x[i]),
        y_axis:to_pixel(segment.y[i])
      )
      if point ~= points[#points] then table.insert(points, point) end
    end
    first = after
  end
  return points
end

---@param points string[]
---@param style string
---@param colour string
---@param base number the height from which bars rise
---@return string
local function marks(points, style, colour, base)
  if not style:match("^[-~+.|]+$") then style = "-" end
  ---@param stroke string what to draw from each point
  ---@param width number
  ---@return string
  local function at_each(stroke, width)
    return path("M" .. table.concat(points, stroke .. "M") .. stroke, colour, width)
  end
  local line = style:find("[-~]")
  local dot = style:find("+", 1, true) and 6 or style:find(".", 1, true) and 3
  if line and #points == 1 then dot = dot or 4 end
  return (style:find("|", 1, true) and at_each(("V%.1f"):format(base), 4) or "")
    .. (line and path("M" .. table.concat(points, "L"), colour, 2) or "")
    .. (dot and at_each("h0.01", dot) or "")
end

---@param index integer
---@return string
local function colour_of(index)
  return COLOURS[(index - 1) % #COLOURS + 1]
end

---Lists the series in rows under the title.
---@param parts string[]
---@param series optim.Series[]
---@return number bottom
local function add_legend(parts, series)
  local x, y = LEFT, LEGEND_TOP
  for i, each in ipairs(series) do
    local width = 40 + CHARACTER_WIDTH * #tostring(each.name):gsub("[\128-\191]", "")
    if x > LEFT and x + width > RIGHT then
      x, y = LEFT, y + LINE_HEIGHT
    end
    table.insert(parts, path(("M%d %dh14"):format(x + 2, y - 4), colour_of(i), 4))
    table.insert(parts, text(x + 24, y, 'fill="#1d2430" font-size="13"', each.name))
    x = x + width
  end
  return y
end

---@param parts string[]
---@param x_axis optim.Axis
---@param y_axis optim.Axis
local function add_grid(parts, x_axis, y_axis)
  for _, tick in ipairs(y_axis.ticks) do
    local y = y_axis:to_pixel(tick.value)
    table.insert(parts, path(("M%d %.1fH%d"):format(LEFT, y, RIGHT), "#e6e9ee", 1))
    table.insert(parts, text(LEFT - 10, y + 4, 'text-anchor="end"', tick.label))
  end
  local ruler = ("M%d %dH%d"):format(LEFT, y_axis.from, RIGHT)
  for _, tick in ipairs(x_axis.ticks) do
    local x = x_axis:to_pixel(tick.value)
    ruler = ruler .. ("M%.1f %dv5"):format(x, y_axis.from)
    table.insert(parts, text(x, y_axis.from + 20, 'text-anchor="middle"', tick.label))
  end
  table.insert(parts, path(ruler, "#9aa3b0", 1))
end

local chart = {}

---The text of an SVG file. Series with nothing to draw are left out.
---@param content optim.Chart
---@return string
function chart.svg(content)
  local shown, curves = {}, {}
  options.expect_known("chart.svg", content, options.names("series title x_label log"))
  for _, series in ipairs(content.series) do
    options.expect_known("chart.svg's series", series, options.names("name x y style"))
    local segments = segments_of(series, content.log)
    if #segments > 0 then
      table.insert(shown, series)
      table.insert(curves, segments)
    end
  end

  local heading = 'fill="#1d2430" font-size="17" font-weight="bold"'
  local parts = { text(LEFT, 32, heading, content.title or "") }
  local top = add_legend(parts, shown) + LINE_HEIGHT
  local bottom = top + PLOT_HEIGHT
  local first, last, whole = extent(curves, "x")
  local x_axis = new_axis(first, last, { from = LEFT, to = RIGHT, margin = 0.015, whole = whole })
  local low, high = extent(curves, "y")
  local y_axis = new_axis(low, high, { from = bottom, to = top, margin = 0.05, log = content.log })
  add_grid(parts, x_axis, y_axis)
  local centre = (LEFT + RIGHT) / 2
  table.insert(parts, text(centre, bottom + 42, 'text-anchor="middle"', content.x_label or ""))

  local base = content.log and bottom or math.max(top, math.min(bottom, y_axis:to_pixel(0)))
  for i, segments in ipairs(curves) do
    for _, segment in ipairs(segments) do
      table.insert(
        parts,
        marks(pixels(segment, x_axis, y_axis), shown[i].style or "-", colour_of(i), base)
      )
    end
  end
  local height = bottom + FOOT
  return HEAD:format(WIDTH, height, WIDTH, height) .. table.concat(parts, "\n") .. "\n</svg>\n"
end

return chart
