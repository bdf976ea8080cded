---Lowers a container that is wired as a graph, in the order in which it runs its modules.
local drawing = require("nn.graph.drawing")
local rules = require("nn.compile.rules")

---@param wiring nn.graph.Wiring
---@param order integer[]
---@return table<integer, boolean> live whether each node reaches the output
local function find_live(wiring, order)
  local live = { [wiring.output] = true }
  for i = #order, 1, -1 do
    for _, source in ipairs(live[order[i]] and wiring.nodes[order[i]].sources or {}) do
      live[source] = true
    end
  end
  return live
end

---@param to nn.compile.Lowering
---@param container table
---@param symbol nn.compile.Symbol
---@param length? integer
local function expect_length(to, container, symbol, length)
  if type(symbol) == "number" then
    to.slots[symbol].length = length or to.slots[symbol].length
  elseif length and #symbol ~= length then
    to:refuse(container, ("a table of %d items, got one of %d"):format(length, #symbol))
  end
end

---@type nn.compile.Rule
local function lower_graph(to, container, input)
  local outline, order = drawing.outline(container)
  local wiring, symbols, dead = outline.wiring, {}, to.dead
  local live, places = find_live(wiring, order), {}
  for i, module in ipairs(to.guards:read_deep(container, "modules")) do
    places[module] = i
  end
  for _, node in ipairs(wiring.nodes) do
    local source = node.kind == "unpack" and wiring.nodes[node.sources[1]]
    if source and source.module then to.lengths[outline.modules[source.module]] = node.length end
  end
  for _, at in ipairs(order) do
    local node, packed = wiring.nodes[at], {}
    local first = symbols[node.sources[1]]
    for i, source in ipairs(node.sources) do
      packed[wiring:key_of(node, i)] = symbols[source]
    end
    if node.kind == "call" then
      local module = outline.modules[node.module]
      to.dead = dead or not live[at]
      symbols[at] = to:lower(places[module] or at, module, #node.sources == 1 and first or packed)
    elseif node.kind == "pack" then
      symbols[at] = packed
    elseif node.kind == "unpack" then
      expect_length(to, container, first, node.length)
      symbols[at] = first
    elseif node.kind == "item" then
      local key = wiring:key_of(node, 1)
      symbols[at] = to:item(first, key) or to:refuse(container, "a table with item " .. key)
    else
      symbols[at] = input
    end
  end
  to.dead = dead
  return symbols[wiring.output]
end

rules.register("nn.DAG", function(to, dag, input)
  to.guards:read_deep(dag, "predecessors")
  to.guards:read(dag, "inputs")
  to.guards:read(dag, "outputs")
  return lower_graph(to, dag, input)
end)

return lower_graph
