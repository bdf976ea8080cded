---Layers that combine a list of tensors into one. The elementwise ones broadcast smaller tensors to
---the size of the largest.
local Graph = require("nn.lowering.Graph")
local check = require("nn.check")
local define = require("nn.define")
local formula = require("nn.formula")
local nn = require("nn.package")
local stored = require("nn.stored")
local torch = require("torch")
local tree = require("torch.support.tree")
local values = require("nn.values")

---@param self nn.Module
local function initialize(self)
  nn.Module.__init(self)
  self.gradInput = {}
end

---@param op string the ONNX operator that combines two tensors
---@return onnx.Converter
local function export_with(op)
  return function(_, call)
    local result
    for i, x in ipairs(call.x) do
      local input = call.input[i]
      local regrouped = input:nElement() == call.output:nElement()
        and not input:isSameSizeAs(call.output)
      local term = regrouped and call.reshape(x) or x
      result = result and call.graph:add(op, { result, term }) or term
    end
    return result
  end
end

---@param name string
---@param op? string its ONNX operator
---@return any class
local function define_over_list(name, op)
  local class = define("nn." .. name, "nn.Module", name)
  class.__init, class.__onnx = initialize, op and export_with(op)
  return class
end

---The elementwise sum of a list of tensors.
---Shapes: `{*, *, ...}` -> that of the largest
---@class nn.CAddTable: nn.Module
local CAddTable = define_over_list("CAddTable", "Add")
CAddTable.__is_linear = true

---@param inplace? boolean whether the sum may overwrite the first
function CAddTable:__init(inplace)
  initialize(self)
  self.inplace = inplace
end

---Whether the input is a list of several tensors of one type, whose sizes differ only along `dim`.
---@param F autograd.Functional
---@param input any
---@param dim? integer
---@return boolean
local function are_alike(F, input, dim)
  local first = type(input) == "table" and #input > 1 and F.plain(input[1])
  if not (torch.isTensor(first) and first:dim() > 0) then return false end
  for i = 2, #input do
    local other = F.plain(input[i])
    if getmetatable(other) ~= getmetatable(first) or other:dim() ~= first:dim() then
      return false
    end
    for d = 1, first:dim() do
      if d ~= dim and other:size(d) ~= first:size(d) then return false end
    end
  end
  return true
end

---The common case, which is several times faster this way than through the layer's own passes.
---@type autograd.LayerRule
function CAddTable.__functional(_, F, input)
  local sum = are_alike(F, input) and input[1] or nil
  for i = 2, sum and #input or 0 do
    sum = F.add(sum, input[i])
  end
  return sum
end

---The first of two tensors less the second.
---Shapes: `{*, *}` -> that of the larger
---@class nn.CSubTable: nn.Module
local CSubTable = define_over_list("CSubTable", "Sub")
CSubTable.__is_linear = true

---The elementwise product of a list of tensors.
---Shapes: `{*, *, ...}` -> that of the largest
---@class nn.CMulTable: nn.Module
local CMulTable = define_over_list("CMulTable", "Mul")

---@type autograd.LayerRule
function CMulTable.__functional(_, F, input)
  local product = tree.is_branch(input) and input[1] or nil
  for i = 2, product and #input or 0 do
    product = F.ops.cmul(product, input[i])
  end
  return product
end

---The first of two tensors divided by the second, element by element.
---Shapes: `{*, *}` -> that of the larger
---@class nn.CDivTable: nn.Module
define_over_list("CDivTable", "Div")

---The elementwise maximum of a list of tensors. The first of equals takes the gradient.
---Shapes: `{*, *, ...}` -> that of the largest
---@class nn.CMaxTable: nn.Module
local CMaxTable = define_over_list("CMaxTable", "Max")
CMaxTable.__torch7_fields =
  { mask = stored.empty, maxIdx = stored.empty, maxVals = stored.empty, gradMaxVals = stored.empty }

---The elementwise minimum of a list of tensors. The first of equals takes the gradient.
---Shapes: `{*, *, ...}` -> that of the largest
---@class nn.CMinTable: nn.Module
local CMinTable = define_over_list("CMinTable", "Min")
CMinTable.__torch7_fields =
  { mask = stored.empty, minIdx = stored.empty, minVals = stored.empty, gradMaxVals = stored.empty }

---Joins a list of tensors along a dimension.
---Shapes: `{*, *, ...}` -> the same, summed along `dimension`
---@class nn.JoinTable: nn.Module
local JoinTable = define_over_list("JoinTable")
JoinTable.__is_linear = true
JoinTable._getPositiveDimension = check.own_dimension
JoinTable.__torch7_fields = { size = stored.sizes() }

---@param dimension integer negative to count from the end
---@param nInputDims? integer the dimensions of one sample, within which `dimension` then counts
function JoinTable:__init(dimension, nInputDims)
  initialize(self)
  self.dimension, self.nInputDims = dimension, nInputDims
end

---An input may differ from the first in trailing dimensions of size 1.
---@type onnx.Converter
function JoinTable:__onnx(call)
  local parts, dims = { axis = check.own_dimension(self, call.input) - 1 }, call.output:dim()
  for i, input in ipairs(call.input) do
    parts[i] = call.x[i]
    for _ = 1, math.abs(input:dim() - dims) do
      parts[i] =
        call.graph:add(input:dim() > dims and "Squeeze" or "Unsqueeze", { parts[i], { -1 } })
    end
  end
  return call.graph:add("Concat", parts)
end

Graph.layer_members("JoinTable").__onnx = JoinTable.__onnx

---The common case, as for nn.CAddTable.
---@type autograd.LayerRule
function JoinTable:__functional(F, input)
  local dim = not self.nInputDims and self.dimension
  if not (dim and dim > 0 and are_alike(F, input, dim)) then return nil end
  return dim <= F.plain(input[1]):dim() and F.join(input, dim) or nil
end

Graph.layer_members("JoinTable").__functional = JoinTable.__functional

---From `{x, {a, b, ...}}` makes `{x + a, x + b, ...}`.
---Shapes: `{*, {*, *, ...}}` -> `{*, *, ...}`
---@class nn.CAddTensorTable: nn.Module
local CAddTensorTable = define("nn.CAddTensorTable", "nn.Module")

CAddTensorTable.__init = initialize

---@param input table
---@return torch.Tensor[]
function CAddTensorTable:updateOutput(input)
  local common = check.tensor(self, check.list(self, input, nil, 2)[1], "input 1")
  self.output = values.copy(self.output, check.list(self, input[2], "input 2"))
  for _, sum in ipairs(self.output) do
    local fits = check.tensor(self, sum, "each item of input 2"):nElement() == common:nElement()
    check.that(self, fits, "items with as many elements as input 1", sum)
    sum:add(common)
  end
  return self.output
end

---@param input table
---@param gradOutput torch.Tensor[]
---@return table
function CAddTensorTable:updateGradInput(input, gradOutput)
  local gradients = values.zeros(self.gradInput, input)
  gradients[2] = values.copy(gradients[2], check.list(self, gradOutput, "gradOutput", #input[2]))
  for _, gradient in ipairs(gradOutput) do
    gradients[1]:add(gradient)
  end
  self.gradInput = gradients
  return gradients
end

---@type onnx.Converter
function CAddTensorTable.__onnx(_, call)
  local graph, sums = call.graph, {}
  for i, x in ipairs(call.x[2]) do
    local is_alike = call.input[1]:isSameSizeAs(call.input[2][i])
    sums[i] = graph:add(
      "Add",
      { x, is_alike and call.x[1] or graph:reshape(call.x[1], graph:sizes(x, 0, -1)) }
    )
  end
  return sums
end

---A mixture of experts: takes `{gater, experts}` and sums the experts, each weighted by its entry
---in the gater. The experts are a table of tensors, or the slices of one.
---Shapes: `{[N x] K, K tensors of [N x] *}` -> `[N x] *`
---@class nn.MixtureTable: nn.Module
local MixtureTable, Module = define("nn.MixtureTable", "nn.Module")
MixtureTable.__torch7_fields = { size = stored.sizes(), size2 = stored.sizes() }

---@param dim? integer along which a tensor of experts is sliced; by default the gater's last
function MixtureTable:__init(dim)
  Module.__init(self)
  self.dim, self.gradInput = dim, {}
end

---Checks an input, or its gradient, and takes it apart.
---@param self nn.MixtureTable
---@param input any
---@return torch.Tensor gates samples x experts
---@return torch.Tensor[] experts
---@return integer[] sizes of the output
local function parts(self, input)
  local gater, experts = formula.pair(self, input)
  local gates, sizes = formula.rows(self, gater, nil, "the gater"), nil
  if torch.isTensor(experts) then
    local dim = check.dimension(self, experts, self.dim or gater:dim())
    sizes, experts = experts:size():totable(), experts:split(1, dim)
    if #sizes > 1 then
      table.remove(sizes, dim)
    else
      sizes[1] = 1
    end
  end
  if #check.list(self, experts, "the experts") ~= gates:size(2) then
    check.fail(self, "the gater weighs %d experts, but there are %d", gates:size(2), #experts)
  end
  for _, expert in ipairs(experts) do
    formula.tensor(self, expert, 1, formula.MOST_DIMS, "an expert")
    check.that(self, expert:isSameSizeAs(experts[1]), "experts of one size", expert)
  end
  sizes = sizes or experts[1]:size():totable()
  if gater:dim() == 2 and sizes[1] ~= gates:size(1) then
    check.fail(self, "the gater has %d samples, but the experts have %d", gates:size(1), sizes[1])
  end
  return gates, experts, sizes
end

---@param tensor torch.Tensor
---@param gates torch.Tensor
---@return torch.Tensor matrix with a row for each sample
local function by_sample(tensor, gates)
  return tensor:contiguous():view(gates:size(1), -1)
end

---@param input table
---@return torch.Tensor
function MixtureTable:updateOutput(input)
  local gates, experts, sizes = parts(self, input)
  self.output = values.apart(self.output, input)
  local sum = by_sample(self.output:resize(unpack(sizes)):zero(), gates)
  for i, expert in ipairs(experts) do
    sum:addcmul(by_sample(expert, gates), gates:narrow(2, i, 1):expandAs(sum))
  end
  return self.output
end

---@param input table
---@param gradOutput torch.Tensor
---@return table?
function MixtureTable:updateGradInput(input, gradOutput)
  if not self.gradInput then return end
  local gates, experts, sizes = parts(self, input)
  local grad = by_sample(formula.gradient(self, gradOutput, sizes), gates)
  self.gradInput = values.zeros(values.apart(self.gradInput, grad), input)
  local grad_gates, grad_experts = parts(self, self.gradInput)
  local scratch = grad.new()
  for i, expert in ipairs(experts) do
    grad_gates:select(2, i):copy(scratch:cmul(grad, by_sample(expert, gates)):sum(2))
    grad_experts[i]:copy(scratch:cmul(grad, gates:narrow(2, i, 1):expandAs(grad)))
  end
  return self.gradInput
end

---@type onnx.Converter
function MixtureTable:__onnx(call)
  local graph, gater, experts = call.graph, call.input[1], call.input[2]
  local last, dims, sum = gater:dim() - 1, call.output:dim(), nil
  for i = 1, gater:size(last + 1) do
    local dim = torch.isTensor(experts) and check.dimension(self, experts, self.dim or last + 1)
    local expert = dim and graph:select(call.x[2], experts:dim(), dim - 1, i) or call.x[2][i]
    local gate = graph:unsqueeze(graph:select(call.x[1], last + 1, last, i), 1, dims - 1)
    local term = graph:add("Mul", { expert, gate })
    sum = sum and graph:add("Add", { sum, term }) or term
  end
  return sum
end
