---Follows a model's forward pass. A container that only routes values needs no converter: each
---layer's result is a tensor of its own, so the tensors that a layer receives say where they came
---from.
local converters = require("onnx.layers")
local overrides = require("nn.overrides")
local torch = require("torch")
local utils = require("nn.utils")
local values = require("nn.values")

---What a converter is given. It returns the name of its result, or names nested like it.
---@class onnx.Call
---@field graph onnx.Graph
---@field module table
---@field x any the names of the input, nested like it
---@field input any
---@field output any
---@field run fun(module: table, input: any, x: any): any, any for an inner module: names, output

---@alias onnx.Converter fun(call: onnx.Call): any

---These hand on the very tensors that they are given.
local ROUTERS = [[Sequential ConcatTable ParallelTable MapTable DAG gModule Decorator NaN Profile
  SelectTable NarrowTable FlattenTable ZipTable ZipTableOneToMany]]
local routes = {}
for name in ROUTERS:gmatch("%a+") do
  routes["nn." .. name] = true
end

---The nearest class in `known` whose forward pass the module still uses.
---@generic T
---@param known table<string, T>
---@param module table
---@return T?
local function entry_for(known, module)
  return overrides.lookup(known, module, overrides.FORWARD)
end

---@param module table
---@param path string
---@param found string[]
---@return string[] found with each layer that cannot be converted, and its place
local function unsupported(module, path, found)
  if not entry_for(converters, module) and not entry_for(routes, module) then
    table.insert(found, ("%s (%s)"):format(torch.type(module), path))
    return found
  end
  for i, inner in ipairs(module.modules or {}) do
    unsupported(inner, ("%s.modules[%d]"):format(path, i), found)
  end
  return found
end

---Converts a model, by running a copy whose layers report to their converters.
---@param graph onnx.Graph
---@param original table
---@param input any
---@param names any
---@return any names of the output
---@return any output
return function(graph, original, input, names)
  local refused = unsupported(original, "model", {})
  if #refused > 0 then error("cannot convert " .. table.concat(refused, ", "), 0) end
  local model = original:clone():float()
  model:evaluate()
  model:forward(utils.recursiveCopy(nil, input)) -- in which a MapTable makes its clones

  ---@type table<torch.Tensor, string>
  local name_of = {}
  local originals, muted = {}, false

  local function named_copy(value, given)
    return values.map(value, function(tensor, name)
      local copy = tensor:clone()
      name_of[copy] = name
      return copy
    end, given)
  end

  local function names_in(value, module)
    return values.map(value, function(tensor)
      return name_of[tensor]
        or error(torch.type(module) .. " meets a value from outside the model", 0)
    end)
  end

  local function run(module, value, given)
    local output = module:forward(named_copy(value, given))
    return names_in(output, module), output
  end

  local function convert(module, converter, value)
    local x = names_in(value, module)
    muted = true
    local output = utils.recursiveCopy(nil, originals[module](module, named_copy(value)))
    muted = false
    local call =
      { graph = graph, module = module, x = x, input = value, output = output, run = run }
    module.output = named_copy(output, converter(call))
    return module.output
  end

  for _, module in ipairs(model:listModules()) do
    local converter = not originals[module] and entry_for(converters, module)
    if converter then
      originals[module] = module.updateOutput
      function module:updateOutput(value)
        if muted then return originals[self](self, value) end
        return convert(self, converter, value)
      end
    end
  end
  return run(model, input, names)
end
