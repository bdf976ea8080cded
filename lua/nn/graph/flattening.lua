---`toDAG` and `cut`: the nodes of a lowered model, or some of them, as a DAG of the same modules.
local Graph = require("nn.lowering.Graph")
local check = require("nn.check")
local describe = require("nn.describe")
local names = require("nn.names")
local nn = require("nn.package")
local overrides = require("nn.overrides")
local structure = require("nn.graph.structure")
local tablex = require("pl.tablex")
local torch = require("torch")
local tree = require("torch.support.tree")

---@class nn.Module
local Module = nn.Module

local INPUT = 1 -- the value of the model's input

---A lowered model, and the DAG that is being made of it.
---@class nn.Flattening
---@field model table
---@field graph nn.Graph
---@field aliases table<integer, integer|false?> the new input that stands for a value of the model;
---false if there are several
---@field reads table<integer, integer?> how often the DAG reads each value
---@field output nn.GraphValue
---@field dag nn.DAG
---@field nodes table<integer, integer?> for each value, the position of the module that gives it
---@field inputs table<integer, integer|false?> for each value that is an input of the DAG, the
---position of the module that receives it
local Flattening = {}
Flattening.__index = Flattening

-- Lowering

---Notes a call's path in the model, and whether it is a further place of its module.
---@param call nn.lowering.Call
local function locate(call)
  local parent, position = call.parent, Graph.place(call)
  if not parent then
    call.path = ""
    return
  end
  call.is_reused = parent.is_reused or parent.module.__is_reuse
  if names.is_wrapper(parent.module) then
    call.path, call.label = parent.path, parent.label or call.label
  elseif position and parent.path then
    parent.steps = parent.steps or names.steps(parent.module)
    call.path = (parent.path == "" and "" or parent.path .. ".") .. parent.steps[position]
  end
end

---How to open a container. A script's own must stay whole if its `lower` depends on the mode, which
---can change later. That shows only once it has run, so it is noted in `modal` for the next try.
---@param module table
---@param modal table<table, true>
---@return nn.Lower?
local function lowering(module, modal)
  if not module.modules or modal[module] then return nil end
  if torch.isTypeOf(module, "nn.Compiled") then return nn.Decorator.lower end
  local lower = Graph.lowering_of(module, overrides.PASSES)
  if not lower or overrides.is_built_in(lower) then return lower end
  return function(_, graph, input)
    local function watch(_, key)
      if key == "train" then modal[module] = true end
      return module[key]
    end
    return lower(setmetatable({}, { __index = watch, __newindex = module }), graph, input)
  end
end

---Lowers a model. Each call for which `is_input` holds gets a new value as its input.
---@param model table
---@param is_input? fun(call: nn.lowering.Call): boolean
---@return nn.Flattening
function Flattening.new(model, is_input)
  local modal = {}
  local graph, aliases

  ---@param call nn.lowering.Call
  local function cut_before(call)
    local old, new = call.input, graph:add_value({})
    tree.map_with_path(function(path, value)
      local item = new
      for _, key in ipairs(path) do
        item = graph:item(item, key)
      end
      aliases[value] = aliases[value] == nil and item
    end, old)
    call.input = new
  end

  repeat
    local known = tablex.size(modal)
    aliases, graph =
      {}, Graph.new({
        lowering = function(call)
          locate(call)
          if is_input and is_input(call) then cut_before(call) end
          return lowering(assert(call.module), modal)
        end,
      })
    graph:run(model, graph:add_value({}))
  until tablex.size(modal) == known
  local self = { model = model, graph = graph, aliases = aliases, reads = {}, nodes = {} }
  self.dag, self.inputs = nn.DAG(), {}
  return setmetatable(self, Flattening)
end

---@param call nn.lowering.Call
---@return string
local function name_of(call)
  local path = call.path and call.path ~= "" and (' "%s"'):format(call.path) or ""
  return ("%s%s"):format(call.module.__typename, path)
end

---Counts the reads of each value by the output, and by the nodes that the output needs.
---@param output nn.GraphValue
---@param keeps_all boolean whether the nodes that it does not need count too
---@param has_input boolean whether the DAG gets the model's input
function Flattening:count_reads(output, keeps_all, has_input)
  local values, reads, calls = self.graph.values, self.reads, self.graph.calls
  local function read(input, reader)
    return tree.map(function(value)
      if self.aliases[value] == false then
        check.fail(self.model, "cut: %s reads what several of the inputs do: list it too", reader())
      end
      value = self.aliases[value] or value
      local part = value
      while part do
        if part == INPUT and not has_input then
          local message = "cut: the output depends on %s, which no input of the part leads to"
          check.fail(self.model, message, reader())
        end
        reads[part] = (reads[part] or 0) + 1
        local whole = values[part].whole
        part = reads[part] == 1 and whole and (self.aliases[whole] or whole) or nil
      end
      return value
    end, input)
  end
  self.output = read(output, function()
    return "the model's input"
  end)
  for i = #calls, 1, -1 do
    local call = calls[i]
    call.is_kept = call.is_node and (keeps_all or reads[call.output] ~= nil)
    if call.is_kept then
      call.input = read(call.input, function()
        return name_of(call)
      end)
    end
  end
end

-- Building

---Adds a node.
---@param module table
---@param input? nn.GraphValue none for one that receives an input of the DAG
---@return integer position
function Flattening:add(module, input)
  local sources = {}
  if self.inputs[input] == false and self.reads[input] == 1 then
    self.inputs[input] = structure.enrol(self.dag, module)
    return self.inputs[input] --[[@as integer]]
  elseif type(input) == "table" and input[2] and #input == #tree.keys(input) then
    for i, item in ipairs(input) do
      sources[i] = self:node_of(item)
    end
  elseif input and not (module.__is_source and type(input) == "table" and not next(input)) then
    sources[1] = self:node_of(input)
  end
  local position = structure.enrol(self.dag, module)
  for _, source in ipairs(sources) do
    structure.add_edge(self.dag, source, position)
  end
  return position
end

---Adds a node whose module the model does not have.
---@param module table
---@param input? nn.GraphValue
---@return integer position
function Flattening:add_new(module, input)
  module:type(self.model._type)
  return self:add(module, input)
end

---The node that gives a value. Tables are made and taken apart by nodes of their own.
---@param value nn.GraphValue
---@return integer position
function Flattening:node_of(value)
  if type(value) == "table" then
    local keys, items = tree.keys(value), {}
    for i, key in ipairs(keys) do
      items[i] = value[key]
    end
    if not keys[1] then check.fail(self.model, "an edge of a DAG cannot make an empty table") end
    return self:add_new(nn.PackTable(keys), keys[2] and items or items[1])
  end
  if self.inputs[value] == false then
    self.inputs[value] = self:add_new(nn.Identity())
    self.nodes[value] = self.inputs[value] --[[@as integer]]
  elseif not self.nodes[value] then
    local item = self.graph.values[value]
    local whole = self.aliases[item.whole] or item.whole
    self.nodes[value] = self:add_new(nn.SelectTable(item.key), whole)
  end
  return assert(self.nodes[value])
end

---An input as the DAG takes it. A table that is only read item by item becomes a table of inputs,
---if its keys are names or its length is known.
---@param value integer
---@return nn.GraphValue
function Flattening:split_input(value)
  local fields, items, count = self.graph.values[value], {}, 0
  for key, item in pairs(fields.items or {}) do
    if self.reads[item] and (type(key) == "string" or fields.length) then
      items[key], count = item, count + 1
    end
  end
  if count ~= self.reads[value] or count ~= (fields.length or count) then
    self.inputs[value] = false
    return value
  end
  return tree.map(function(item)
    return self:split_input(item)
  end, items)
end

---@param call nn.lowering.Call
---@param seen table<table, true> the modules that have a node
function Flattening:add_call(call, seen)
  local module, dag = assert(call.module), self.dag
  local position
  if call.layer then
    local is_join = call.layer == "JoinTable"
    local layer = is_join and nn.JoinTable(module.dimension)
      or nn.ContainerLayer(call.layer, module)
    position = self:add_new(layer, call.input)
  else
    local is_further = seen[module] or call.is_reused
    seen[module] = seen[module] or not is_further
    -- A module that `lower` has just made is not yet in the model's type.
    if not (call.path or module:parameters()) then module:type(self.model._type) end
    position = self:add(is_further and nn.Reuse(module) or module, call.input)
  end
  self.nodes[call.output] = position
  if call.layer or (call.path or "") == "" then return end
  dag._paths[position] = call.path
  dag.labels[position] = call.path:find("[^%d.#]") and call.path or call.label
end

---@param input nn.GraphValue
---@return nn.DAG
function Flattening:build(input)
  local dag, seen = self.dag, {}
  dag._paths = {}
  input = tree.map(function(value)
    return self:split_input(value)
  end, input)
  for _, call in ipairs(self.graph.calls) do
    if call.is_kept then self:add_call(call, seen) end
  end
  local outputs = tree.map(function(value)
    return dag.modules[self:node_of(value)]
  end, self.output)
  local inputs = tree.map(function(value)
    return dag.modules[self.inputs[value] or self:node_of(value)]
  end, input)
  dag:setInput(inputs):setOutput(outputs)
  dag.train, dag._type = self.model.train, self.model._type
  return dag
end

-- The methods

---This model as one DAG, with the containers in it opened. It holds the same modules, under the
---same paths.
---@return nn.DAG
function Module:toDAG()
  local flattening = Flattening.new(self)
  flattening:count_reads(flattening.graph.calls[1].output, true, true)
  local dag = flattening:build(INPUT)
  dag._name, dag.trainedOn = names.of(self), self.trainedOn
  return dag
end

---The full path of the one place of each module or name in a nesting.
---@param model table
---@param ends any
---@param calls nn.lowering.Call[]
---@return any paths in the same nesting
local function paths_of(model, ends, calls)
  local by_module, by_path = {}, {}
  for _, call in ipairs(calls) do
    by_module[call.module] = by_module[call.module] or {}
    if call.path then table.insert(by_module[call.module], call) end
    by_path[call.path or false] = by_path[call.path or false] or call
  end
  if torch.type(ends) == "table" and next(ends) == nil then
    check.fail(model, "cut: expected a module, got an empty table")
  end
  return tree.map(function(wanted)
    if type(wanted) == "string" and by_path[wanted] then return wanted end
    local module = type(wanted) == "string" and names.find(model, wanted) or wanted
    if not torch.isTypeOf(module, "nn.Module") then
      check.fail(model, "cut: expected a module or its name, got %s", describe.value(wanted))
    end
    local shown, found = type(wanted) == "string" and '"' .. wanted .. '"' or module.__typename, {}
    for _, call in ipairs(by_module[module] or {}) do
      if not call.is_reused then table.insert(found, call.path) end
    end
    if not found[1] then
      check.fail(model, "cut: %s is not in the model, or only in a part that does not lower", shown)
    elseif found[2] then
      check.fail(
        model,
        'cut: %s has several places: choose "%s"',
        shown,
        table.concat(found, '" or "')
      )
    end
    return found[1]
  end, ends)
end

---The part of this model between two sets of modules, both included, as a flat DAG of the same
---modules. Each set is a module or a path, or any nesting of tables of them.
---@param from any those that receive the DAG's input; nil for the model's own input
---@param to any those that give its output; nil for the model's own output
---@return nn.DAG
function Module:cut(from, to)
  local flattening = Flattening.new(self)
  from = from and paths_of(self, from, flattening.graph.calls)
  to = to and paths_of(self, to, flattening.graph.calls)
  local starts, outermost = {}, {}
  for _, path in ipairs(tree.flatten(from)) do
    starts[path] = true
  end
  if from then
    flattening = Flattening.new(self, function(call)
      return starts[call.path] and not (call.parent and call.parent.path == call.path)
    end)
  end
  for _, call in ipairs(flattening.graph.calls) do
    if call.path and not outermost[call.path] then
      outermost[call.path] = { input = call.input, output = call.output }
    end
  end
  local output = tree.map(function(path)
    return outermost[path].output
  end, to or "")
  flattening:count_reads(output, false, not from)
  return flattening:build(not from and INPUT or tree.map(function(path)
    local value = outermost[path].input
    if flattening.reads[value] then return value end
    return check.fail(self, 'cut: no output depends on the input of "%s"', path)
  end, from))
end
