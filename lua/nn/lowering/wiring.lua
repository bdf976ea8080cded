---Lowers a container that is wired as a graph, as nn.DAG and nn.gModule are.
local Plan = require("nn.graph.Plan")
local describe = require("nn.describe")
local native = require("graph.native")

---@param wiring nn.graph.Wiring
---@param order integer[]
---@return table<integer, boolean> live whether each node reaches the output
---@return table<integer, integer?> lengths of the lists that are expected from nodes
local function analyse(wiring, order)
  local live, lengths = { [wiring.output] = true }, {}
  for i = #order, 1, -1 do
    local node = wiring.nodes[order[i]]
    for _, source in ipairs(node.sources) do
      live[source] = live[source] or live[order[i]]
      if node.kind == "unpack" then lengths[source] = node.length end
    end
  end
  return live, lengths
end

---@param graph nn.Graph
---@param value nn.GraphValue
---@param length? integer
local function expect_length(graph, value, length)
  if type(value) == "number" then
    graph.values[value].length = length or graph.values[value].length
  elseif length and #value ~= length then
    graph:fail("expected a table of %d items, got one of %d", length, #value)
  end
end

---Calls the modules in the order in which the container runs them.
---@param graph nn.Graph
---@param input nn.GraphValue
---@param wiring nn.graph.Wiring
---@param modules table[] which the wiring's calls refer to
---@param labels table<integer, string?>
---@return nn.GraphValue
return function(graph, input, wiring, modules, labels)
  local scope, values, calls = graph.scope, {}, {}

  local function name(number)
    local place = graph.place({ parent = scope, module = modules[number], index = number })
    return describe.module(place or number, modules[number], labels[number])
  end

  ---@param at integer
  ---@return string
  local function context(at)
    local node, sources = wiring.nodes[at], {}
    for _, source in ipairs(node.sources) do
      if calls[source] then table.insert(sources, name(wiring.nodes[source].module)) end
    end
    local given = graph.reader.evaluate and describe.value(graph:data(calls[at].input))
    return ("%s: in %s%s%s: "):format(
      scope.module.__typename,
      name(node.module),
      given and ", given input " .. given or "",
      given and sources[1] and " from " .. table.concat(sources, " and ") or ""
    )
  end

  local plan = Plan.new(scope.module, wiring, function(_, number)
    return name(number)
  end)
  local order = assert(native.sort(plan.graph))
  local live, lengths = analyse(wiring, order)
  for _, at in ipairs(order) do
    local node, packed = wiring.nodes[at], {}
    local first = values[node.sources[1]]
    for i, source in ipairs(node.sources) do
      packed[wiring:key_of(node, i)] = values[source]
    end
    if node.kind == "call" then
      calls[at] = { label = labels[node.module], dead = not live[at], length = lengths[at] }
      calls[at].context = function()
        return context(at)
      end
      values[at] =
        graph:call(modules[node.module], #node.sources == 1 and first or packed, calls[at])
    elseif node.kind == "pack" then
      values[at] = packed
    elseif node.kind == "unpack" then
      expect_length(graph, first, node.length)
      values[at] = first
    elseif node.kind == "item" then
      local key = wiring:key_of(node, 1)
      values[at] = graph:item(first, key) or graph:fail("expected a table with item %s", key)
    else
      values[at] = input
    end
  end
  return values[wiring.output]
end
