---cutorch's functions for streams. Stream 0 always exists; the others are reserved first, and then
---exist on every GPU.
local driver = require("cutorch.driver")(...)

local streams = {}
local reserved = 0

---@param stream any
---@return integer
local function checked(stream)
  if type(stream) == "number" and stream >= 0 and stream <= reserved then return stream end
  local message = "cutorch: stream %s is not one of 0 to %d; cutorch.reserveStreams makes more"
  error(message:format(tostring(stream), reserved), 0)
end

---@return integer
local function current_gpu()
  return (driver.get_place())
end

---@param count integer
function streams.reserveStreams(count)
  if type(count) ~= "number" or not (count >= 0 and count <= driver.most_streams) then
    local message = "cutorch.reserveStreams: expected 0 to %d streams, got %s"
    error(message:format(driver.most_streams, tostring(count)), 2)
  end
  reserved = math.max(reserved, math.floor(count))
end

---@return integer
function streams.getNumStreams()
  return reserved
end

---@return integer
function streams.getStream()
  return (select(2, driver.get_place()))
end

---Chooses this thread's stream, on all GPUs.
---@param stream integer
function streams.setStream(stream)
  driver.set_place(current_gpu(), checked(stream))
end

function streams.setDefaultStream()
  streams.setStream(0)
end

---@param stream integer
function streams.streamSynchronize(stream)
  driver.synchronize(current_gpu(), checked(stream))
end

---@alias cutorch.Streams table<integer, integer[]> lists of streams, by GPU

---@param awaited cutorch.Streams
---@param visit fun(gpu: integer, stream: integer)
local function each_stream(awaited, visit)
  for gpu, list in pairs(awaited) do
    for _, stream in ipairs(list) do
      visit(gpu, checked(stream))
    end
  end
end

---Makes later work in one stream follow the work so far in others. The host does not wait.
---@param gpu integer
---@param stream integer
---@param awaited cutorch.Streams
function streams.streamWaitForMultiDevice(gpu, stream, awaited)
  each_stream(awaited, function(other_gpu, other_stream)
    driver.order(gpu, checked(stream), other_gpu, other_stream)
  end)
end

---@param stream integer
---@param awaited integer[]
function streams.streamWaitFor(stream, awaited)
  streams.streamWaitForMultiDevice(current_gpu(), stream, { [current_gpu()] = awaited })
end

---Makes each of the streams wait for all the others.
---@param members cutorch.Streams
function streams.streamBarrierMultiDevice(members)
  each_stream(members, function(gpu, stream)
    streams.streamWaitForMultiDevice(gpu, stream, members)
  end)
end

---@param members integer[]
function streams.streamBarrier(members)
  streams.streamBarrierMultiDevice({ [current_gpu()] = members })
end

---Marks the work so far in the current stream.
---@return { waitOn: fun() } event whose `waitOn` makes the stream then current follow that work
function streams.Event()
  local gpu, stream = driver.get_place()
  return {
    waitOn = function()
      driver.order(current_gpu(), streams.getStream(), gpu, stream)
    end,
  }
end

return streams
