---Anomaly detection: runs a batch again to find where a NaN or an infinity first appears.
local hooks = require("rekindle.hooks")
local torch = require("torch")
local values = require("nn.values")

local anomaly = {}

local PASSES = { "updateOutput", "backward", "updateGradInput", "accGradParameters" }

---@param tensor torch.Tensor
---@return boolean
local function has_nan(tensor)
  local x = tensor:double()
  return x:dim() > 0 and x:ne(x):any()
end

---@param tensor torch.Tensor
---@return boolean
local function has_infinity(tensor)
  return tensor:dim() > 0 and torch.abs(tensor:double()):eq(math.huge):any()
end

---@param value nn.Value
---@return ("NaN"|"an infinity")?
local function anomaly_in(value)
  if type(value) == "number" then value = torch.DoubleTensor({ value }) end
  if values.any(value, has_nan) then return "NaN" end
  return values.any(value, has_infinity) and "an infinity" or nil
end

---Each module once, inner ones first, and its name: `module 2.1 "stem" (nn.Linear)`.
---@param model nn.Module
---@return nn.Module[]
---@return table<nn.Module, string>
local function named_modules(model)
  local modules, names = {}, {}
  local function visit(module, path, label)
    if names[module] then return end
    local place = path and "module " .. path or "the model"
    label = type(label) == "string" and (' "%s"'):format(label) or ""
    names[module] = ("%s%s (%s)"):format(place, label, torch.type(module))
    for i, inner in ipairs(module.modules or {}) do
      local inner_path = (path and path .. "." or "") .. i
      visit(inner, inner_path, module.labels and module.labels[i] or inner.name)
    end
    modules[#modules + 1] = module
  end
  visit(model)
  return modules, names
end

---Where parameters are not finite, if anywhere.
---@param model nn.Module
---@return string?
function anomaly.parameters(model)
  local modules, names = named_modules(model)
  for _, module in ipairs(modules) do
    local kind = anomaly_in((module:parameters()))
    if kind then return ("%s in the parameters of %s"):format(kind, names[module]) end
  end
end

---What goes wrong first with this batch. An infinity may be harmless, so the first NaN after one
---is named too.
---@param model nn.Module
---@param criterion nn.Criterion
---@param input nn.Value
---@param target nn.Value
---@return string? finding
function anomaly.batch(model, criterion, input, target)
  local modules, names = named_modules(model)
  local findings, seen = {}, {}
  local function inspect(value, place)
    local kind = not seen.NaN and anomaly_in(value)
    if not kind or seen[kind] then return end
    seen[kind] = true
    table.insert(findings, kind .. " in " .. place)
  end

  inspect(input, "the input")
  inspect(target, "the target")
  local earlier = findings[1] or anomaly.parameters(model)
  if earlier then return earlier end
  model:zeroGradParameters()
  hooks.during(modules, PASSES, function(module, method, result)
    if method == "updateOutput" then return inspect(result, "the output of " .. names[module]) end
    inspect(result, "the gradInput of " .. names[module])
    inspect(select(2, module:parameters()), "the parameters' gradient of " .. names[module])
  end, function()
    local output = model:forward(input)
    inspect(criterion:forward(output, target), "the loss of " .. torch.type(criterion))
    local gradient = criterion:backward(output, target)
    inspect(gradient, "the gradInput of " .. torch.type(criterion))
    model:backward(input, gradient)
  end)
  return findings[1] and table.concat(findings, ", and then ")
end

return anomaly
