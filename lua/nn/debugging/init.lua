---Hooks, and the entry points of the debugging tools, which load on first use.
local check = require("nn.check")
local intercept = require("nn.intercept")
local nn = require("nn.package")
local values = require("nn.values")

---@class nn.Module
local Module = nn.Module

---@class nn.Hook
---@field remove fun() takes the hook off its module; a second call does nothing

---Whether a module, or one inside it, may overwrite its input or its gradOutput.
---@param module nn.Module
---@return boolean
local function works_in_place(module)
  for _, part in ipairs(module:listModules()) do
    if part.inplace then return true end
  end
  return false
end

---@param module nn.Module
---@param hook any
---@param methods string[]
---@param operand "input"|"gradOutput" that the hook is given, as it was before the call
---@param after fun(call: nn.Call)
---@return nn.Hook
local function register(module, hook, methods, operand, after)
  check.that(module, type(hook) == "function", "a function as the hook", hook)
  local function before(call)
    if works_in_place(call.instance) then call[operand] = values.copy(nil, call[operand]) end
  end
  return { remove = intercept.add(module, methods, { before = before, after = after }) }
end

---Calls `hook` after each forward pass of this module. Files and clones leave it out.
---@param hook fun(module: nn.Module, input: nn.Value, output: nn.Value)
---@return nn.Hook
function Module:registerForwardHook(hook)
  return register(self, hook, intercept.FORWARD, "input", function(call)
    hook(self, call.input, call.result)
  end)
end

---Calls `hook` each time this module has computed its gradInput. Files and clones leave it out.
---@param hook fun(module: nn.Module, gradInput: nn.Value, gradOutput: nn.Value)
---@return nn.Hook
function Module:registerBackwardHook(hook)
  return register(self, hook, intercept.PROPAGATING, "gradOutput", function(call)
    hook(self, call.result, call.gradOutput)
  end)
end

---Measures the time, operations and memory of each module in a step.
---@param model nn.Module
---@param input nn.Value|fun() an input for a copy of the model, or a step of the model itself
---@param options? nn.ProfileOptions
---@return nn.Profiler
function nn.profile(model, input, options)
  return require("nn.debugging.measure")(model, input, options)
end

---Says where a NaN or an infinity first appears in a step, forward or backward; nil if none does.
---@param model nn.Module
---@param input nn.Value|fun() an input for a copy of the model, or a step of the model itself
---@param options? nn.StepOptions
---@return string? message
---@return nn.Module? module that made it
function nn.findNaN(model, input, options)
  return require("nn.debugging.anomaly").find(model, input, options)
end

---Compares each module's gradients with finite differences, in a copy of the model.
---@param model nn.Module
---@param input nn.Value
---@param options? { tolerance: number? }
---@return boolean ok
---@return string? message names the wrong modules, in the order in which backward meets them
---@return nn.Module? module the first of those
function nn.checkGradients(model, input, options)
  return require("nn.debugging.gradients")(model, input, options)
end
