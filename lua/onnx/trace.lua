---Follows a model's forward pass. A container that only routes values needs no converter: each
---layer's result is a tensor of its own, so the tensors that a layer receives say where they came
---from.
local converters = require("onnx.layers")
local torch = require("torch")
local utils = require("nn.utils")

---What a converter is given. It returns the name of its result, or names nested like it.
---@class onnx.Call
---@field graph onnx.Graph
---@field module table
---@field x any the names of the input, nested like it
---@field input any
---@field output any
---@field run fun(module: table, input: any, x: any): any, any converts an inner module; it returns the names and the output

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
  local class = getmetatable(module)
  while class and class.updateOutput == module.updateOutput do
    if known[class.__typename] then return known[class.__typename] end
    class = getmetatable(class)
  end
end

---@param value any a tensor, or nested tables of them
---@param other any nested like it
---@param fn fun(tensor: any, other: any): any
---@return any
local function map(value, other, fn)
  if type(value) ~= "table" then return fn(value, other) end
  local mapped = {}
  for key, item in pairs(value) do
    mapped[key] = map(item, other and other[key], fn)
  end
  return mapped
end

---Converts a model, whose layers it rewires for the purpose.
---@param graph onnx.Graph
---@param model table in evaluation mode
---@param input any
---@param names any
---@return any names of the output
---@return any output
return function(graph, model, input, names)
  ---@type table<torch.Tensor, string>
  local name_of = {}
  local originals, muted = {}, false

  local function named_copy(value, given)
    return map(value, given, function(tensor, name)
      local copy = tensor:clone()
      name_of[copy] = name
      return copy
    end)
  end

  local function names_in(value, module)
    return map(value, nil, function(tensor)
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

  local unsupported = {}
  local function rewire(module, path)
    if originals[module] then return end
    local converter = entry_for(converters, module)
    if converter then
      originals[module] = module.updateOutput
      function module:updateOutput(value)
        if muted then return originals[self](self, value) end
        return convert(self, converter, value)
      end
    elseif not entry_for(routes, module) then
      table.insert(unsupported, ("%s (%s)"):format(torch.type(module), path))
      return
    end
    for i, inner in ipairs(module.modules or {}) do
      rewire(inner, ("%s.modules[%d]"):format(path, i))
    end
  end
  rewire(model, "model")
  if #unsupported > 0 then error("cannot convert " .. table.concat(unsupported, ", "), 0) end

  return run(model, input, names)
end
