---Converts the nodes of a model's graph, as the shape pass evaluates it.
---
---A file must hold for any size in place of "N". So the model is lowered at several sizes, and each
---node must convert to the same operators at all of them.
local Graph = require("nn.lowering.Graph")
local elementwise = require("onnx.elementwise")
local overrides = require("nn.overrides")
local traits = require("nn.traits")
local tree = require("torch.support.tree")

local convert = {}

---What a converter is given. It returns the name of its result, or names nested like it. It raises
---a plain reason if it cannot convert these settings.
---@class onnx.Call
---@field graph onnx.Graph
---@field x any the names of the input, nested like it
---@field input any of meta tensors, as is the output
---@field output any
---@field reshape fun(x: string): string gives a value with as many elements the output's sizes
---@field reduce fun(op: string, axes: integer[]): string applies a reduction to the input

---@alias onnx.Converter fun(module: any, call: onnx.Call): any

---The model at one size.
---@class onnx.Probe
---@field pass nn.ShapePass
---@field graph onnx.Graph
---@field names table<integer, string> by value
---@field results torch.Tensor[] the outputs

---The converters that follow from other traits than `__onnx`.
---@type table<string, onnx.Converter>
local DERIVED = {
  __formula = function(module, call)
    return elementwise(call.graph, call.x, module:__formula())
  end,
  __only_reshapes = function(module, call)
    return call.reshape(module.__takes_list and call.x[1] or call.x)
  end,
  __passes_input = function(_, call)
    return call.x
  end,
}

---@param module table
---@return onnx.Converter?
local function converter_of(module)
  local converter = traits.find(module, "__onnx", overrides.FORWARD)
  for trait, derived in pairs(DERIVED) do
    converter = converter or traits.find(module, trait, overrides.FORWARD) and derived
  end
  return converter
end

---@param module table
---@param path string
---@param found string[]
---@return string[] found with each layer that cannot be converted, and its place
local function list_unsupported(module, path, found)
  if converter_of(module) then return found end
  if not Graph.lowering_of(module, overrides.FORWARD) then
    table.insert(found, ("%s (%s)"):format(module.__typename, path))
    return found
  end
  for i, inner in ipairs(module.modules or {}) do
    list_unsupported(inner, ("%s.modules[%d]"):format(path, i), found)
  end
  return found
end

---A message that lists the layers of a model which cannot be converted, if there are any.
---@param model table
---@return string?
function convert.unsupported(model)
  local found = list_unsupported(model, "model", {})
  return found[1] and "cannot convert " .. table.concat(found, ", ")
end

---Why a node of a model cannot be converted, if it cannot.
---@param model table
---@param module table
---@return string?
function convert.refusal(model, module)
  if converter_of(module) then return nil end
  return convert.unsupported(model) or ("cannot convert " .. module.__typename)
end

---@param node nn.lowering.Call
---@param reason string
function convert.refuse(node, reason)
  local path = Graph.path(node):gsub("%.?(%d+)", ".modules[%1]")
  error(("cannot convert %s (model%s): %s"):format(node.module.__typename, path, reason), 0)
end

---The sizes of a tensor, with `free` in place of each that differs between the probes.
---@param tensors torch.Tensor[] one for each probe
---@param free any
---@return any[]
function convert.sizes(tensors, free)
  local sizes = tensors[1]:size():totable()
  for _, tensor in ipairs(tensors) do
    if tensor:dim() ~= #sizes then error("its number of dimensions depends on N", 0) end
    for d = 1, #sizes do
      if sizes[d] ~= tensor:size(d) then sizes[d] = free end
    end
  end
  return sizes
end

---The shape for a Reshape. That infers one size, given -1, and copies others, given 0.
---@param calls onnx.Call[] one for each probe
---@return integer[]
local function shape_of_output(calls)
  local outputs, unknown = {}, 0
  for i, call in ipairs(calls) do
    outputs[i] = call.output
  end
  local sizes = convert.sizes(outputs, -1)
  for d, size in ipairs(sizes) do
    local is_copied = size == -1
    for _, call in ipairs(calls) do
      local input = call.input
      is_copied = is_copied and type(input) ~= "table" and d <= input:dim()
      is_copied = is_copied and input:size(d) == call.output:size(d)
    end
    sizes[d], unknown = is_copied and 0 or size, unknown + (size == -1 and not is_copied and 1 or 0)
  end
  if unknown > 1 then error("several sizes of its output depend on N", 0) end
  return sizes
end

---@param call onnx.Call
---@param op string
---@param axes integer[]
---@return string
local function reduce(call, op, axes)
  local keeps = call.output:dim() == call.input:dim()
  local arguments = { call.x, keepdims = keeps and 1 or 0 }
  arguments[op == "ReduceSum" and 2 or "axes"] = axes
  local reduced = call.graph:add(op, arguments)
  return not keeps and #axes == call.input:dim() and call.reshape(reduced) or reduced
end

---@param probes onnx.Probe[]
---@param index integer of the node among the graph's calls
local function convert_node(probes, index)
  local calls, first = {}, nil
  for i, probe in ipairs(probes) do
    local lowered = probe.pass.graph
    local node = lowered.calls[index]
    calls[i] = {
      graph = probe.graph,
      x = tree.map(function(value)
        return probe.names[value]
      end, node.input),
      input = lowered:data(node.input),
      output = lowered:data(node.output),
      reshape = function(x)
        node.onnx_shape = shape_of_output(calls)
        return probe.graph:add("Reshape", { x, node.onnx_shape })
      end,
      reduce = function(op, axes)
        return reduce(calls[i], op, axes)
      end,
    }
  end
  for i, probe in ipairs(probes) do
    local node, mark = probe.pass.graph.calls[index], probe.graph:mark()
    local converter = node.layer and (node.original.__onnx or DERIVED.__only_reshapes)
      or assert(converter_of(node.original))
    tree.map(function(value, name)
      probe.names[value] = name
    end, node.output, converter(node.original, calls[i]))
    first = first or probe.graph:since(mark)
    if probe.graph:since(mark) ~= first then error("it does not hold for every N", 0) end
  end
end

---Adds each node to the ONNX graph of each probe.
---@param probes onnx.Probe[]
function convert.nodes(probes)
  for index, call in ipairs(probes[1].pass.graph.calls) do
    for _, probe in ipairs(probes) do
      local other = probe.pass.graph.calls[index]
      if #other.calls ~= #call.calls then
        convert.refuse(call, "the number of its steps depends on N")
      end
    end
    if call.is_node then
      local ok, reason = pcall(convert_node, probes, index)
      if not ok then convert.refuse(call, tostring(reason)) end
    end
  end
end

return convert
