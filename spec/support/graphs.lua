-- What the specs of nn.DAG and nngraph share.
local torch = require("torch")

local graphs = {}

-- A tensor, or nested tables of them, as nested tables of numbers.
function graphs.plain(value)
  if torch.isTensor(value) then return value:totable() end
  local items = {}
  for key, item in pairs(value) do
    items[key] = graphs.plain(item)
  end
  return items
end

-- How many allocations the C core makes, and how many bytes Lua takes, in many warm steps.
function graphs.allocated_by(step)
  local allocations = require("torch.native").allocations
  jit.off()
  jit.flush()
  collectgarbage()
  collectgarbage("stop")
  step()
  step()
  local count, bytes = allocations(), collectgarbage("count")
  for _ = 1, 20 do
    step()
  end
  count, bytes = allocations() - count, (collectgarbage("count") - bytes) * 1024
  collectgarbage("restart")
  jit.on()
  return count, bytes
end

-- The contents of a file, which is removed.
function graphs.take_file(path)
  local file = assert(io.open(path, "rb"))
  local text = file:read("*a")
  file:close()
  os.remove(path)
  return text
end

function graphs.dot_of(container, options)
  local path = os.tmpname()
  container:saveDot(path, options)
  return graphs.take_file(path)
end

return graphs
