---Schedules: each returns a function that gives the factor of the learning rate for a step. The
---factor depends only on the run's progress, so a checkpoint needs no state of theirs.
local options = require("rekindle.options")

---Where a run stands, just before a step.
---@class rekindle.Progress
---@field step integer from 1, over the whole run
---@field steps integer
---@field epoch integer from 1
---@field epochs integer
---@field history rekindle.Record[] of the finished epochs

---@alias rekindle.Schedule fun(at: rekindle.Progress): number

local schedules = {}

---@param caller string
---@param warmup? number
---@param fall fun(fraction: number): number
---@return rekindle.Schedule
local function rise_and_fall(caller, warmup, fall)
  local rise = options.expect(caller, "the warm-up", warmup or 0, options.amount)
  if rise >= 1 then options.fail(caller, "the warm-up is a share of the run, below 1") end
  return function(at)
    local done = (at.step - 0.5) / at.steps
    return done < rise and done / rise or fall((done - rise) / (1 - rise))
  end
end

---Climbs from 0 for a fraction of the run, and then falls to 0 in a straight line.
---@param warmup? number
---@return rekindle.Schedule
function schedules.linear(warmup)
  return rise_and_fall("schedules.linear", warmup, function(fraction)
    return 1 - fraction
  end)
end

---The same, falling along half a cosine.
---@param warmup? number
---@return rekindle.Schedule
function schedules.cosine(warmup)
  return rise_and_fall("schedules.cosine", warmup, function(fraction)
    return (1 + math.cos(math.pi * fraction)) / 2
  end)
end

---Multiplies by `factor` after each of the listed epochs, or after every so many.
---@param epochs integer|integer[]
---@param factor? number 0.1 by default
---@return rekindle.Schedule
function schedules.steps(epochs, factor)
  local caller = "schedules.steps"
  options.expect(caller, "the epochs", epochs, options.either(options.count, options.table))
  for _, epoch in ipairs(type(epochs) == "table" and epochs or {}) do
    options.expect(caller, "each epoch", epoch, options.count)
  end
  local drop = options.expect(caller, "the factor", factor or 0.1, options.positive)
  return function(at)
    if type(epochs) == "number" then return drop ^ math.floor((at.epoch - 1) / epochs) end
    local result = 1
    ---@cast epochs integer[]
    for _, epoch in ipairs(epochs) do
      if at.epoch > epoch then result = result * drop end
    end
    return result
  end
end

---Multiplies by `factor` whenever `patience` epochs in a row have brought no new best.
---@param patience integer
---@param factor? number 0.1 by default
---@return rekindle.Schedule
function schedules.plateau(patience, factor)
  options.expect("schedules.plateau", "the patience", patience, options.count)
  local drop = options.expect("schedules.plateau", "the factor", factor or 0.1, options.positive)
  local history, read, result, stale -- each record of a run is read once
  return function(at)
    if at.history ~= history or #history < read then
      history, read, result, stale = at.history, 0, 1, 0
    end
    while read < #history do
      read = read + 1
      stale = history[read].best and 0 or stale + 1
      if stale == patience then
        result, stale = result * drop, 0
      end
    end
    return result
  end
end

return schedules
