---nn.gModule. Its fields are Torch7's, which scripts read and files hold. It runs as a C graph
---that is wired from `forwardnodes`, and each node's `data` says at every run what its module is.
local Plan = require("nn.graph.Plan")
local Wiring = require("nn.graph.Wiring")
local check = require("nngraph.check")
local describe = require("nn.describe")
local failure = require("nngraph.failure")
local lower_wiring = require("nn.lowering.wiring")
local nn = require("nn")
local nngraph = require("nngraph.package")
local one_pass = require("nn.one_pass")
local overrides = require("nn.overrides")
local passes = require("nn.passes")
local protect = require("nn.containers.protect")
local rates = require("nn.rates")
local torch = require("torch")

---The graph of the nngraph nodes that lie between the given inputs and outputs.
---@class nn.gModule: nn.Container
---@field fg graph.Graph with edges in the direction of the data
---@field bg graph.Graph with edges in the direction of the gradients
---@field forwardnodes nngraph.Node[] those of `fg`, sorted
---@field backwardnodes nngraph.Node[] those of `bg`, sorted
---@field innode nngraph.Node the root of `fg`
---@field outnode nngraph.Node the root of `bg`
---@field nInputs? integer
---@field verbose boolean whether each pass prints the nodes
---@field name? string
local gModule, parent = torch.class("nn.gModule", "nn.Container")
gModule.__arguments = { kinds = { inputs = "any", outputs = "any" } }
gModule.__runs_each_once = true

local plans = Plan.cache()

local ACCUMULATES_NOTHING = parent.accGradParameters

---@param self nn.gModule
local function list_modules(self)
  self.modules = {}
  for _, node in ipairs(self.forwardnodes) do
    self.modules[#self.modules + 1] = node.data.module
  end
end

---@param inputs nngraph.Node[]
---@param outputs nngraph.Node[]
function gModule:__init(inputs, outputs)
  check.graph(inputs, outputs)
  parent.__init(self)
  local source = nngraph.Node({ input = {} })
  for i, part in ipairs(inputs[2] and { source:split(#inputs) } or { source }) do
    inputs[i]:add(part, true)
  end
  self.outnode = nngraph.Node({ input = {} })
  for _, output in ipairs(outputs) do
    self.outnode:add(output, true)
  end

  self.bg = self.outnode:graph()
  local forward_graph, copies = self.bg:reverse()
  self.fg, self.nInputs, self.verbose = forward_graph, #inputs, false
  self.innode = copies[source] --[[@as nngraph.Node]]
  self.forwardnodes, self.backwardnodes = self.fg:topsort(), self.bg:topsort()
  for _, node in ipairs(self.forwardnodes) do
    node.data.forwardNodeId = node.id
  end
  list_modules(self)
end

---@param file table
function gModule:read(file)
  parent.read(self, file)
  if not self.modules then list_modules(self) end
end

---@return string
function gModule:__tostring__()
  return self.name or torch.type(self)
end

-- The C graph, whose modules are numbered like `forwardnodes`

---@param self nn.gModule
---@return nn.graph.Wiring
local function wire(self)
  local wiring, node_of, unpacked = Wiring.new(), {}, {}
  for number, node in ipairs(self.forwardnodes) do
    local data, sources = node.data, {}
    for i, input in ipairs(data.mapindex) do
      sources[i] = node_of[input]
    end
    if data == self.innode.data then
      node_of[data] = Wiring.INPUT
    elseif data.selectindex then
      local whole = data.mapindex[1]
      unpacked[whole] = unpacked[whole] or wiring:unpack(sources[1], whole.nSplitOutputs)
      node_of[data] = wiring:item(unpacked[whole], data.selectindex)
    elseif data.module then
      node_of[data] = wiring:call(number, sources)
    else
      node_of[data] = #sources == 1 and sources[1] or wiring:pack(sources)
    end
  end
  wiring.output = node_of[self.outnode.data]
  return wiring
end

---@param data nngraph.Data
---@return string?
local function label_of(data)
  local label = data.annotations and data.annotations.name
  return label and tostring(label)
end

---The names of the nodes that have modules, by the positions of those.
---@return table<integer, string?>
function gModule:_moduleLabels()
  local labels, count = {}, 0
  for _, node in ipairs(self.forwardnodes) do
    if node.data.module then
      count = count + 1
      labels[count] = label_of(node.data)
    end
  end
  return labels
end

---@param self nn.gModule
---@param number integer
---@return string
local function name(self, number)
  local data, index = self.forwardnodes[number].data, 0
  for i = 1, number do
    index = index + (self.forwardnodes[i].data.module and 1 or 0)
  end
  return describe.module(index, data.module, label_of(data)) .. " of " .. check.place(data)
end

---@param self nn.gModule
---@return nn.graph.Plan
local function plan_of(self)
  if not plans[self] then
    plans[self] = Plan.new(self, wire(self), name)
    for _, node in ipairs(self.forwardnodes) do -- Torch7's files have stale gradients here.
      node.data.gradOutput, node.data.gradOutputBuffer = nil, nil
    end
  end
  return plans[self]
end

---@param graph nn.Graph
---@param input nn.GraphValue
---@return nn.GraphValue?
function gModule:lower(graph, input)
  if self.verbose and not graph.is_static then return nil end
  local modules, labels = {}, {}
  for number, node in ipairs(self.forwardnodes) do
    modules[number] = node.data.module and graph:read(node.data, "module")
    labels[number] = label_of(node.data)
  end
  return lower_wiring(graph, input, wire(self), modules, labels)
end

-- What scripts see of a run

---Records a value as the one item of a list in a node's data.
---@param data nngraph.Data
---@param field string
---@param value any
local function note(data, field, value)
  local list = data[field] or {}
  data[field], list[1] = list, value
end

---@param data nngraph.Data
---@param input any
local function note_input(data, input)
  if type(input) ~= "userdata" and (data.mapindex[2] or not data.mapindex[1]) then
    data.input = input
  else
    note(data, "input", input)
  end
end

---@param self nn.gModule
---@return integer
local function input_count(self)
  return self.nInputs or #self.innode.children
end

---For a gModule that uses a module twice: `forwardnodes`, with a replica of it at each further use.
---@type table<nn.gModule, nngraph.Node[]?>
local substituted = setmetatable({}, { __mode = "k" })

local NO_MODULES = {}

---Claims the modules of the nodes, which scripts replace at any time.
---@param self nn.gModule
local function claim(self)
  local nodes
  passes.claim(self, NO_MODULES)
  for number, node in ipairs(self.forwardnodes) do
    local module = node.data.module
    local chosen = module and passes.claim_another(self, module)
    if not rawequal(chosen, module) then
      local data = setmetatable(
        { module = chosen },
        { __index = node.data, __newindex = node.data }
      )
      nodes = nodes or table.move(self.forwardnodes, 1, #self.forwardnodes, 1, {})
      nodes[number] = setmetatable({ data = data }, { __index = node })
    end
  end
  substituted[self] = nodes
end

---Runs one of the plan's passes.
---@param self nn.gModule
---@param pass function
---@param method function
---@param ... any
---@return any
local function run(self, pass, method, ...)
  local plan, nodes = plan_of(self), substituted[self] or self.forwardnodes
  if self.verbose then
    local quiet = method
    method = function(node, ...)
      print(" V : " .. node:label())
      return quiet(node, ...)
    end
  end
  if failure.is_drawn then return failure.guard(pass, plan, self, nodes, method, ...) end
  return pass(plan, self, nodes, method, ...)
end

-- Forward

---@param self nn.gModule
---@param method fun(node: nngraph.Node, input: any): any
---@param input any
---@return any
local function forward(self, method, input)
  local data, count = self.innode.data, input_count(self)
  if data.input then data.input[1] = nil end
  claim(self)
  self.output = run(self, Plan.forward, method, input)
  input = plans[self]:input()
  data.input = data.input or {}
  for i = 1, count do
    data.input[i] = count == 1 and input or input[i]
  end
  note_input(self.outnode.data, self.output)
  return self.output
end

---@param node nngraph.Node
---@param input any
---@return any
local function update_output(node, input)
  local module = assert(node.data.module)
  note_input(node.data, input)
  if module.__layer then return module:updateOutput(input) end -- A tail call is quicker.
  return protect(module, module:updateOutput(input))
end

---A forward pass with another function in the place of each module's updateOutput.
---@param method string|fun(module: table, input: any): any
---@param input any
---@return any output
function gModule:runForwardFunction(method, input)
  if method == "updateOutput" then return forward(self, update_output, input) end
  return forward(self, function(node, value)
    local module = assert(node.data.module)
    note_input(node.data, value)
    if type(method) == "string" then return module[method](module, value) end
    return method(module, value)
  end, input)
end

---@param input any
---@return any output
function gModule:updateOutput(input)
  return self:runForwardFunction("updateOutput", input)
end

-- Backward, which reads the input from the plan: as in Torch7, a script need not pass it again

---@param node nngraph.Node
---@param input any
---@param gradient any
---@return any
local function update_grad_input(node, input, gradient)
  local data = node.data
  note(data, "gradOutput", gradient)
  return data.module:updateGradInput(input, gradient) or data.module.gradInput
end

---@param node nngraph.Node
---@param input any
---@param gradient any
---@param scale number
local function acc_grad_parameters(node, input, gradient, scale)
  node.data.module:accGradParameters(input, gradient, scale)
end

---@param node nngraph.Node
---@param input any
---@param gradient any
---@param scale number
---@return any
local function both(node, input, gradient, scale)
  local module = assert(node.data.module)
  -- Torch7 never calls a node's `backward`. That of a C layer equals the two calls, and is faster.
  -- So is a tail call. A script's own updateGradInput may return something other than its field.
  if overrides.is_built_in(module.updateGradInput) then
    note(node.data, "gradOutput", gradient)
    if module.accGradParameters == ACCUMULATES_NOTHING then
      return module:updateGradInput(input, gradient)
    elseif module.weight and module.__layer and overrides.is_built_in(module.backward) then
      return module:backward(input, gradient, scale)
    end
  end
  local result = update_grad_input(node, input, gradient)
  acc_grad_parameters(node, input, gradient, scale)
  return result
end

---@param node nngraph.Node
---@return any
local function last_output(node)
  return node.data.module.output
end

---@param self nn.gModule
---@param method function
---@param gradient any
---@param scale? number
---@return any
local function propagate(self, method, gradient, scale)
  local inputs = self.innode.data.input
  if not plans[self] and inputs and inputs[1] then -- A copy has its modules' outputs, but no plan.
    run(self, Plan.forward, last_output, input_count(self) == 1 and inputs[1] or inputs)
  end
  self.gradInput = run(self, Plan.backward, method, nil, gradient, scale, true)
  note(self.outnode.data, "gradOutput", gradient)
  note(self.innode.data, "gradOutput", self.gradInput)
  return self.gradInput
end

---@param gradOutput any
---@return any gradInput
function gModule:updateGradInput(_, gradOutput)
  return propagate(self, update_grad_input, gradOutput)
end

---@param scale? number
function gModule:accGradParameters(_, _, scale)
  run(self, Plan.revisit, acc_grad_parameters, scale or 1)
end

one_pass(gModule, function(self, _, gradOutput, scale)
  return propagate(self, both, gradOutput, scale)
end)

---Only a node that follows one that learns returns a gradient, so the others' sources never run.
---@param gradOutput any
---@param scale number
function gModule:__backward_parameters(_, gradOutput, scale)
  local follows = {}
  for _, node in ipairs(self.forwardnodes) do
    for _, source in ipairs(node.data.mapindex) do
      local needs = follows[source.mapindex] or source.module and rates.learns(source.module)
      follows[node.data.mapindex] = follows[node.data.mapindex] or needs
    end
  end
  propagate(self, function(node, ...)
    if follows[node.data.mapindex] then return both(node, ...) end
    local module = node.data.module
    if overrides.is_built_in(module.backward) and module.backwardParameters then
      module:backwardParameters(...)
    elseif rates.learns(module) then
      both(node, ...)
    end
  end, gradOutput, scale)
end

---@param rate number
function gModule:accUpdateGradParameters(_, _, rate)
  run(self, Plan.revisit, function(node, ...)
    node.data.module:accUpdateGradParameters(...)
  end, rate)
end

gModule.__reuses_input = true
passes.track(gModule)

-- Whole-module operations

---Calls `fn` on each module and its counterpart in a gModule of the same structure.
---@param other nn.gModule
---@param fn fun(mine: table, theirs: table)
function gModule:map(other, fn)
  for number, node in ipairs(self.forwardnodes) do
    local theirs = other.forwardnodes[number]
    if not theirs or (node.data.module == nil) ~= (theirs.data.module == nil) then
      error(("nn.gModule: the two graphs differ at node %d"):format(number), 2)
    end
    if node.data.module then fn(node.data.module, theirs.data.module) end
  end
end

---@param callback nn.DAG.Node|fun(module: table): table or the one module that `new` replaces
---@param new? table
---@return table
function gModule:replace(callback, new)
  if new ~= nil or type(callback) == "string" then return parent.replace(self, callback, new) end
  ---@cast callback fun(module: table): table
  local replacement = callback(self)
  for _, node in ipairs(self.forwardnodes) do
    local module = node.data.module
    node.data.module = module and module:replace(callback)
    if not rawequal(node.data.module, module) then passes.note_edit(self) end
  end
  list_modules(self)
  return replacement
end

---@param type? string
---@param tensorCache? table
---@return any
function gModule:type(type, tensorCache)
  if not type then return parent.type(self) end
  plans[self], tensorCache = nil, tensorCache or {}
  parent.type(self, type, tensorCache)
  for _, node in ipairs(self.forwardnodes) do
    for _, field in ipairs({ "input", "gradOutput", "gradOutputBuffer" }) do
      node.data[field] = nn.utils.recursiveType(node.data[field], type, tensorCache)
    end
  end
  return self
end

---@return nn.gModule self
function gModule:clearState()
  plans[self], substituted[self] = nil, nil
  for _, node in ipairs(self.forwardnodes) do
    node.data.input, node.data.gradOutput, node.data.gradOutputBuffer = nil, nil, nil
  end
  return parent.clearState(self)
end
