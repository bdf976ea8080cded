---What the debugging tools share: the step that they examine, a copy of the model to run it on, and
---a view of its calls by their places in the model.
local intercept = require("nn.intercept")
local nn = require("nn.package")
local options = require("rekindle.options")
local random = require("rekindle.data.random")
local torch = require("torch")
local values = require("nn.values")

local step = {}

---Where backward starts. Without any of these, it starts from a random gradOutput.
---@class nn.StepOptions
---@field criterion? nn.Criterion
---@field target? nn.Value
---@field gradOutput? nn.Value
---@field backward? boolean false for a forward pass alone

local ANYTHING = options.kind("a value", function()
  return true
end)

local CRITERION = options.kind("a criterion", function(value)
  return type(value) == "table" and value.forward and value.backward
end)

step.MODULE = options.kind("a module", function(value)
  return torch.isTypeOf(value, "nn.Module")
end)

step.INPUT = options.kind("a tensor or a table", function(value)
  return torch.isTensor(value) or type(value) == "table"
end)

---Checks the arguments of a tool, and returns its options.
---@param caller string
---@param model any
---@param input any
---@param given any
---@param rules? table for the options that this tool adds
---@return table<string, any>
function step.read_arguments(caller, model, input, given, rules)
  options.expect(caller, "the model", model, step.MODULE)
  options.expect(caller, "the input", input, options.either(step.INPUT, options.callback))
  if type(input) == "function" and given ~= nil then
    options.fail(caller, "a function runs its own step, so it takes no options")
  end
  rules = rules or {}
  rules.criterion, rules.target, rules.gradOutput = { CRITERION }, { ANYTHING }, { ANYTHING }
  rules.backward = { options.boolean, true }
  local read = options.read(caller, given, rules)
  if read.criterion and read.gradOutput then
    options.fail(caller, "give a criterion or a gradOutput, not both")
  elseif read.target ~= nil and not read.criterion then
    options.fail(caller, "a target needs a criterion")
  end
  return read
end

---A tensor of the same sizes and type, drawn from the standard normal distribution.
---@param tensor torch.Tensor
---@return torch.Tensor
function step.noise_like(tensor)
  if tensor:dim() == 0 then return tensor.new() end
  return tensor.new():resizeAs(tensor):copy(torch.DoubleTensor(tensor:size()):normal())
end

---Runs forward and backward, from gradients of zero.
---@param model nn.Module
---@param input nn.Value
---@param given nn.StepOptions
---@param on_loss? fun(loss: number, gradient: nn.Value?) sees the criterion's results
function step.run(model, input, given, on_loss)
  input = values.copy(nil, input)
  local output, criterion, gradient = model:forward(input), given.criterion, nil
  local loss = criterion and criterion:forward(output, given.target)
  if given.backward ~= false then
    gradient = criterion and criterion:backward(output, given.target)
      or values.copy(nil, given.gradOutput)
      or values.map_tensors(output, step.noise_like)
  end
  if loss and on_loss then on_loss(loss, gradient) end
  if not gradient then return end
  model:zeroGradParameters()
  model:backward(input, gradient)
end

---An empty GPU tensor, if any module of a model is on a GPU.
---@param model nn.Module
---@return torch.Tensor?
function step.gpu_tensor(model)
  for _, module in ipairs(model:listModules()) do
    if tostring(module._type):find("Cuda") then return torch.CudaTensor() end
  end
end

---A script's method may reach its module through an upvalue, and must reach the copy instead.
---@param method function?
---@param copies table<any, nn.Module?> by their originals
---@return function? method or a closure like it, which shares all its other upvalues
local function rebound(method, copies)
  if not method or debug.getinfo(method, "S").what == "C" then return method end
  local closure, is_needed = assert(loadstring(string.dump(method))), false
  for i = 1, debug.getinfo(method, "u").nups do
    local copy = copies[select(2, debug.getupvalue(method, i))]
    if copy then
      is_needed = true
      debug.setupvalue(closure, i, copy)
    else
      debug.upvaluejoin(closure, i, method, i)
    end
  end
  return is_needed and setfenv(closure, getfenv(method)) or method
end

---A clone without hooks. The functions in its modules' fields are carried over apart from the rest,
---since a file could not hold all that they refer to.
---@param model nn.Module
---@return nn.Module copy
---@return table<nn.Module, nn.Module> originals by their copies
local function copy_of(model)
  local modules, functions = model:listModules(), {}
  for i, module in ipairs(modules) do
    functions[i] = {}
    for key, value in pairs(module) do
      if type(value) == "function" and not (module.__results or {})[key] then
        functions[i][key] = value
      end
    end
  end
  for i, module in ipairs(modules) do
    for key in pairs(functions[i]) do
      rawset(module, key, nil)
    end
  end
  local ok, clones = pcall(nn.Module.clone, modules)
  local originals, copies = {}, {}
  for i, module in ipairs(modules) do
    for key, value in pairs(functions[i]) do
      rawset(module, key, value)
    end
  end
  if not ok then error(clones, 0) end
  for i, module in ipairs(modules) do
    originals[clones[i]], copies[module] = module, clones[i]
  end
  for i, clone in ipairs(clones) do
    for key, value in pairs(functions[i]) do
      rawset(clone, key, rebound(intercept.own(value), copies))
    end
  end
  return clones[1], originals
end

---Calls `body` on a copy of a model, and then puts the random number generators back.
---@param model nn.Module
---@param body fun(copy: nn.Module, originals: table<nn.Module, nn.Module>): any, any
---@return any
---@return any
function step.on_copy(model, body)
  local state = random.get_state(step.gpu_tensor(model))
  local ok, first, second = pcall(body, copy_of(model))
  random.set_state(state)
  if not ok then error(first, 0) end
  return first, second
end

---@class nn.PlacedCall: nn.Call
---@field place nn.Place
---@field caller? nn.PlacedCall the call that made this one

---Runs `body`, and shows an observer each call of the modules at these places.
---@param places nn.Place[]
---@param observer { before: fun(call: nn.PlacedCall)?, after: fun(call: nn.PlacedCall)? }
---@param body fun()
function step.observe(places, observer, body)
  local modules, places_of, latest, current = {}, {}, {}, nil
  for i, place in ipairs(places) do
    modules[i], places_of[place.module] = place.module, places_of[place.module] or {}
    table.insert(places_of[place.module], place)
  end

  ---A container runs a module once for each place that it has there, in their order.
  ---@param module table
  ---@return nn.Place
  local function next_place(module)
    local all, inside = places_of[module], {}
    if not (current and all[2]) then return all[1] end
    for _, place in ipairs(all) do
      if place.parent == current.place then inside[#inside + 1] = place end
    end
    current.counts = current.counts or {}
    current.counts[module] = (current.counts[module] or 0) + 1
    return inside[math.min(current.counts[module], #inside)] or all[1]
  end

  intercept.during(modules, intercept.ALL, {
    before = function(call)
      ---@cast call nn.PlacedCall
      if call.direction == "forward" then latest[call.instance] = next_place(call.module) end
      call.place = latest[call.instance] or places_of[call.module][1]
      call.caller, current = current, call
      if observer.before then observer.before(call) end
    end,
    after = function(call)
      ---@cast call nn.PlacedCall
      if observer.after then observer.after(call) end
      current = call.caller
    end,
  }, body)
end

return step
