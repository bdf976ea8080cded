---onnx: writes a model, as it evaluates, in a format that other frameworks read.
require("nn")
local Graph = require("onnx.Graph")
local convert = require("onnx.convert")
local differs_when_smallest = require("onnx.smallest")
local shape_pass = require("nn.shapes.pass")
local torch = require("torch")
local tree = require("torch.support.tree")
local wire = require("onnx.wire")

local onnx = {}

---The limit of a protocol buffer, less some room for the graph.
local MOST_WEIGHTS = 500e6

---The sizes that stand for "N". Many numbers divide the first two, and the others leave remainders.
local FREE_SIZES = { 720, 1440, 1441, 1447 }

---Trees whose leaves are lists of sizes.
local shape_trees = tree.with({
  is_branch = function(value)
    if type(value) ~= "table" then error("expected a list of sizes, got " .. tostring(value), 0) end
    return type(value[1]) ~= "number" and type(value[1]) ~= "string"
  end,
})

---The name of an input or an output, such as "input_2".
---@param stem string
---@param path any[]
---@return string
local function name_of(stem, path)
  return table.concat({ stem, unpack(path) }, "_")
end

---@param shapes table
---@param free integer
---@return table sizes with `free` in place of "N"
---@return boolean is_free whether there is an "N"
local function sizes_for(shapes, free)
  local is_free = false
  local sizes = shape_trees.map(function(shape)
    local given = {}
    for d, size in ipairs(shape) do
      given[d], is_free = size == "N" and free or size, is_free or size == "N"
    end
    return given
  end, shapes)
  return sizes, is_free
end

---@param model table
---@param shapes table
---@param usual nn.Graph
local function check_smallest(model, shapes, usual)
  for free = 1, FREE_SIZES[1] do
    local ok, pass = pcall(shape_pass, "onnx.export", model, (sizes_for(shapes, free)))
    if ok then
      local node = differs_when_smallest(model, usual, pass)
      local reason = "for N = %d it drops a dimension, which changes the result; use a fixed size "
        .. "in place of N, or call setNumInputDims"
      return node and convert.refuse(node, reason:format(free))
    end
  end
end

---Lowers the model at each size that it takes in place of "N".
---@param model table
---@param shapes table
---@return onnx.Probe[]
local function probe(model, shapes)
  local probes, failure, refusal = {}, nil, nil
  local function accept(module)
    refusal = convert.refusal(model, module)
    if refusal then error(refusal, 0) end
  end
  for _, free in ipairs(FREE_SIZES) do
    local sizes, is_free = sizes_for(shapes, free)
    local caller = is_free and ("cannot convert the model for N = %d"):format(free) or "onnx.export"
    local ok, pass = pcall(shape_pass, caller, model, sizes, { accept = accept })
    if refusal or not (ok or probes[1]) then error(refusal or pass, 0) end
    failure = failure or not ok and pass
    probes[#probes + 1] = ok and { pass = pass, graph = Graph.new(), names = {} } or nil
    if not is_free then return probes end
  end
  return probes[2] and probes or error(failure, 0)
end

---@param model table
---@param shapes table
---@return table message
local function encode(model, shapes)
  local probes, inputs, outputs = probe(model, shapes), {}, {}
  for _, each in ipairs(probes) do
    each.results = tree.leaves(each.pass.output)
    tree.map_with_path(function(path, value)
      each.names[value] = name_of("input", path)
    end, each.pass.graph.calls[1].input)
  end
  convert.nodes(probes)
  if probes[2] then check_smallest(model, shapes, probes[1].pass.graph) end

  local graph = probes[1].graph
  tree.map_with_path(function(path, value)
    local name, results = name_of("output", path), {}
    for i, each in ipairs(probes) do
      results[i] = each.results[#outputs + 1]
    end
    local sizes = convert.sizes(results, false)
    for d, size in ipairs(sizes) do
      sizes[d] = size or ("%s_size%d"):format(name, d)
    end
    graph:add("Identity", { probes[1].names[value] }, name)
    table.insert(outputs, wire.value_info(name, sizes, wire.FLOAT))
  end, probes[1].pass.graph.calls[1].output)
  shape_trees.map_with_path(function(path, shape)
    local name = name_of("input", path)
    local indices = graph.indices[name]
    if indices and indices < graph.readers[name] then
      error(("cannot convert %s, which is read both as floats and as indices"):format(name), 0)
    end
    table.insert(inputs, wire.value_info(name, shape, indices and wire.INT64 or wire.FLOAT))
  end, shapes)
  return wire.model(graph, inputs, outputs)
end

---Writes `model` to an ONNX file, in floats.
---@param model table any module or container; it is not changed
---@param shapes table the input's sizes, or nested tables of those; "N" is a batch of any size
---@param path string
function onnx.export(model, shapes, path)
  if not torch.isTypeOf(model, "nn.Module") then
    error("expected a module, got " .. torch.type(model), 0)
  end
  local count = 0
  for _, weight in ipairs(model:parameters() or {}) do
    count = count + weight:nElement()
  end
  if count > MOST_WEIGHTS then
    error(("an ONNX file holds at most %d weights, not %d"):format(MOST_WEIGHTS, count), 0)
  end
  local is_cloned, copy = pcall(model.clone, model) -- It may hold a method that cannot be copied.
  if not is_cloned then error(convert.unsupported(model) or copy, 0) end
  copy:float():evaluate()
  wire.save(path, encode(copy, shapes))
end

return onnx
