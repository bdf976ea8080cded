---How the containers other than graphs are wired, for drawing them.
local Wiring = require("nn.graph.Wiring")
local drawing = require("nn.graph.drawing")

---Calls each module on the input or, if `is_table`, on its own item of it.
---@param wiring nn.graph.Wiring
---@param modules table[]
---@param is_table? boolean
---@return integer[] nodes
local function branch(wiring, modules, is_table)
  local unpacked, nodes = is_table and wiring:unpack(Wiring.INPUT), {}
  for i = 1, #modules do
    nodes[i] = wiring:call(i, { unpacked and wiring:item(unpacked, i) or Wiring.INPUT })
  end
  return nodes
end

-- A container of no known kind is a box of its own, which merges the outputs of its modules.
drawing.register("nn.Container", function(container)
  local wiring, modules = Wiring.new(), table.move(container.modules, 1, #container.modules, 1, {})
  local nodes = branch(wiring, modules)
  table.insert(modules, container)
  wiring.output = wiring:call(#modules, nodes[1] and nodes or { Wiring.INPUT })
  return { wiring = wiring, modules = modules }
end)

drawing.register("nn.Sequential", function(container)
  local wiring = Wiring.new()
  for i = 1, #container.modules do
    wiring.output = wiring:call(i, { wiring.output })
  end
  return { wiring = wiring, modules = container.modules }
end)

for class, is_table in pairs({ ConcatTable = false, ParallelTable = true, MapTable = true }) do
  drawing.register("nn." .. class, function(container)
    local wiring = Wiring.new()
    wiring.output = wiring:pack(branch(wiring, container.modules, is_table))
    return { wiring = wiring, modules = container.modules }
  end)
end
