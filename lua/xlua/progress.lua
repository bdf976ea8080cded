---The progress bar.
local sys = require("sys")
local terminal = require("sys.terminal")

local REDRAW_SECONDS = 0.1
local RATE_SAMPLES = 100 -- one for each redraw: the rate is that of the last ten seconds or more
local MAX_WIDTH, MIN_TRACK_WIDTH = 120, 5
local STATISTICS_WIDTH = 30 -- without the two counts and the note
local UNITS = { { "D", 86400e3 }, { "h", 3600e3 }, { "m", 60e3 }, { "s", 1e3 }, { "ms", 1 } }

local progress = {}

---A time in its two largest units that are not zero, such as "1h5m" or "2s40ms".
---@param seconds number
---@return string
function progress.format_time(seconds)
  local parts, left = {}, math.floor(seconds * 1e3 + 1e-6)
  for _, unit in ipairs(UNITS) do
    if left >= unit[2] and #parts < 2 then
      parts[#parts + 1] = math.floor(left / unit[2]) .. unit[1]
      left = left % unit[2]
    end
  end
  return #parts > 0 and table.concat(parts) or "0ms"
end

---@class xlua.Bar
---@field goal number
---@field current number
---@field started number
---@field note? string
---@field samples { time: number, count: number }[]

---@param bar xlua.Bar
---@return string
local function statistics(bar)
  local oldest, newest = bar.samples[1], bar.samples[#bar.samples]
  local rate = (newest.count - oldest.count) / (newest.time - oldest.time)
  local parts = { bar.current .. "/" .. bar.goal }
  if rate > 0 and rate < math.huge then
    parts[2] = (rate < 100 and "%.3g/s" or "%.0f/s"):format(rate)
    parts[3] = "ETA " .. progress.format_time(math.ceil((bar.goal - bar.current) / rate))
  end
  if bar.current >= bar.goal then
    parts[math.max(#parts, 2)] = "in " .. progress.format_time(newest.time - bar.started)
  end
  parts[#parts + 1] = bar.note
  return table.concat(parts, "  ")
end

---@param bar xlua.Bar
---@param width integer
---@return string
local function render(bar, width)
  local room = width
    - 2 * #tostring(bar.goal)
    - STATISTICS_WIDTH
    - (bar.note and #bar.note + 2 or 0)
  local line = statistics(bar)
  if room >= MIN_TRACK_WIDTH then
    local fraction = bar.current < bar.goal and math.max(bar.current, 0) / bar.goal or 1
    local track = ("="):rep(math.floor(fraction * room)) .. ">" .. ("."):rep(room)
    line = (" [%s] %s"):format(track:sub(1, room), line)
  end
  return line:sub(1, width - 1)
end

---@type xlua.Bar?
local bar

---Shows that `current` of `goal` steps are done, with the rate and the time left. It writes
---nothing unless the output is a terminal, and redraws at most ten times a second.
---@param current number
---@param goal number
---@param note? string shown after the statistics
function progress.show(current, goal, note)
  if type(current) ~= "number" or type(goal) ~= "number" then
    local message = "xlua.progress: expected two numbers, got %s and %s"
    error(message:format(type(current), type(goal)), 2)
  end
  local now = sys.clock()
  if not bar or goal ~= bar.goal or current < bar.current then
    bar = { goal = goal, current = -math.huge, started = now, samples = {} }
  end
  if bar.current >= goal then return end
  bar.current, bar.note = current, type(note) == "string" and note or nil

  local samples = bar.samples
  if current < goal and #samples > 0 and now - samples[#samples].time < REDRAW_SECONDS then
    return
  end
  if #samples == RATE_SAMPLES then table.remove(samples, 1) end
  table.insert(samples, { time = now, count = current })
  local width = terminal.width()
  if not width then return end
  local line = render(bar, math.min(width, MAX_WIDTH))
  io.stdout:write("\r", line, "\27[K", current < goal and "\r" or "\n")
  io.stdout:flush()
end

return progress
