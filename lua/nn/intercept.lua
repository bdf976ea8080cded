---Lets observers see the calls of a module's passes. Hooks, the profiler, the search for NaNs, the
---gradient check and distributed training are all such observers.
---
---An observed method is shadowed by a wrapper in a field of the module, so containers check nothing
---and other modules pay nothing. The replicas of a module with several places copy its wrappers.
---Files and clones do not, since they are taken off while the module is written.
local check = require("nn.check")
local classes = require("torch.class")

local intercept = {}

intercept.FORWARD = { "updateOutput" }

---The methods that return a gradInput.
intercept.PROPAGATING = { "backward", "updateGradInput" }

intercept.ALL =
  { "updateOutput", "backward", "updateGradInput", "accGradParameters", "accUpdateGradParameters" }

---One call of a method. It includes those that it makes on its own module in that direction.
---@class nn.Call
---@field module table the observed one
---@field instance table the one that runs: the module, or its replica
---@field method string
---@field direction "forward"|"backward"
---@field input nn.Value
---@field gradOutput? nn.Value
---@field result? nn.Value once it has returned: the output, or the gradInput if it computes that
---@field [string] any what the observer notes

---@class nn.Observer
---@field before? fun(call: nn.Call)
---@field after? fun(call: nn.Call) does not follow an error

---An observer of one module.
---@class nn.Subscription
---@field observer nn.Observer
---@field forward table<table, true?> the instances that it is seeing a forward call of
---@field backward table<table, true?>

---@class nn.Wrapping
---@field module table
---@field method string
---@field own? function what the field held before
---@field subscriptions nn.Subscription[] replaced on each change, since a call may be reading it

---By wrapper. Only the wrapper keeps its entry alive, so a module with hooks can be collected.
---@type table<function, nn.Wrapping?>
local wrappings = setmetatable({}, { __mode = "kv" })

---The field through which a file calls an object's `write`. Every observed module has it.
local AROUND_WRITE = "__around_write"

local IS_FORWARD = { updateOutput = true, forward = true }
local PROPAGATES = { backward = true, updateGradInput = true }

---What a field of a module would hold without observers.
---@param value any
---@return any
function intercept.own(value)
  while wrappings[value] do
    value = wrappings[value].own
  end
  return value
end

---Sets a field of a module, below the wrapper of any observers.
---@param module table
---@param method string
---@param value? function
function intercept.set_own(module, method, value)
  local wrapping = wrappings[rawget(module, method)]
  if wrapping then
    wrapping.own = value
  else
    rawset(module, method, value)
  end
end

---The function that a method would be without observers.
---@param method any
---@return any
function intercept.unwrap(method)
  local wrapping = wrappings[method]
  if not wrapping then return method end
  return intercept.own(method) or classes.of(wrapping.module)[wrapping.method]
end

---Whether anything observes a module.
---@param module table
---@return boolean
function intercept.is_observed(module)
  return wrappings[rawget(module, AROUND_WRITE)] ~= nil
end

---Takes the wrappers off a module, or off a copy of its fields.
---@param module table
---@return table<string, function> wrappers
function intercept.strip(module)
  local wrappers = {}
  for key, value in next, module do
    if wrappings[value] then
      wrappers[key] = value
      rawset(module, key, intercept.own(value))
    end
  end
  return wrappers
end

---@param module table
---@param write fun(module: table, file: torch.File) that of its class
---@param file torch.File
local function write_stripped(module, write, file)
  local wrappers = intercept.strip(module)
  local ok, problem = pcall(write, module, file)
  for key, wrapper in pairs(wrappers) do
    rawset(module, key, wrapper)
  end
  if not ok then error(problem, 0) end
end

---@param calls nn.Call[]
---@param method function
---@param instance table
---@param ... any
---@return any
local function run_observed(calls, method, instance, ...)
  for _, call in ipairs(calls) do
    if call.observer.before then call.observer.before(call) end
  end
  local result = method(instance, ...)
  for _, call in ipairs(calls) do
    if call.direction == "forward" then call.result = result or instance.output end
    if PROPAGATES[call.method] then call.result = result or instance.gradInput end
    if call.observer.after then call.observer.after(call) end
  end
  return result
end

---@param wrapping nn.Wrapping
---@param instance table
---@param ... any
---@return any
local function dispatch(wrapping, instance, ...)
  local name, calls, input, gradOutput = wrapping.method, {}, ...
  local direction = IS_FORWARD[name] and "forward" or "backward"
  for _, subscription in ipairs(wrapping.subscriptions) do
    local running = subscription[direction]
    if not running[instance] then
      running[instance] = true
      calls[#calls + 1] = {
        module = wrapping.module,
        instance = instance,
        method = name,
        direction = direction,
        input = input,
        gradOutput = gradOutput,
        observer = subscription.observer,
        running = running,
      }
    end
  end
  local method = wrapping.own or classes.of(instance)[name]
  local ok, result = xpcall(run_observed, check.with_traceback, calls, method, instance, ...)
  for _, call in ipairs(calls) do
    call.running[instance] = nil
  end
  if not ok then error(result, 0) end
  return result
end

---The wrapping of a module's method, which is made if there is none.
---@param module table
---@param method string
---@return nn.Wrapping
local function wrap(module, method)
  local own = rawget(module, method)
  if wrappings[own] and rawequal(wrappings[own].module, module) then return wrappings[own] end
  local wrapping = { module = module, method = method, own = own, subscriptions = {} }
  local function wrapper(...)
    if method == AROUND_WRITE then return write_stripped(...) end
    return dispatch(wrapping, ...)
  end
  wrappings[wrapper] = wrapping
  rawset(module, method, wrapper)
  return wrapping
end

---@param wrapping nn.Wrapping
---@param subscription nn.Subscription
local function unsubscribe(wrapping, subscription)
  local others = {}
  for _, other in ipairs(wrapping.subscriptions) do
    if other ~= subscription then others[#others + 1] = other end
  end
  wrapping.subscriptions = others
  -- A script may have put a method of its own in the field since, which stays.
  if not others[1] and wrappings[rawget(wrapping.module, wrapping.method)] == wrapping then
    rawset(wrapping.module, wrapping.method, wrapping.own)
  end
end

---Shows an observer each call of some methods of a module.
---@param module table an object of a class
---@param methods string[]
---@param observer nn.Observer
---@return fun() remove
function intercept.add(module, methods, observer)
  local subscription, wrapped = { observer = observer, forward = {}, backward = {} }, {}
  for _, method in ipairs({ AROUND_WRITE, unpack(methods) }) do
    wrapped[#wrapped + 1] = wrap(module, method)
    -- A module that does its work in `forward` may never call `updateOutput`.
    if method == "updateOutput" and module.forward ~= classes.find("nn.Module").forward then
      wrapped[#wrapped + 1] = wrap(module, "forward")
    end
  end
  for _, wrapping in ipairs(wrapped) do
    wrapping.subscriptions = { unpack(wrapping.subscriptions) }
    table.insert(wrapping.subscriptions, subscription)
  end
  return function()
    for _, wrapping in ipairs(wrapped) do
      unsubscribe(wrapping, subscription)
    end
  end
end

---Observes modules while `body` runs.
---@param modules table[] those that are not objects of a class are left out
---@param methods string[]
---@param observer nn.Observer
---@param body fun(): any
---@return any result of `body`
function intercept.during(modules, methods, observer, body)
  local removers = {}
  for _, module in ipairs(modules) do
    if classes.of(module) and not removers[module] then
      removers[module] = intercept.add(module, methods, observer)
    end
  end
  local ok, result = xpcall(body, check.with_traceback)
  for _, remove in pairs(removers) do
    remove()
  end
  if not ok then error(result, 0) end
  return result
end

return intercept
