---Writes a model, as it evaluates, to an ONNX file.
local convert = require("onnx.convert")
local options = require("rekindle.options")
local probes = require("onnx.probes")
local torch = require("torch")
local tree = require("torch.support.tree")
local wire = require("onnx.wire")

---@class onnx.ExportOptions
---@field floatIndices? boolean whether inputs that hold indices or masks are floats, not integers
---@field externalAbove? number the bytes of weights above which they go to `PATH.data`

---A protocol buffer holds less than 2 GiB, which leaves some room for the nodes.
local OPTIONS = { floatIndices = { options.boolean }, externalAbove = { options.amount, 2e9 } }

---The name of an input or an output, such as "input_2".
---@param stem string
---@param path any[]
---@return string
local function name_of(stem, path)
  return table.concat({ stem, unpack(path) }, "_")
end

---What each size of an output is: a number, the name of a free size, or else a name of its own.
---@param all onnx.Probe[]
---@param index integer among the outputs
---@param name string
---@return (integer|string)[]
local function output_shape(all, index, name)
  local lists = {}
  for i, probe in ipairs(all) do
    local result = tree.leaves(probe.pass.output)[index]
    lists[i] = torch.isTensor(result) and result:size():totable() or { #result.lengths }
  end
  return convert.common_sizes(lists, function(d, is_size)
    for free in pairs(all[1].sizes) do
      local matches = is_size(function(i)
        return all[i].sizes[free]
      end)
      if matches then return free end
    end
    return ("%s_size%d"):format(name, d)
  end)
end

---@param all onnx.Probe[]
---@return table[] outputs
local function declare_outputs(all)
  local outputs, first = {}, all[1]
  tree.map_with_path(function(path, value)
    local name, is_tensor = name_of("output", path), torch.isTensor(first.pass.graph:data(value))
    local shape = output_shape(all, #outputs + 1, name)
    first.graph:add_named("Identity", { first.names[value] }, { name })
    table.insert(outputs, wire.value_info(name, shape, is_tensor and wire.FLOAT or wire.INT64))
  end, first.pass.graph.calls[1].output)
  return outputs
end

---@param graph onnx.Graph
---@param shapes table
---@param floats? boolean whether indices are floats wherever those can hold them
---@return table[] inputs
local function declare_inputs(graph, shapes, floats)
  local inputs, last = {}, {}
  probes.shapes.map_with_path(function(path, shape)
    local name = name_of("input", path)
    local reached = graph:is_integer(name)
    local is_integer = shape == probes.LENGTHS or reached and not floats
    for value in pairs(reached or {}) do
      is_integer, graph.too_large[value] = is_integer or graph.too_large[value], nil
    end
    last = shape == probes.LENGTHS and { last[2] } or shape
    table.insert(inputs, wire.value_info(name, last, is_integer and wire.INT64 or wire.FLOAT))
  end, shapes)
  if next(graph.too_large) then
    error("cannot convert indices above 2^24, unless they are an input that has no other use", 0)
  end
  return inputs
end

---@param model table any module or container; it is not changed
---@param shapes table the input's sizes, or nested tables of those. A string names a free size, and
---`{shape, "lengths"}` is a padded batch.
---@param path string
---@param given? onnx.ExportOptions
return function(model, shapes, path, given)
  if not torch.isTypeOf(model, "nn.Module") then
    error("expected a module, got " .. torch.type(model), 0)
  end
  local settings = options.read("onnx.export", given, OPTIONS)
  local is_cloned, copy = pcall(model.clone, model) -- It may hold a method that cannot be copied.
  if not is_cloned then error(convert.unsupported(model) or copy, 0) end
  copy:float():evaluate()
  copy:forget()

  local all = probes.make(copy, shapes)
  for _, probe in ipairs(all) do
    tree.map_with_path(function(place, value)
      probe.names[value] = name_of("input", place)
    end, probe.pass.graph.calls[1].input)
  end
  convert.nodes(all)
  probes.check_smallest(copy, shapes, all[1])
  local graph, outputs = all[1].graph, declare_outputs(all)
  local inputs = declare_inputs(graph, shapes, settings.floatIndices)
  wire.save(path, wire.model(graph, inputs, outputs), settings.externalAbove)
end
