---The methods that edit a DAG. Each checks everything before it changes anything.
local Index = require("nn.graph.Index")
local names = require("nn.names")
local nn = require("nn.package")
local structure = require("nn.graph.structure")
local torch = require("torch")

local locate, name, refuse = structure.locate, structure.name, structure.refuse

---@class nn.DAG
local DAG = torch.getmetatable("nn.DAG")
local Container = torch.getmetatable("nn.Container")
local Module = torch.getmetatable("nn.Module")

---Like `structure.locate`, for a module whose place is to change.
---@param dag nn.DAG
---@param node nn.DAG.Node
---@param what string
---@return nn.DAG.Slot
local function editable(dag, node, what)
  local slot = locate(dag, node, what)
  local place = slot.place
  while place do
    if place.module.__runs_copies then
      refuse(
        "%s is inside an %s, which runs copies of it: replace that",
        what,
        torch.type(place.module)
      )
    end
    place = place.parent
  end
  return slot
end

---@param slot nn.DAG.Slot
---@param ... string the classes of container in which the edit can be made, beside a DAG
---@return boolean? is_in_dag
local function expect_container(slot, ...)
  local container = slot.container
  for _, class in ipairs({ "nn.DAG", ... }) do
    if torch.isTypeOf(container, class) then return class == "nn.DAG" end
  end
  local message = "%s is inside an %s, whose edges cannot change: edit the result of toDAG"
  return refuse(message, name(container, slot.position), torch.type(container))
end

---@param dag nn.DAG
---@param container table that is to hold the module
---@param module any
local function check_new(dag, container, module)
  structure.check_module(dag, module, "the new module")
  if torch.isTypeOf(container, "nn.DAG") and Index.of(container).positions[module] then
    refuse("the new module is a node already: nn.Reuse(module) gives it a second place")
  end
  for _, inner in ipairs(module:listModules()) do
    if rawequal(inner, dag) or rawequal(inner, container) then
      refuse("the new module holds the container that is to hold it")
    end
  end
end

---Ends an edit: the DAGs around the slot forget their runs, and the index learns what is new.
---@param dag nn.DAG
---@param slot nn.DAG.Slot
---@return nn.DAG dag
local function finish(dag, slot)
  local place = slot.place
  while place do
    if torch.isTypeOf(place.module, "nn.DAG") then structure.forget_run(place.module) end
    if not place.parent then Index.of(dag):note(dag, Index.of(dag).positions[place.module]) end
    place = place.parent
  end
  structure.forget_run(dag)
  return dag
end

-- Moving edges

---Makes the edges from `old` to a successor come from `new`, at the same places in its table.
---@param dag nn.DAG
---@param successor integer
---@param old integer
---@param new integer
local function move_edges(dag, successor, old, new)
  local successors, predecessors = Index.of(dag).successors, dag.predecessors[successor]
  for i = 1, #predecessors do
    if predecessors[i] == old then predecessors[i] = new end
  end
  successors[old][successor], successors[new][successor] = nil, true
end

---Puts `new` in the place of `old` among the inputs, or among the outputs.
---@param dag nn.DAG
---@param old integer
---@param new integer
---@param is_input boolean
local function move_ends(dag, old, new, is_input)
  local index = Index.of(dag)
  local ends = index:ends_at(dag, old)
  for i = #ends, 1, -1 do
    if ends[i].is_input == is_input then
      (ends[i].holder or dag)[ends[i].key] = new
      table.insert(index:ends_at(dag, new), table.remove(ends, i))
    end
  end
end

---Makes all that reads the output of `old` read that of `new`.
---@param dag nn.DAG
---@param old integer
---@param new integer
local function move_readers(dag, old, new)
  for successor in pairs(Index.of(dag).successors[old]) do
    move_edges(dag, successor, old, new)
  end
  move_ends(dag, old, new, false)
end

---Gives `new` the predecessors of `old`, or its place among the inputs.
---@param dag nn.DAG
---@param old integer
---@param new integer
local function move_sources(dag, old, new)
  local successors = Index.of(dag).successors
  for _, predecessor in ipairs(dag.predecessors[old]) do
    successors[predecessor][old], successors[predecessor][new] = nil, true
  end
  dag.predecessors[new], dag.predecessors[old] = dag.predecessors[old], {}
  move_ends(dag, old, new, true)
end

---Deletes a node that has no edges. The last node takes its position, so no other is renumbered.
---@param dag nn.DAG
---@param position integer
local function delete(dag, position)
  local index, last = Index.of(dag), #dag.modules
  index.positions[dag.modules[position]], index.successors[position] = nil, {}
  if position < last then
    move_readers(dag, last, position)
    move_sources(dag, last, position)
  end
  for _, list in pairs({ dag.modules, dag.labels, dag._paths }) do
    list[position] = list[last]
    list[last] = nil
  end
  dag.predecessors[last], index.successors[last] = nil, nil
  if position < last then index:note(dag, position) end
end

-- The edits

---The position of `to`, which must follow the module in a slot.
---@param dag nn.DAG
---@param slot nn.DAG.Slot
---@param to nn.DAG.Node
---@return integer
local function successor_of(dag, slot, to)
  local container, other = slot.container, locate(dag, to, "the end of the edge")
  local follows = other.position == slot.position + 1
  if torch.isTypeOf(container, "nn.DAG") then
    follows = Index.of(container).successors[slot.position][other.position]
  end
  if not (follows and rawequal(container, other.container)) then
    local from = name(container, slot.position)
    refuse("there is no edge from %s to %s", from, name(other.container, other.position))
  end
  return other.position
end

---Removes the edge from one module to another, or all of them if there are several.
---@param from nn.DAG.Node
---@param to nn.DAG.Node
---@return nn.DAG self
function DAG:disconnect(from, to)
  local slot = editable(self, from, "the start of the edge")
  expect_container(slot)
  local dag, successor = slot.container, successor_of(self, slot, to)
  local predecessors = dag.predecessors[successor]
  for i = #predecessors, 1, -1 do
    if predecessors[i] == slot.position then table.remove(predecessors, i) end
  end
  Index.of(dag).successors[slot.position][successor] = nil
  return finish(self, slot)
end

---Puts a new module on the edge from one module to another. Without `to`, it comes between `from`
---and all that reads it, the DAG's output included.
---@param module table
---@param from nn.DAG.Node
---@param to? nn.DAG.Node
---@return nn.DAG self
function DAG:insert(module, from, to)
  local slot = editable(self, from, "the start of the edge")
  local container, is_in_dag = slot.container, expect_container(slot, "nn.Sequential")
  local successor = to and successor_of(self, slot, to)
  check_new(self, container, module)
  if not is_in_dag then
    container:insert(module, slot.position + 1)
    return finish(self, slot)
  end
  local position = structure.enrol(container, module)
  if successor then
    move_edges(container, successor, slot.position, position)
  else
    move_readers(container, slot.position, position)
  end
  structure.add_edge(container, slot.position, position)
  return finish(self, slot)
end

---Joins what a node reads to what reads it, and leaves it without edges.
---@param dag nn.DAG
---@param position integer
local function bypass(dag, position)
  local index, predecessors = Index.of(dag), dag.predecessors[position]
  local successors, is_input, is_output = index.successors[position], false, false
  for _, entry in ipairs(index:ends_at(dag, position)) do
    is_input, is_output = is_input or entry.is_input, is_output or not entry.is_input
  end
  local successor = next(successors)
  local has_sole_reader = successor
    and not (is_output or next(successors, successor) or dag.predecessors[successor][2])
  if successors[position] then
    refuse("cannot remove %s, which follows itself: disconnect it first", name(dag, position))
  elseif #predecessors == 1 and not is_input then
    move_readers(dag, position, predecessors[1])
  elseif has_sole_reader then
    return move_sources(dag, position, successor --[[@as integer]])
  elseif successor or is_input or is_output then
    local message = "cannot remove %s, since no one module could take over its edges: "
      .. "disconnect it first, or replace it with nn.Identity()"
    refuse(message, name(dag, position))
  end
  for _, predecessor in ipairs(predecessors) do
    index.successors[predecessor][position] = nil
  end
end

---Takes a module out. What read its output gets its input.
---@param node nn.DAG.Node
---@return nn.DAG self
function DAG:remove(node)
  local slot = editable(self, node, "the module to remove")
  if expect_container(slot, "nn.Sequential") then
    bypass(slot.container, slot.position)
    delete(slot.container, slot.position)
  else
    slot.container:remove(slot.position)
  end
  return finish(self, slot)
end

---@param container table
---@param position integer
---@param module table
local function put(container, position, module)
  local old = container.modules[position]
  container.modules[position] = module
  if torch.isTypeOf(container, "nn.DAG") then
    Index.of(container).positions[old] = nil
    return Index.of(container):note(container, position)
  end
  -- A container may hold its modules in fields too, and a gModule holds them in its nodes.
  for key, field in pairs(container) do
    if rawequal(field, old) then container[key] = module end
  end
  for _, node in ipairs(container.forwardnodes or {}) do
    if rawequal(node.data.module, old) then node.data.module = module end
  end
end

---Whether the arguments of `replace` are Torch7's: a function alone.
---@param old any
---@param new any
---@return boolean
local function is_callback(old, new)
  local kind = type(old)
  return new == nil
    and kind ~= "string"
    and kind ~= "number"
    and not torch.isTypeOf(old, "nn.Module")
end

---Puts a new module in the place of another. It takes the label and, unless it has one, the name.
---Given only a function, this replaces every module with what that returns, as in any container.
---@param old nn.DAG.Node|fun(module: table): table
---@param new? table
---@return nn.DAG self
function DAG:replace(old, new)
  if is_callback(old, new) then
    local replacement = Module.replace(self, old)
    Index.drop(self)
    structure.forget_run(self)
    return replacement
  end
  local slot = editable(self, old --[[@as nn.DAG.Node]], "the module to replace")
  local container = slot.container
  local replaced = container.modules[slot.position]
  if rawequal(new, replaced) then return self end
  check_new(self, container, new)
  ---@cast new table
  if not names.of(new) then new._name = names.of(replaced) end
  put(container, slot.position, new)
  return finish(self, slot)
end

---`DAG:replace` for any other container, which is edited as the one node of a DAG.
---@param old nn.DAG.Node|fun(module: table): table
---@param new? table
---@return table self
function Container:replace(old, new)
  if is_callback(old, new) then return Module.replace(self, old) end
  if type(old) == "number" or type(old) == "string" then old = names.find(self, tostring(old)) end
  if rawequal(old, self) then refuse("a container cannot replace itself") end
  nn.DAG():setInput(self):replace(old, new)
  return self
end
