---The steps that building and editing a DAG have in common. Each keeps its index up to date.
local Index = require("nn.graph.Index")
local Plan = require("nn.graph.Plan")
local describe = require("nn.describe")
local passes = require("nn.passes")
local torch = require("torch")

---A module, its position, or a path such as "encoder.2".
---@alias nn.DAG.Node table|integer|string

local structure = { plans = Plan.cache() }

---@param message string
---@param ... any
function structure.refuse(message, ...)
  error("nn.DAG: " .. message:format(...), 0)
end

---A module as messages show it.
---@param container table
---@param position integer
---@return string
function structure.name(container, position)
  local label = container.labels and container.labels[position]
  return describe.module(position, container.modules[position], label)
end

---Drops the plan, so that `backward` is refused until there has been a `forward`.
---@param dag nn.DAG
function structure.forget_run(dag)
  structure.plans[dag], dag.forwarded = nil, nil
  passes.clear(dag)
end

---Fails unless a value may be a node of this DAG.
---@param dag nn.DAG
---@param value any
---@param what string
function structure.check_module(dag, value, what)
  if not torch.isTypeOf(value, "nn.Module") then
    structure.refuse(
      "%s must be a module, but is %s",
      what,
      value == nil and "nil" or torch.type(value)
    )
  end
  if rawequal(value, dag) then structure.refuse("%s is the DAG itself", what) end
end

---The position of a module, which becomes a node if it is not one yet.
---@param dag nn.DAG
---@param module table
---@return integer
function structure.enrol(dag, module)
  local index = Index.of(dag)
  if not index.positions[module] then
    local position = #dag.modules + 1
    dag.modules[position], dag.predecessors[position], index.successors[position] = module, {}, {}
    index:note(dag, position)
    structure.forget_run(dag)
  end
  return assert(index.positions[module])
end

---@param dag nn.DAG
---@param from integer
---@param to integer
function structure.add_edge(dag, from, to)
  Index.of(dag).successors[from][to] = true
  table.insert(dag.predecessors[to], from)
end

---The one slot of a module that the DAG holds, at any depth.
---@param dag nn.DAG
---@param node nn.DAG.Node
---@param what string
---@return nn.DAG.Slot
function structure.locate(dag, node, what)
  if type(node) == "number" then
    if not dag.modules[node] then structure.refuse("there is no module %s", node) end
    return { container = dag, position = node }
  end
  if type(node) ~= "string" then structure.check_module(dag, node, what) end
  local slots = Index.of(dag):find(dag, node --[[@as table|string]])
  local shown = type(node) == "string" and ('"%s"'):format(node) or torch.type(node)
  if not slots[1] then structure.refuse("%s (%s) is not in the DAG", what, shown) end
  if slots[2] then
    local message = "%s (%s) has %d places: edit the result of toDAG, in which each is a node"
    structure.refuse(message, what, shown, #slots)
  end
  return slots[1]
end

---The module that an argument of `connect` and the like stands for. A path must lead to a node.
---@param dag nn.DAG
---@param node any
---@param what string
---@return table module which may be new to the DAG
function structure.module_for(dag, node, what)
  if type(node) ~= "string" then
    structure.check_module(dag, node, what)
    return node
  end
  local slot = structure.locate(dag, node, what)
  if slot.container ~= dag then
    local message = '"%s" is inside an %s, and no node of the DAG: toDAG makes it one'
    structure.refuse(message, node, torch.type(slot.container))
  end
  return dag.modules[slot.position]
end

return structure
