---The moments of a step, on the host's clock or on a GPU's. A GPU's are events in its stream, which
---are read once the step is over, so that timing does not make the host wait.
local torch = require("torch")

---@class nn.Timeline
---@field package now fun(): any
---@field package between fun(earlier: any, later: any): number in seconds
---@field package moments any[]
---@field package skipped table<integer, true?> the moments that end a stretch which does not count
local Timeline = {}
Timeline.__index = Timeline

---@return fun(): any now
---@return fun(earlier: any, later: any): number between
local function host_clock()
  local timer = torch.Timer()
  local function now()
    return timer:time().real
  end
  return now, function(earlier, later)
    return later - earlier
  end
end

---Only events of one GPU can be compared, so the first stream follows any other that is in use.
---@return fun(): any now
---@return fun(earlier: any, later: any): number between
local function gpu_clock()
  local driver = require("cutorch.driver")("nn.profile")
  local gpu, stream = driver.get_place()
  local function now()
    local other_gpu, other_stream = driver.get_place()
    if other_gpu ~= gpu or other_stream ~= stream then
      driver.order(gpu, stream, other_gpu, other_stream)
    end
    return driver.record_event(gpu, stream)
  end
  return now, driver.elapsed
end

---@param is_on_gpu boolean
---@return nn.Timeline
function Timeline.new(is_on_gpu)
  local now, between = (is_on_gpu and gpu_clock or host_clock)()
  return setmetatable({ now = now, between = between, moments = {}, skipped = {} }, Timeline)
end

---Notes the present moment.
---@return integer moment
function Timeline:mark()
  local moments = self.moments
  moments[#moments + 1] = self.now()
  return #moments
end

---The same, and leaves out the time since the last one.
---@return integer moment
function Timeline:resume()
  self.skipped[#self.moments + 1] = true
  return self:mark()
end

---The seconds from the first moment to each.
---@return number[]
function Timeline:read()
  local moments, seconds = self.moments, { 0 }
  for i = 2, #moments do
    local stretch = self.skipped[i] and 0 or self.between(moments[i - 1], moments[i])
    seconds[i] = seconds[i - 1] + stretch
  end
  return seconds
end

return Timeline
