---Pairs each backward pass with the forward pass of its input.
---
---Modules keep what their last forward computed, and backward reads it. The module that a script
---calls is the root of a pass. Containers claim their modules for that pass, which shows when one
---has two places in the model, or has since run for another model. Backward then checks its input
---against the root's record, and repeats the forward pass if the modules hold something else.
---
---The records lie outside the modules and refer to none, so they are neither saved nor cloned.
local check = require("nn.check")
local graph_native = require("graph.native")
local native = require("nn.native")
local overrides = require("nn.overrides")
local replicas = require("nn.replicas")
local torch = require("torch")
local tree = require("torch.support.tree")

local stamp = graph_native.stamp

local passes = {}

---The latest forward pass of a root.
---@class nn.Pass
---@field serial integer counts the root's passes
---@field running boolean
---@field input? nn.Value nil if backward is not to be checked
---@field place? number the input's stamp after the pass
---@field version? number
---@field is_read? boolean whether backward reads the input's elements
---@field overwrote? boolean whether a layer worked in place on the input
---@field intruder? nn.Pass a later pass of another root, which has run some of these modules
---@field by_hand? boolean whether that root is itself one of these modules

---The latest forward call of a module.
---@class nn.Call
---@field pass? nn.Pass
---@field serial? integer that of the pass at the time
---@field repeats integer the module's places in that pass, less one
---@field announced? boolean whether the call is about to come, as part of that pass
---@field own? nn.Pass the record that the module uses as a root

---@type table<table, nn.Call?>
local calls = setmetatable({}, { __mode = "k" })

---For a container that runs replicas, its modules with those in their places.
---@type table<table, table[]?>
local substituted = setmetatable({}, { __mode = "k" })

-- Forward

---@param module table
---@return nn.Call
local function call_of(module)
  local call = calls[module]
  if not call then
    call = { repeats = 0 }
    calls[module] = call
  end
  return call
end

---Makes a call part of a pass, and tells the pass that it is taken from.
---@param call nn.Call
---@param pass nn.Pass
local function join(call, pass)
  local earlier = call.pass
  if earlier ~= pass and earlier and earlier.serial == call.serial and not earlier.running then
    earlier.intruder, earlier.by_hand = pass, pass == call.own
  end
  call.pass, call.serial, call.repeats, call.announced = pass, pass.serial, 0, true
end

---Starts a pass of which the module is the root.
---@param call nn.Call
---@return nn.Pass
local function open(call)
  local pass = call.own or { serial = 0 }
  call.own, pass.serial, pass.running = pass, pass.serial + 1, false
  pass.input, pass.intruder = nil, nil
  join(call, pass)
  return pass
end

---Runs a module's forward method as the root of a pass.
---@param module table
---@param method fun(module: table, input: nn.Value): nn.Value
---@param input nn.Value
---@return nn.Value output
function passes.forward(module, method, input)
  local call = call_of(module)
  local pass = open(call)
  if module.__stateless then return method(module, input) end
  local _, before = stamp(input)
  pass.running = true
  local output = method(module, input)
  pass.running, call.announced = false, false
  pass.place, pass.version, pass.is_read = stamp(input)
  pass.overwrote = pass.version ~= before
  if type(input) == "userdata" or not getmetatable(input) then pass.input = input end
  return output
end

---Claims a module for a pass. It returns the module, or a replica if it has a place there already.
---@param module table
---@param pass nn.Pass
---@return table
local function enlist(module, pass)
  local call = call_of(module)
  if call.pass == pass and call.serial == pass.serial then
    call.repeats = call.repeats + 1
    module = replicas.get(module, call.repeats)
    call = call_of(module)
  end
  join(call, pass)
  return module
end

---Claims a container's modules for the pass that it is part of, and returns those to run.
---@param container table
---@param modules table[]
---@return table[]
function passes.claim(container, modules)
  local own = call_of(container)
  local pass, chosen = own.announced and own.pass or open(own), nil
  own.announced = false
  for i = 1, #modules do
    local module = enlist(modules[i], pass)
    if module ~= modules[i] then
      chosen = chosen or table.move(modules, 1, #modules, 1, {})
      chosen[i] = module
    end
  end
  if chosen ~= substituted[container] then substituted[container] = chosen end
  return chosen or modules
end

---Claims one more module, for a container that finds its modules as it runs.
---@param container table which has called `claim`
---@param module table
---@return table module the one to run
function passes.claim_another(container, module)
  return enlist(module, assert(call_of(container).pass))
end

---The modules that a container ran in its last forward pass.
---@param container table
---@return table[]
function passes.claimed(container)
  return substituted[container] or container.modules
end

---The input of a module's last forward pass, if it was the root of that.
---@param module table
---@return nn.Value?
function passes.last_input(module)
  local call = calls[module]
  return call and call.own and call.pass == call.own and call.own.input or nil
end

---Lets go of a module's last input, and of its replicas.
---@param module table
function passes.clear(module)
  local pass = calls[module] and calls[module].own
  if pass then
    pass.input, pass.intruder = nil, nil
  end
  substituted[module] = nil
  replicas.drop(module)
end

-- Backward

---@param a any
---@param b any
---@return boolean
local function differ_in_kind(a, b)
  return torch.isTensor(a) ~= torch.isTensor(b) or type(a) ~= type(b)
end

---Whether a leaf is a tensor with other elements than its match. NaN equals NaN.
---@param a any
---@param b any
---@return boolean
local function differ_in_elements(a, b)
  if not torch.isTensor(a) or rawequal(a, b) then return false end
  if a:nElement() ~= b:nElement() then return true end
  if a:nElement() == 0 then return false end
  b = b:typeAs(a):contiguous():viewAs(a)
  return a:ne(b):cmul(a:eq(a):add(b:eq(b))):sum() > 0
end

---Whether the modules of a pass hold the results for this input.
---@param root table
---@param pass nn.Pass
---@param input nn.Value
---@return "yes"|"no"|"perhaps"
local function holds_results(root, pass, input)
  local place, version = stamp(input)
  local is_same, intruder = place == pass.place and version == pass.version, pass.intruder
  if intruder and pass.by_hand then return is_same and "perhaps" or "yes" end
  if intruder then
    return intruder.place == place and intruder.version == version and "perhaps" or "no"
  end
  if is_same or tree.any(differ_in_kind, pass.input, input) then return "yes" end
  -- Programs that unroll a gModule reuse the memory of its input on purpose.
  local changed = root.__reuses_input and "yes" or "perhaps"
  if place == pass.place then return pass.is_read and changed or "yes" end
  local place_now, version_now = stamp(pass.input)
  if place_now ~= pass.place or version_now ~= pass.version then return changed end
  if not tree.any(differ_in_elements, pass.input, input) then return "yes" end
  return pass.overwrote and "perhaps" or "no"
end

---Repeats a forward pass. The running statistics stay as they are, and so do the tensors that the
---last pass returned.
---@param root table
---@param input nn.Value
local function repeat_forward(root, input)
  local statistics = {}
  for _, module in ipairs(root:listModules()) do
    for _, field in ipairs({ "running_mean", "running_var" }) do
      if module[field] then statistics[module[field]] = module[field]:clone() end
    end
  end
  root:clearState()
  native.keep(input)
  passes.forward(root, root.updateOutput, input)
  for tensor, saved in pairs(statistics) do
    tensor:copy(saved)
  end
end

---The first module in a model whose forward pass may not give the same results a second time.
---@param root table
---@return table?
local function first_unrepeatable(root)
  for _, module in ipairs(root:listModules()) do
    if not (overrides.is_built_in(module.updateOutput) and module:_isRepeatable()) then
      return module
    end
  end
end

---Whether a model only wraps one module of a script's own. That may count its calls, as the
---layers of the `rnn` package do, and so pair them by itself.
---@param root table
---@return boolean
local function pairs_itself(root)
  while overrides.is_built_in(root.updateOutput) do
    if #(root.modules or {}) ~= 1 then return false end
    root = root.modules[1]
  end
  return true
end

---Makes sure that a module holds the results for `input`, before a backward method runs.
---@param module table
---@param input nn.Value
function passes.prepare_backward(module, input)
  local call = calls[module]
  local pass = call and call.own
  if not (pass and pass.input and call.pass == pass) then return end
  local answer = holds_results(module, pass, input)
  if answer == "yes" or pairs_itself(module) then return end
  local obstacle = first_unrepeatable(module)
  if not obstacle then return repeat_forward(module, input) end
  if answer == "perhaps" then return end
  check.fail(
    module,
    "backward needs a forward on the same input, but %s. That forward cannot be repeated here, "
      .. "since %s may give other results: run forward and backward in turn, or use a clone "
      .. "that shares the parameters",
    pass.intruder and "another model has since run some of the same modules"
      or "the last forward had another",
    torch.type(obstacle)
  )
end

---Repeats a forward pass if that gives the same results.
---@param module table
---@param input nn.Value
---@return boolean repeated
function passes.try_repeat(module, input)
  if first_unrepeatable(module) then return false end
  repeat_forward(module, input)
  return true
end

---Lets a container that claims its modules be a root whichever of its methods a script calls.
---@param class table with its forward and backward methods defined
function passes.track(class)
  class.__claims = true
  local update_output = rawget(class, "updateOutput")
  function class:updateOutput(input)
    local call = calls[self]
    if call and call.announced then return update_output(self, input) end
    return passes.forward(self, update_output, input)
  end
  for _, name in ipairs({ "updateGradInput", "backward" }) do
    local method = rawget(class, name)
    class[name] = method
      and function(self, input, gradOutput, scale)
        passes.prepare_backward(self, input)
        return method(self, input, gradOutput, scale)
      end
  end
end

return passes
