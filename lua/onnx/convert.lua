---Converts the nodes of a model's graph, as the shape pass evaluates it.
local Graph = require("nn.lowering.Graph")
local elementwise = require("onnx.elementwise")
local overrides = require("nn.overrides")
local torch = require("torch")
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
---@field is_fixed fun(dim: integer): boolean whether that size of the input depends on no free one
---@field inner fun(x: any, sized?: table): any, any converts the module that this one ran, for an
---input of these names; it gives the names of that module's output, and its meta tensors
---@field sized table<string, any> the settings that an nn.SizedBy computes, as items or lists for
---`graph:vector`. A rule that ignores them holds only for fixed sizes.

---@alias onnx.Converter fun(module: any, call: onnx.Call): any

---A number, -1 for what the others leave, or a size of a value of the lowered graph.
---@alias onnx.OutputSize integer|{ value: integer, dim: integer }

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

---The sizes that lists have in common. `free` gives what stands for each of the others. It can ask
---whether a function gives that size in every list.
---@param lists integer[][] one for each probe
---@param free fun(d: integer, is_size: fun(size_in: fun(i: integer): integer?): boolean): any
---@return any[]
function convert.common_sizes(lists, free)
  local sizes = {}
  for d, size in ipairs(lists[1]) do
    local function is_size(size_in)
      for i, list in ipairs(lists) do
        if #list ~= #lists[1] then error("its number of dimensions depends on a free size", 0) end
        if list[d] ~= size_in(i) then return false end
      end
      return true
    end
    local is_fixed = is_size(function()
      return size
    end)
    sizes[d] = is_fixed and size or free(d, is_size)
  end
  return sizes
end

---The sizes of the first tensor in a value.
---@param probe onnx.Probe
---@param value nn.GraphValue
---@return integer[]
local function sizes_of(probe, value)
  local data = probe.pass.graph:data(tree.leaves(value)[1])
  return torch.isTensor(data) and data:size():totable() or {}
end

---@param all onnx.Probe[]
---@param index integer of a node among the graph's calls
---@param side "input"|"output"
---@return integer[][] lists one for each probe
local function sizes_at(all, index, side)
  local lists = {}
  for i, probe in ipairs(all) do
    lists[i] = sizes_of(probe, probe.pass.graph.calls[index][side])
  end
  return lists
end

---The shape for a Reshape to a node's output. One free size may be left to infer, as -1. Any other
---must be a size of the node's input, or of the input of a container around it.
---@param all onnx.Probe[]
---@param index integer
---@return onnx.OutputSize[]
local function shape_of_output(all, index)
  local unknown = 0
  local shape = convert.common_sizes(sizes_at(all, index, "output"), function(_, is_size)
    local call = all[1].pass.graph.calls[index]
    while call do
      for _, value in ipairs(tree.leaves(call.input)) do
        for dim = 1, #sizes_of(all[1], value) do
          local matches = is_size(function(i)
            return sizes_of(all[i], value)[dim]
          end)
          if matches then return { value = value, dim = dim } end
        end
      end
      call = call.parent
    end
    unknown = unknown + 1
    return -1
  end)
  if unknown > 1 then error("several sizes of its output are free, and none is its input's", 0) end
  for d = #shape, 1, -1 do
    if unknown == 0 and type(shape[d]) == "table" and shape[d].dim ~= d then
      shape[d], unknown = -1, 1
    end
  end
  return shape
end

---@param probe onnx.Probe
---@param x string
---@param shape onnx.OutputSize[]
---@return string
local function reshape(probe, x, shape)
  local graph, items = probe.graph, {}
  for d, size in ipairs(shape) do
    local source = type(size) == "table" and probe.names[size.value]
    -- ONNX copies a size that is given as 0.
    items[d] = source and (source == x and size.dim == d and 0 or graph:sizes(source, size.dim - 1))
      or size
  end
  return graph:reshape(x, graph:vector(items))
end

---@param probe onnx.Probe
---@param values nn.GraphValue
---@param names any nested like them
local function bind(probe, values, names)
  tree.map(function(value, name)
    probe.names[value] = name
  end, values, names)
end

---@param probe onnx.Probe
---@param values nn.GraphValue
---@return any names
local function names_of(probe, values)
  return tree.map(function(value)
    return probe.names[value]
  end, values)
end

---Adds a call to the ONNX graph of one probe: a node, or all those within a container.
---@param all onnx.Probe[]
---@param probe onnx.Probe
---@param node nn.lowering.Call
---@param sized? table
local function convert_call(all, probe, node, sized)
  local graph, lowered = probe.graph, probe.pass.graph
  if not node.is_node then
    for _, inner in ipairs(node.calls) do
      convert_call(all, probe, inner)
    end
    return
  end
  local call = { graph = graph, x = names_of(probe, node.input), sized = sized or {} }
  call.input, call.output = lowered:data(node.input), lowered:data(node.output)
  function call.reshape(x)
    node.onnx_shape = shape_of_output(all, node.onnx_index)
    return reshape(probe, x, node.onnx_shape)
  end
  function call.reduce(op, axes)
    local keeps = call.output:dim() == call.input:dim()
    local reduced = graph:reduce(op, call.x, axes, keeps)
    return not keeps and #axes == call.input:dim() and call.reshape(reduced) or reduced
  end
  function call.is_fixed(dim)
    return convert.common_sizes(sizes_at(all, node.onnx_index, "input"), function() end)[dim] ~= nil
  end
  function call.inner(x, settings)
    local inner = node.calls[1]
    bind(probe, inner.input, x)
    convert_call(all, probe, inner, settings)
    return names_of(probe, inner.output), lowered:data(inner.output)
  end
  local converter = node.layer and (node.original.__onnx or DERIVED.__only_reshapes)
    or assert(converter_of(node.original))
  bind(probe, node.output, converter(node.original, call))
end

---@param all onnx.Probe[]
---@param index integer of a node among the graph's calls
local function convert_in_each(all, index)
  local first
  for _, probe in ipairs(all) do
    local mark = probe.graph:mark()
    convert_call(all, probe, probe.pass.graph.calls[index])
    first = first or probe.graph:since(mark)
    if probe.graph:since(mark) ~= first then error("it does not hold for every size", 0) end
  end
end

---Adds each node to the ONNX graph of each probe.
---@param all onnx.Probe[]
function convert.nodes(all)
  local calls = all[1].pass.graph.calls
  for index, call in ipairs(calls) do
    for _, probe in ipairs(all) do
      local other = probe.pass.graph.calls[index]
      if #other.calls ~= #call.calls then
        convert.refuse(call, "the number of its steps depends on a free size")
      end
      other.onnx_index = index
    end
  end
  for index, call in ipairs(calls) do
    call.is_inner = call.parent and (call.parent.is_node or call.parent.is_inner) -- see call.inner
    if call.is_node and not call.is_inner then
      local ok, reason = pcall(convert_in_each, all, index)
      if not ok then convert.refuse(call, tostring(reason)) end
    end
  end
end

return convert
