---Anomaly detection: finds where a NaN or an infinity first appears in a step.
local names = require("nn.names")
local step = require("nn.debugging.step")
local torch = require("torch")
local tree = require("torch.support.tree")

local anomaly = {}

---@param leaf any
---@return torch.Tensor? doubles unless its sum shows that all its numbers are finite
local function suspect(leaf)
  if type(leaf) == "number" then leaf = torch.DoubleTensor({ leaf }) end
  if not torch.isTensor(leaf) or leaf:dim() == 0 then return nil end
  local doubles = leaf:double()
  if math.abs(doubles:sum()) < math.huge then return nil end
  return doubles
end

---@param value nn.Value
---@return ("NaN"|"an infinity")?
local function anomaly_in(value)
  local kind
  for _, leaf in pairs((tree.flatten(value))) do
    local x = suspect(leaf)
    if x and x:ne(x):any() then return "NaN" end
    if x and torch.abs(x):eq(math.huge):any() then kind = "an infinity" end
  end
  return kind
end

---Where parameters are not finite, if anywhere.
---@param model nn.Module
---@return string? message
---@return nn.Module? module
function anomaly.parameters(model)
  local found, kind
  for _, place in ipairs(names.places(model)) do
    local own = place.parent == found and anomaly_in((place.module:parameters()))
    if own then
      found, kind = place, own
    end
  end
  if not found then return nil end
  return ("%s in the parameters of %s"):format(kind, names.describe(found)), found.module
end

---@alias nn.Inspect fun(value: nn.Value, what: string, place?: nn.Place)

---An infinity may be harmless, as in a mask, so the first NaN after one is named too.
---@param model nn.Module
---@param body fun(inspect: nn.Inspect) runs the step
---@return string? message
---@return nn.Module? module
local function search(model, body)
  local findings, seen, culprit = {}, {}, nil
  ---@type nn.Inspect
  local function inspect(value, what, place)
    local kind = not seen.NaN and anomaly_in(value)
    if not kind or seen[kind] then return end
    seen[kind], culprit = true, culprit or place and place.module
    local owner = place and " of " .. names.describe(place) or ""
    table.insert(findings, ("%s in %s%s"):format(kind, what, owner))
  end

  step.observe(names.places(model), {
    before = function(call)
      if call.caller then return end
      if call.direction == "forward" then inspect(call.input, "the input") end
      inspect(call.gradOutput, "the gradOutput")
    end,
    after = function(call)
      if call.direction == "forward" then return inspect(call.result, "the output", call.place) end
      inspect(call.result, "the gradInput", call.place)
      if call.method == "updateGradInput" then return end
      inspect(select(2, call.instance:parameters()), "the parameters' gradient", call.place)
    end,
  }, function()
    body(inspect)
  end)
  return findings[1] and table.concat(findings, ", and then "), culprit
end

---What goes wrong first in a step on the model itself.
---@param model nn.Module
---@param input nn.Value
---@param given nn.StepOptions
---@return string? message
---@return nn.Module? module
function anomaly.step(model, input, given)
  local message, module = anomaly.parameters(model)
  if message then return message, module end
  return search(model, function(inspect)
    inspect(input, "the input")
    inspect(given.target, "the target")
    step.run(model, input, given, function(loss, gradient)
      inspect(loss, "the loss of " .. torch.type(given.criterion))
      inspect(gradient, "the gradInput of " .. torch.type(given.criterion))
    end)
  end)
end

---nn.findNaN.
---@param model nn.Module
---@param input nn.Value|fun()
---@param options? nn.StepOptions
---@return string? message
---@return nn.Module? module
function anomaly.find(model, input, options)
  local given = step.read_arguments("nn.findNaN", model, input, options)
  if type(input) ~= "function" then
    return step.on_copy(model, function(copy, originals)
      local message, module = anomaly.step(copy, input, given)
      return message, originals[module]
    end)
  end
  local earlier, holder = anomaly.parameters(model)
  local message, module = search(model, function()
    input()
  end)
  return earlier or message, holder or module
end

return anomaly
