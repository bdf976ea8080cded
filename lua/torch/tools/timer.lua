local native = require("torch.native")
local torch = require("torch.package")

---@alias torch.Times {real: number, user: number, sys: number}

---A stopwatch for elapsed and processor time, in seconds. It runs from its creation.
---@class torch.Timer
---@field private _total torch.Times counted up to the latest stop
---@field private _start? torch.Times the clocks when it last started, while it runs
local Timer = torch.class("torch.Timer")

function Timer:__init()
  self:resume():reset()
end

---Goes back to zero, and stays running or stopped.
---@return self
function Timer:reset()
  self._total = { real = 0, user = 0, sys = 0 }
  self._start = self._start and native.clocks()
  return self
end

---@return self
function Timer:stop()
  self._total, self._start = self:time(), nil
  return self
end

---@return self
function Timer:resume()
  self._start = self._start or native.clocks()
  return self
end

---@return torch.Times
function Timer:time()
  local times = native.clocks()
  for clock, now in pairs(times) do
    times[clock] = self._total[clock] + (self._start and now - self._start[clock] or 0)
  end
  return times
end

---@return string
function Timer:__tostring__()
  return ("torch.Timer [status: %s]"):format(self._start and "running" or "stopped")
end
