---The one form into which a model is lowered, for shapes, drawing, autograd, nn.compile and ONNX.
---
---Each container says what it computes in its `lower(graph, input)` method, by calling its modules
---on this graph. The calls form a tree. Its inner calls are the scopes, and its leaves are the
---nodes: layers, and opaque modules that do not lower. Values are the edges between the nodes.
---
---A reader (one of those five features) chooses which calls are opened, and sees each node as it is
---added. If it evaluates the nodes, every table and size is known. If not, `lower` may have to
---guess what a value holds. The graph records each guess, to be checked when the model runs.
local classes = require("torch.class")
local names = require("nn.names")
local native = require("nn.native")
local new_table = require("table.new")
local nn = require("nn.package")
local overrides = require("nn.overrides")
local torch = require("torch")
local tree = require("torch.support.tree")

---What `lower` takes and returns: the number of a value, or any nesting of tables of those.
---@alias nn.GraphValue any

---@alias nn.Lower fun(module: any, graph: nn.Graph, input: nn.GraphValue): nn.GraphValue?

---@class nn.lowering.Value a tensor, or something that is not known to be a table
---@field node? nn.lowering.Call that gives it; none for the input and for an item
---@field whole? integer if it is an item of a table, the value of that table
---@field key? any its key there
---@field data? any what it holds, if the reader evaluates
---@field is_tensor? boolean nil while that is unknown
---@field class? string if it is known to be another object, such as a layout
---@field derive? fun(data: any[]): torch.Tensor computes it, in a compiled pass, from other values
---@field items? table<any, integer> if it is a table, the values of the items that are read
---@field length? integer that the table must have
---@field guesses? { call: nn.lowering.Call, holds: fun(data: any): boolean }[]
---@field [string] any the reader's own fields

---One use of a module.
---@class nn.lowering.Call
---@field module? table
---@field parent? nn.lowering.Call
---@field index? integer among its parent's calls
---@field calls? nn.lowering.Call[]
---@field input? nn.GraphValue
---@field output? nn.GraphValue
---@field is_node? boolean
---@field layer? string the name of a C layer that the parent adds, as Concat does its join
---@field is_view? boolean that layer only reshapes or selects
---@field checks_guess? boolean a failure of that layer means that its parent has guessed wrong
---@field label? string the one that its parent gives it, or else the module's name
---@field dead? boolean the output does not depend on it, so backward leaves it out
---@field length? integer of the list that its parent expects from it
---@field context? fun(): string says where it is, in front of an error
---@field [string] any the reader's own fields

---@class nn.lowering.Reader
---@field lowering fun(call: nn.lowering.Call): nn.Lower? how to open a call; nil makes it a node
---@field evaluate? fun(node: nn.lowering.Call, input: any): any computes a node's output
---@field visit? fun(node: nn.lowering.Call): nn.GraphValue takes the place of `evaluate`
---@field guards? nn.compile.Guards records the fields that `lower` reads
---@field refute? fun(call: nn.lowering.Call) only nn.compile's: lowers again with that call opaque
---@field is_static? boolean

---@class nn.Graph
---@field reader nn.lowering.Reader
---@field is_static boolean it will not be run, so timing, checks and devices do not matter
---@field values nn.lowering.Value[]
---@field calls nn.lowering.Call[] in the order in which they began
---@field scope nn.lowering.Call the one that is open; it is nil outside `run`
---@field has_guessed? boolean
---@field has_read_data? boolean whether a `lower` has, so that the graph may not suit other data
local Graph = {}
Graph.__index = Graph

local DEEPEST_NESTING = 100

---@param reader nn.lowering.Reader
---@return nn.Graph
function Graph.new(reader)
  local graph = {
    reader = reader,
    is_static = reader.is_static or false,
    values = new_table(8, 0),
    calls = new_table(8, 0),
    scope = nil,
  }
  return setmetatable(graph, Graph)
end

---A module's `lower`, unless one of `methods` has been overridden since the class that defines it.
---@param module table
---@param methods string[]
---@return nn.Lower?
function Graph.lowering_of(module, methods)
  if type(module.lower) ~= "function" then return nil end -- nn.RReLU has a number of that name.
  local owner = module --[[@as table?]]
  while owner and not rawget(owner, "lower") do
    owner = classes.of(owner) or classes.parent(owner)
  end
  local holds = not owner or owner == module or not overrides.any(module, methods, owner)
  return holds and not overrides.has_hooks(module, methods) and module.lower or nil
end

---The `lower` method of a container that only changes how its module runs: on which device, from a
---plan, timed or checked. A graph that will be run must keep such a container, so there it is
---opaque.
---@type nn.Lower
function Graph.lower_wrapper(container, graph, input)
  local module = graph.is_static and container.modules[1]
  return module and graph:call(module, input) or nil
end

-- Values

---Whether data is a table that the graph looks into. Objects are values of their own.
---@param data any
---@return boolean
function Graph.is_table(data)
  return type(data) == "table" and getmetatable(data) == nil
end

---@param fields nn.lowering.Value
---@return integer
function Graph:add_value(fields)
  self.values[#self.values + 1] = fields
  return #self.values
end

---@param self nn.Graph
---@param whole integer
---@param key any
---@return integer
local function item_of(self, whole, key)
  local value = self.values[whole]
  value.items = value.items or {}
  value.items[key] = value.items[key] or self:add_value({ whole = whole, key = key })
  return value.items[key]
end

---Tells the graph what a value holds. A table becomes a table of values.
---@param number integer
---@param data any of which only the nesting is kept, unless the reader evaluates
---@param depth? integer
---@return nn.GraphValue
function Graph:bind(number, data, depth)
  local value = self.values[number]
  value.is_tensor = torch.isTensor(data)
  if not value.is_tensor then value.class = torch.typename(data) end
  if self.reader.evaluate then value.data = data end
  if not Graph.is_table(data) then return number end
  if depth == DEEPEST_NESTING then
    error(("tables may be nested %d deep, and not in a cycle"):format(depth), 0)
  end
  local items = {}
  for key, item in pairs(data) do
    items[key] = self:bind(item_of(self, number, key), item, (depth or 0) + 1)
  end
  return items
end

---@param graph nn.Graph
---@param items table
---@return table
local function data_of_items(graph, items)
  return tree.map(function(number)
    return graph.values[number].data
  end, items)
end

---What a value holds; nil unless the reader evaluates.
---@param value nn.GraphValue
---@return any
function Graph:data(value)
  if self.scope and not self.scope.is_node then self.has_read_data = true end
  if type(value) == "number" then return self.values[value].data end
  return data_of_items(self, value) -- LuaJIT compiles no function that makes a closure.
end

---Records that the open call assumes something of a value. If that proves false, its module is run
---as an opaque one instead. That is safe only while none of its own modules has run, so nothing is
---recorded after its first call: a missing item is then an error.
---@param self nn.Graph
---@param value nn.lowering.Value
---@param holds fun(data: any): boolean
local function guess(self, value, holds)
  if self.scope.calls[1] then return end
  self.has_guessed, value.guesses = true, value.guesses or {}
  table.insert(value.guesses, { call = self.scope, holds = holds })
end

---Whether a value is a tensor. If that is unknown, it is guessed to be one.
---@param value nn.GraphValue
---@return boolean
function Graph:is_tensor(value)
  local fields = self.values[value]
  if not fields then return false end
  if fields.is_tensor == nil then guess(self, fields, torch.isTensor) end
  return fields.is_tensor ~= false
end

---An item of a table, or nil if it is known to be missing.
---@param value nn.GraphValue
---@param key any
---@return nn.GraphValue?
function Graph:item(value, key)
  if type(value) == "table" then return value[key] end
  if self.values[value].is_tensor ~= nil then return nil end
  guess(self, self.values[value], function(data)
    return Graph.is_table(data) and data[key] ~= nil
  end)
  return item_of(self, value, key)
end

---A new list of `count` items of a table, or nil if one is known to be missing.
---@param value nn.GraphValue
---@param count integer
---@param first? integer 1 by default
---@return nn.GraphValue[]?
function Graph:items(value, count, first)
  local items = {}
  for i = 1, count do
    items[i] = self:item(value, (first or 1) + i - 1)
    if not items[i] then return nil end
  end
  return items
end

---The length of a list, or nil if the value is not known to be one.
---@param value nn.GraphValue
---@return integer?
function Graph.length(_, value)
  return type(value) == "table" and #value or nil
end

---Reads a field of something other than the container itself, and watches it for changes.
---@param object table
---@param key any
---@return any
function Graph:read(object, key)
  if self.reader.guards then return self.reader.guards:read_deep(object, key) end
  return object[key]
end

-- Calls

---@param number any
---@param graph nn.Graph
---@return boolean
local function is_known(number, _, graph)
  return graph.values[number] ~= nil
end

---@param self nn.Graph
---@param value any
---@return boolean
local function is_value(self, value)
  if type(value) ~= "table" then return is_known(value, nil, self) end
  return tree.alike(is_known, value, value, self)
end

---Raises an error under the name of the module that is being lowered.
---@param format string
---@param ... any
function Graph:fail(format, ...)
  error(("%s: %s"):format(self.scope.module.__typename, format:format(...)), 0)
end

---@param self nn.Graph
---@param node nn.lowering.Call
---@return nn.GraphValue
local function add_node(self, node)
  local reader = self.reader
  node.is_node = true
  if reader.visit then return reader.visit(node) end
  if not reader.evaluate then return self:add_value({ node = node }) end
  local data = reader.evaluate(node, self:data(node.input))
  return self:bind(self:add_value({ node = node, is_tensor = false, data = false }), data)
end

---@param self nn.Graph
---@param call nn.lowering.Call
---@return nn.GraphValue? output nil if the module does not lower
local function open(self, call)
  local lower, guards = not call.layer and self.reader.lowering(call), self.reader.guards
  if not lower then return nil end
  local output
  if guards then
    output = guards:record(call.module, lower, self, call.input)
  else
    output = lower(call.module, self, call.input)
  end
  if (output ~= nil or call.calls[1]) and not is_value(self, output) then
    self:fail("its lower method must return a value of the graph, but gave %s", torch.type(output))
  end
  return output
end

---Adds a call of a module, and returns its output.
---@param module table
---@param input nn.GraphValue
---@param call? nn.lowering.Call with what the caller knows of it, such as its `label`
---@return nn.GraphValue
function Graph:call(module, input, call)
  local parent = self.scope
  if parent and not (type(module) == "table" and module.updateOutput) then
    self:fail("graph:call expected a module, got %s", torch.type(module))
  elseif parent and not is_value(self, input) then
    self:fail("graph:call expected a value of the graph, got %s", torch.type(input))
  end
  -- autograd may lower a model at every call, so the table is sized once and gets no key for a nil.
  call = call or new_table(0, 8)
  call.module, call.input, call.parent, call.calls = module, input, parent, {}
  local name = not call.label and names.of(module)
  if name then call.label = name end
  if parent then
    call.index = #parent.calls + 1
    parent.calls[call.index] = call
    if parent.dead then call.dead = true end
  end
  self.scope, self.calls[#self.calls + 1] = call, call
  call.output = open(self, call) or add_node(self, call)
  self.scope = parent
  return call.output
end

---@type table<string, table> by the name of a C layer
local layer_members = {}

---The methods and traits of a C layer that containers add. A container may set more traits.
---@param name string
---@return table
function Graph.layer_members(name)
  layer_members[name] = layer_members[name]
    or setmetatable(native.methods(name), { __index = nn.Module })
  return layer_members[name]
end

---Adds a C layer that does part of a container's own work. Its settings become a module without a
---class, so no script can have changed its methods. Its errors name the container.
---@param name string
---@param settings table the fields that the layer reads
---@param input nn.GraphValue
---@param call? nn.lowering.Call
---@return nn.GraphValue
function Graph:layer(name, settings, input, call)
  local owner = self.scope.module.__typename
  setmetatable(settings, { __index = Graph.layer_members(name), __typename = owner })
  call = call or {}
  call.layer, settings.__typename = name, owner
  return self:call(settings, input, call)
end

---The slices of a tensor along a dimension, on the guess that there are `count`. The gradient of a
---cut is as large as what it was cut from, so we halve recursively: backward then takes n log n
---work, where cutting each slice from the whole would take n squared.
---@param whole nn.GraphValue
---@param count integer
---@param dimension integer
---@param nInputDims? integer
---@return nn.GraphValue[]
function Graph:slices(whole, count, dimension, nInputDims)
  local slices, half = {}, math.ceil(count / 2)
  self.has_guessed = true
  for index = 1, count, half do
    local length = math.min(half, count + 1 - index)
    local settings = { total = count, index = index, length = length }
    settings.dimension, settings.nInputDims = dimension, nInputDims
    local part = self:layer("Slices", settings, whole, { is_view = true, checks_guess = true })
    local inner = length == 1 and { part } or self:slices(part, length, dimension, nInputDims)
    table.move(inner, 1, length, index, slices)
  end
  return slices
end

-- Places

---The position of a call's module in its parent's `modules`, if it is there.
---@param call nn.lowering.Call
---@return integer?
function Graph.place(call)
  local parent = call.parent
  local modules = parent and parent.module.modules
  if not (parent and modules) then return nil end
  if modules[call.index] == call.module then return call.index end
  if not parent.places then
    parent.places = {}
    for place, module in ipairs(modules) do
      parent.places[module] = place
    end
  end
  return parent.places[call.module]
end

---The places that lead from the model to a call, as "2.1".
---@param call nn.lowering.Call
---@return string
function Graph.path(call)
  local outer, place = call.parent and Graph.path(call.parent) or "", Graph.place(call)
  return place and (outer == "" and "" or outer .. ".") .. place or outer
end

---Calls `work`. An error comes back with the places that lead to the open call in front.
---@param self nn.Graph
---@param work fun(self: nn.Graph, a: any, b: any): any
---@param a any
---@param b any
---@return any
local function with_places(self, work, a, b)
  local outer = self.scope
  local ok, result = pcall(work, self, a, b)
  if ok then return result end
  local call = self.scope
  while type(result) == "string" and call ~= outer and call.parent ~= outer do
    local place, parent = Graph.place(call), assert(call.parent)
    if call.context then
      result = call.context() .. result
    elseif place then
      local name = names.quoted(call.module, call.label)
      result = ("In %d module%s of %s:\n%s"):format(place, name, parent.module.__typename, result)
    end
    call = parent
  end
  self.scope = outer
  error(result, 0)
end

---Lowers a whole model.
---@param model table
---@param input nn.GraphValue
---@return nn.GraphValue
function Graph:run(model, input)
  return with_places(self, self.call, model, input)
end

-- Evaluating again

---Gives values new data, if that has the nesting of what they were bound to.
---@param self nn.Graph
---@param value nn.GraphValue
---@param data any
---@return boolean
local function rebind(self, value, data)
  if type(value) == "number" then
    self.values[value].data = data
    return self.values[value].is_tensor == torch.isTensor(data) and not Graph.is_table(data)
  end
  if not Graph.is_table(data) then return false end
  for key, item in pairs(data) do
    if not (value[key] and rebind(self, value[key], item)) then return false end
  end
  for key in pairs(value) do
    if data[key] == nil then return false end
  end
  return true
end

---@param self nn.Graph
---@param input any
---@param results table a list with its length in `n`
---@return boolean
local function replay(self, input, results)
  if not rebind(self, self.calls[1].input, input) then return false end
  for _, call in ipairs(self.calls) do
    if call.is_node then
      self.scope = call
      local data = self.reader.evaluate(call, self:data(call.input))
      self.scope, results.n, results[results.n + 1] = nil, results.n + 1, data
      if not rebind(self, call.output, data) then return false end
    end
  end
  return true
end

---Evaluates the nodes of a finished graph on another input. It stops if that, or the output of a
---node, has another nesting than before.
---@param input any
---@param results { n: integer } gets the outputs of the nodes that have run
---@return boolean finished
function Graph:replay(input, results)
  return with_places(self, replay, input, results)
end

return Graph
