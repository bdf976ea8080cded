---The median of five rounds that together take about `seconds`.
local torch = require("torch")

---@param work function
---@param seconds number
---@return number milliseconds for each call
return function(work, seconds)
  ---@param calls integer
  ---@return number seconds for each
  local function round(calls)
    local timer = torch.Timer()
    for _ = 1, calls do
      work()
    end
    return timer:time().real / calls
  end
  round(3)
  local calls, times = math.max(1, math.floor(seconds / 5 / round(2))), {}
  for i = 1, 5 do
    times[i] = round(calls)
  end
  table.sort(times)
  return 1e3 * times[3]
end
