-- What the specs of nn.DAG and nngraph share.
local files = require("spec.support.files")
local tree = require("torch.support.tree")

local graphs = {}

-- A tensor, or nested tables of them, as nested tables of numbers.
function graphs.plain(value)
  return tree.map(function(tensor)
    return tensor:totable()
  end, value)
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

function graphs.dot_of(container, options)
  local folder = files.new_folder()
  container:saveDot(folder .. "/graph.dot", options)
  local text = files.read(folder .. "/graph.dot")
  files.remove_folder(folder)
  return text
end

return graphs
