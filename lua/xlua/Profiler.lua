local sys = require("sys")

---@class xlua.Stopwatch
---@field name string
---@field real number when it was started, by the wall clock
---@field cpu number when it was started, in processor time
---@field reald? number the latest reading
---@field cpud? number
---@field fps? boolean
---@field color? string

---A set of named stopwatches.
---@class xlua.Profiler
---@field events table<string, xlua.Stopwatch>
---@field list xlua.Stopwatch[] in the order of their first start
---@field off boolean
---@field verbose? boolean
local Profiler = {}
Profiler.__index = Profiler

---@param profiler xlua.Profiler
---@param name string
---@return xlua.Stopwatch
local function stopwatch(profiler, name)
  return profiler.events[name] or error(("xlua.Profiler: '%s' was never started"):format(name), 3)
end

---Starts, or restarts, the stopwatch `name`.
---@param name string
---@param unit? "fps" also report its laps per second
function Profiler:start(name, unit)
  local watch = self.events[name]
  if not watch then
    watch = { name = name, real = 0, cpu = 0 }
    self.events[name] = watch
    table.insert(self.list, watch)
  end
  watch.real, watch.cpu, watch.fps = sys.clock(), os.clock(), watch.fps or unit == "fps"
end

---@param name string
---@param color string
function Profiler:setColor(name, color)
  stopwatch(self, name).color = color
end

---Reads the wall-clock seconds since the start.
---@param name string
---@param divider? number
---@return number
function Profiler:real(name, divider)
  local watch = stopwatch(self, name)
  watch.reald = (sys.clock() - watch.real) / (divider or 1)
  return watch.reald
end

---Reads the processor seconds since the start.
---@param name string
---@param divider? number
---@return number
function Profiler:cpu(name, divider)
  local watch = stopwatch(self, name)
  watch.cpud = (os.clock() - watch.cpu) / (divider or 1)
  return watch.cpud
end

---Reads both times.
---@param name string
---@param divider? number
---@return number real
---@return number cpu
function Profiler:lap(name, divider)
  local real, cpu = self:real(name, divider), self:cpu(name, divider)
  if self.verbose then self:print(name) end
  return real, cpu
end

---The latest readings of one stopwatch.
---@param name string
---@return string
function Profiler:format(name)
  local watch = stopwatch(self, name)
  local line = ("$ real %f | cpu %f <%s>"):format(watch.reald or -1, watch.cpud or -1, name)
  return watch.fps and watch.reald and ("%s = %f fps"):format(line, 1 / watch.reald) or line
end

---@return string
function Profiler:formatAll()
  local lines = { "$ profiler report:" }
  for i, watch in ipairs(self.list) do
    lines[i + 1] = self:format(watch.name)
  end
  return table.concat(lines, "\n")
end

---@param name string
function Profiler:print(name)
  if not self.off then print(self:format(name)) end
end

function Profiler:printAll()
  if not self.off then print(self:formatAll()) end
end

---Makes a set of named stopwatches; see its methods `start`, `lap` and `printAll`.
---@param mode? "on"|"off" "off" silences it
---@param verbose? boolean whether each lap is printed
---@return xlua.Profiler
return function(mode, verbose)
  return setmetatable({ events = {}, list = {}, off = mode == "off", verbose = verbose }, Profiler)
end
