---Converters of layers that regroup, cut, join and reduce.
local check = require("nn.check")

---@type table<string, onnx.Converter> by the names of classes
local convert = {}

---The axis, from 0, that a module's `dimension` names.
---@param module table
---@param input torch.Tensor
---@return integer
local function axis_of(module, input)
  return check.dimension(module, input, module.dimension, module.nInputDims) - 1
end

---@param graph onnx.Graph
---@param x string
---@param input torch.Tensor
---@param axis integer
---@param position integer
---@return string
local function select_slice(graph, x, input, axis, position)
  local slice = graph:slice(x, axis, position, position)
  return input:dim() == 1 and slice or graph:add("Squeeze", { slice, { axis } })
end

convert["View Reshape Collapse Squeeze Unsqueeze ReshapeDimension"] = function(call)
  return call.reshape(call.x)
end

function convert.Permute(call)
  local order = {}
  for i, dim in ipairs(call.module.order) do
    order[i] = check.dimension(call.module, call.input, dim) - 1
  end
  return call.graph:add("Transpose", { call.x, perm = order })
end

function convert.Transpose(call)
  local order, module = {}, call.module
  for d = 1, call.input:dim() do
    order[d] = d - 1
  end
  local leading = math.max(#order - (module.numInputDims or #order), 0)
  local function resolve(dim)
    return check.dimension(module, call.input, dim > 0 and dim + leading or dim)
  end
  for _, pair in ipairs(module.permutations) do
    local a, b = resolve(pair[1]), resolve(pair[2])
    order[a], order[b] = order[b], order[a]
  end
  return call.graph:add("Transpose", { call.x, perm = order })
end

---A negative offset with a positive length drops slices from the end.
function convert.Narrow(call)
  local first, length = call.module.index, call.module.length or 1
  local last = length < 0 and length or first + length - 1
  if first < 0 and length > 0 then
    first, last = 1, -1 - length
  end
  return call.graph:slice(call.x, axis_of(call.module, call.input), first, last)
end

function convert.Select(call)
  local axis = axis_of(call.module, call.input)
  return select_slice(call.graph, call.x, call.input, axis, call.module.index)
end

function convert.SplitTable(call)
  local axis, slices = axis_of(call.module, call.input), {}
  for i = 1, #call.output do
    slices[i] = select_slice(call.graph, call.x, call.input, axis, i)
  end
  return slices
end

---An input may differ from the first in trailing dimensions of size 1.
function convert.JoinTable(call)
  local parts, dims = { axis = axis_of(call.module, call.input[1]) }, call.output:dim()
  for i, input in ipairs(call.input) do
    parts[i] = call.x[i]
    for _ = 1, math.abs(input:dim() - dims) do
      parts[i] =
        call.graph:add(input:dim() > dims and "Squeeze" or "Unsqueeze", { parts[i], { -1 } })
    end
  end
  return call.graph:add("Concat", parts)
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

function convert.Sum(call)
  local op = call.module.sizeAverage and "ReduceMean" or "ReduceSum"
  return reduce(call, op, { axis_of(call.module, call.input) })
end

for class, op in pairs({ Max = "ReduceMax", Min = "ReduceMin" }) do
  convert[class] = function(call)
    return reduce(call, op, { axis_of(call.module, call.input) })
  end
end

local REDUCTIONS = { sum = "ReduceSum", mean = "ReduceMean", max = "ReduceMax", min = "ReduceMin" }

function convert.Reduce(call)
  local axes, operation = {}, call.module.operation
  for i, dim in ipairs(call.module.dims) do
    axes[i] = check.dimension(call.module, call.input, dim) - 1
  end
  return reduce(call, REDUCTIONS[operation] or error("it takes the " .. operation, 0), axes)
end

return convert
