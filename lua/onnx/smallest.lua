---Checks that a file agrees with its model for the smallest value N that a free size can take.
---
---A dimension that depends on N may then have size 1, and some layers drop it: nn.Squeeze, or
---nn.View for a batch of one. An ONNX value has a fixed rank, so the file keeps that dimension.
---This is harmless if the later layers treat a sample like a batch of one, and wrong if one of them
---counts dimensions from the front. To find out, we run the model both ways on one input.
local Graph = require("nn.lowering.Graph")
local overrides = require("nn.overrides")
local torch = require("torch")
local tree = require("torch.support.tree")
local values = require("nn.values")

---For rounding, relative to the largest element: a sample and a batch may use different kernels.
local TOLERANCE = 1e-3

---@param value nn.Value
---@return string
local function ranks_of(value)
  local ranks = {}
  for i, tensor in ipairs(tree.leaves(value)) do
    ranks[i] = torch.isTensor(tensor) and tensor:dim() or 0
  end
  return table.concat(ranks, " ")
end

---The first node whose output has another rank in the second pass.
---@param usual nn.Graph
---@param small nn.Graph
---@return nn.lowering.Call?
local function first_change_of_rank(usual, small)
  for i, call in ipairs(usual.calls) do
    local other = small.calls[i]
    local ranks = call.is_node and ranks_of(usual:data(call.output))
    if ranks and not (other and ranks == ranks_of(small:data(other.output))) then return call end
  end
end

---Runs a model as its file does: each node that became a Reshape gives the shape in the file.
---@param model table
---@param usual nn.Graph
---@param input nn.Value
---@return nn.Value
local function run_like_file(model, usual, input)
  local graph ---@type nn.Graph
  local outer, data = {}, {}
  for _, call in ipairs(usual.calls) do
    if not call.is_inner then table.insert(outer, call) end
  end
  local function note(value, tensor)
    data[value] = tensor
  end
  local function evaluate(node, x)
    local output = values.copy(nil, node.module:updateOutput(values.copy(nil, x)))
    local call = outer[#graph.calls]
    if call.onnx_shape and torch.isTensor(output) then
      local sizes = torch.LongStorage(#call.onnx_shape)
      for d, size in ipairs(call.onnx_shape) do
        sizes[d] = type(size) == "table" and data[size.value]:size(size.dim) or size
      end
      output = output:view(sizes)
    end
    tree.map(note, call.output, output)
    return output
  end
  tree.map(note, outer[1].input, input)
  local function lowering(call)
    return Graph.lowering_of(call.module, overrides.FORWARD)
  end
  graph = Graph.new({ is_static = true, lowering = lowering, evaluate = evaluate })
  return graph:data(graph:run(model, graph:bind(graph:add_value({}), input)))
end

---@param tensor torch.Tensor
---@return string sizes without those of 1
local function squeezed_sizes(tensor)
  return (table.concat(tensor:size():totable(), "x"):gsub("%f[%d]1%f[%D]x?", ""):gsub("x$", ""))
end

---@param a torch.Tensor
---@param b torch.Tensor
---@return boolean
local function agree(a, b)
  if not torch.isTensor(a) then return a == b end
  if squeezed_sizes(a) ~= squeezed_sizes(b) then return false end
  return not (a - b):abs():gt(TOLERANCE * torch.abs(a):max()):any()
end

---@param model table in float and in evaluation; it is run
---@param usual nn.Graph its graph for a large N, once that has been converted
---@param small nn.Graph for the smallest N
---@param runnable fun(): nn.ShapePass? for that N, with the other free sizes small too
---@return nn.lowering.Call? node the one that drops a dimension, if that changes the results
return function(model, usual, small, runnable)
  local node = first_change_of_rank(usual, small)
  local pass = node and not node.is_inner and runnable()
  if not pass then return node end
  local generator = torch.Generator()
  torch.manualSeed(generator, 1)
  -- These numbers are positive, and valid as indices.
  local input = values.map_tensors(pass.input, function(tensor)
    return torch.FloatTensor(tensor:size()):uniform(generator, 1, 2)
  end)
  local ran, agrees = pcall(function()
    local from_file = run_like_file(model, usual, input)
    return tree.alike(agree, model:forward(input), from_file)
  end)
  return not (ran and agrees) and node or nil
end
