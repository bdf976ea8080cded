-- Line charts as SVG text.
local new_axis = require("optim.chart.axis")
local options = require("rekindle.options")
local valid_utf8 = require("torch.support.valid_utf8")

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

---An unbroken stretch of a series.
---@alias optim.Run { x: number[], y: number[] }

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
---@param content any is shown as it is, whatever it holds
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
---@return optim.Run[]
local function runs_of(series, log)
  local runs, run = {}, nil
  for i, value in ipairs(series.y) do
    local x, y = series.x and series.x[i] or i, tonumber(value)
    if y and y < math.huge and y > (log and 0 or -math.huge) and math.abs(x) < math.huge then
      if not run then
        run = { x = {}, y = {} }
        table.insert(runs, run)
      end
      table.insert(run.x, x)
      table.insert(run.y, y)
    else
      run = nil
    end
  end
  return runs
end

---@param curves optim.Run[][]
---@param coordinate "x"|"y"
---@return number low, number high, boolean whole
local function extent(curves, coordinate)
  local low, high, whole = math.huge, -math.huge, true
  for _, runs in ipairs(curves) do
    for _, run in ipairs(runs) do
      for _, value in ipairs(run[coordinate]) do
        low, high, whole = math.min(low, value), math.max(high, value), whole and value % 1 == 0
      end
    end
  end
  if low > high then return 1, 1, true end
  return low, high, whole
end

---The points of a run as "x y" in pixels. Of those in one column of pixels, only the lowest and
---the highest stay, which looks the same and bounds the size of the file.
---@param run optim.Run
---@param across optim.Axis
---@param up optim.Axis
---@return string[]
local function pixels(run, across, up)
  local points, first = {}, 1
  while first <= #run.x do
    local column, after = math.floor(across:place(run.x[first])), first + 1
    local lowest, highest = first, first
    while run.x[after] and math.floor(across:place(run.x[after])) == column do
      if run.y[after] < run.y[lowest] then lowest = after end
      if run.y[after] > run.y[highest] then highest = after end
      after = after + 1
    end
    for _, i in ipairs({ math.min(lowest, highest), math.max(lowest, highest) }) do
      local point = ("%.1f %.1f"):format(across:place(run.x[i]), up:place(run.y[i]))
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
---@param across optim.Axis
---@param up optim.Axis
local function add_grid(parts, across, up)
  for _, tick in ipairs(up.ticks) do
    local y = up:place(tick.value)
    table.insert(parts, path(("M%d %.1fH%d"):format(LEFT, y, RIGHT), "#e6e9ee", 1))
    table.insert(parts, text(LEFT - 10, y + 4, 'text-anchor="end"', tick.label))
  end
  local ruler = ("M%d %dH%d"):format(LEFT, up.from, RIGHT)
  for _, tick in ipairs(across.ticks) do
    local x = across:place(tick.value)
    ruler = ruler .. ("M%.1f %dv5"):format(x, up.from)
    table.insert(parts, text(x, up.from + 20, 'text-anchor="middle"', tick.label))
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
    local runs = runs_of(series, content.log)
    if #runs > 0 then
      table.insert(shown, series)
      table.insert(curves, runs)
    end
  end

  local heading = 'fill="#1d2430" font-size="17" font-weight="bold"'
  local parts = { text(LEFT, 32, heading, content.title or "") }
  local top = add_legend(parts, shown) + LINE_HEIGHT
  local bottom = top + PLOT_HEIGHT
  local first, last, whole = extent(curves, "x")
  local across = new_axis(first, last, { from = LEFT, to = RIGHT, margin = 0.015, whole = whole })
  local low, high = extent(curves, "y")
  local up = new_axis(low, high, { from = bottom, to = top, margin = 0.05, log = content.log })
  add_grid(parts, across, up)
  local centre = (LEFT + RIGHT) / 2
  table.insert(parts, text(centre, bottom + 42, 'text-anchor="middle"', content.x_label or ""))

  local base = content.log and bottom or math.max(top, math.min(bottom, up:place(0)))
  for i, runs in ipairs(curves) do
    for _, run in ipairs(runs) do
      table.insert(parts, marks(pixels(run, across, up), shown[i].style or "-", colour_of(i), base))
    end
  end
  local height = bottom + FOOT
  return HEAD:format(WIDTH, height, WIDTH, height) .. table.concat(parts, "\n") .. "\n</svg>\n"
end

return chart
