---Products of two inputs.
local check = require("nn.check")
local describe = require("nn.describe")
local draw = require("nn.draw")
local formula = require("nn.formula")
local parameters = require("nn.parameters")
local torch = require("torch")

local per_row = formula.per_row

---The dot product of two vectors, or of each pair of rows of two matrices.
---Shapes: `{N x D, N x D}` -> `N`, or `{D, D}` -> `1`
---@class nn.DotProduct: nn.Module
local DotProduct = formula.define("nn.DotProduct", {
  operands = formula.paired_rows,
  forward = function(_, output, a, b)
    output:copy(formula.row_dots(a, b))
  end,
  backward = function(_, grad, grad_a, a, grad_b, b)
    grad_a:cmul(b, per_row(grad, b))
    grad_b:cmul(a, per_row(grad, a))
  end,
})

DotProduct.__init = formula.init_pair

DotProduct.__onnx = formula.export_paired(function(_, graph, a, b)
  return graph:reduce("ReduceSum", graph:add("Mul", { a, b }), { 1 })
end)

---@param matrices torch.Tensor one matrix or a batch
---@param transposed? boolean
---@return torch.Tensor
local function flip(matrices, transposed)
  return transposed and matrices:transpose(matrices:dim() - 1, matrices:dim()) or matrices
end

---@param result torch.Tensor
---@param a torch.Tensor
---@param b torch.Tensor
local function multiply(result, a, b)
  result[a:dim() == 2 and "mm" or "bmm"](result, a, b)
end

---The sizes of the product of `a` and `b`, if they have one.
---@param module nn.Module
---@param a torch.Tensor
---@param b torch.Tensor
---@return integer[]
local function product_sizes(module, a, b)
  local sizes, last = a:size():totable(), a:dim()
  local fits = sizes[last] == b:size(last - 1)
  for dim = 1, last - 2 do
    fits = fits and sizes[dim] == b:size(dim)
  end
  if not fits then
    local other = describe.value(b)
    check.fail(module, "cannot multiply %s by %s", table.concat(sizes, "x"), other)
  end
  sizes[last] = b:size(last)
  return sizes
end

---The gradients of a product whose factors may each be transposed first.
---@param trans_a? boolean
---@param trans_b? boolean
---@param grad torch.Tensor
---@param grad_a torch.Tensor
---@param a torch.Tensor
---@param grad_b torch.Tensor
---@param b torch.Tensor
local function product_gradients(trans_a, trans_b, grad, grad_a, a, grad_b, b)
  multiply(flip(grad_a, trans_a), grad, flip(b, not trans_b))
  multiply(flip(grad_b, trans_b), flip(a, not trans_a), grad)
end

---@param matrices torch.Tensor
---@return torch.Tensor batch with one leading dimension at most
local function one_batch(matrices)
  local last = matrices:dim()
  if last <= 3 then return matrices end
  return matrices:contiguous():view(-1, matrices:size(last - 1), matrices:size(last))
end

---The product of two matrices, or of each pair from two batches of them.
---Shapes: `{* x A x B, * x B x C}` -> `* x A x C`
---@class nn.MM: nn.Module
local MM = formula.define("nn.MM", {
  operands = function(self, input)
    local a, b = formula.pair(self, input)
    local dims = formula.tensor(self, a, 2, formula.MOST_DIMS, "the first input"):dim()
    formula.tensor(self, b, dims, dims, "the second input")
    return product_sizes(self, flip(a, self.transA), flip(b, self.transB)),
      one_batch(a),
      one_batch(b)
  end,
  forward = function(self, output, a, b)
    multiply(one_batch(output), flip(a, self.transA), flip(b, self.transB))
  end,
  backward = function(self, grad, ...)
    product_gradients(self.transA, self.transB, one_batch(grad), ...)
  end,
})

---@param transA? boolean whether to transpose the first matrix
---@param transB? boolean whether to transpose the second
function MM:__init(transA, transB)
  formula.init_pair(self)
  self.transA, self.transB = transA or false, transB or false
end

---@type onnx.Converter
function MM:__onnx(call)
  local factors, order, last = {}, {}, call.output:dim()
  for dim = 1, last do
    order[dim] = dim - 1
  end
  order[last - 1], order[last] = order[last], order[last - 1]
  for i, flag in ipairs({ "transA", "transB" }) do
    local x = call.x[i]
    factors[i] = self[flag] and call.graph:add("Transpose", { x, perm = order }) or x
  end
  return call.graph:add("MatMul", factors)
end

---@param vectors torch.Tensor one vector or a batch
---@return torch.Tensor matrices of one column
local function as_columns(vectors)
  return vectors:unfold(vectors:dim(), 1, 1)
end

---The product of a matrix and a vector, or of each pair from two batches.
---Shapes: `{[N x] A x B, [N x] B}` -> `[N x] A`
---@class nn.MV: nn.Module
local MV = formula.define("nn.MV", {
  operands = function(self, input)
    local matrix, vector = formula.pair(self, input)
    local dims = formula.tensor(self, matrix, 2, 3, "the matrix"):dim()
    local column = as_columns(formula.tensor(self, vector, dims - 1, dims - 1, "the vector"))
    local sizes = product_sizes(self, flip(matrix, self.trans), column)
    sizes[dims] = nil
    return sizes, matrix, column
  end,
  forward = function(self, output, matrix, column)
    multiply(as_columns(output), flip(matrix, self.trans), column)
  end,
  backward = function(self, grad, ...)
    product_gradients(self.trans, false, as_columns(grad), ...)
  end,
})

---@param trans? boolean whether to transpose the matrix
function MV:__init(trans)
  formula.init_pair(self)
  self.trans = check.flag(self, "trans", trans)
end

---@type onnx.Converter
function MV:__onnx(call)
  local graph, matrix = call.graph, call.x[1]
  local vector = graph:unsqueeze(call.x[2], self.trans and -2 or -1)
  local product = graph:add("MatMul", self.trans and { vector, matrix } or { matrix, vector })
  return graph:add("Squeeze", { product, { self.trans and -2 or -1 } })
end

---Calls `visit` with each output's index, and the rows of `a` scaled by that output's gradient.
---@param grad torch.Tensor
---@param a torch.Tensor
---@param visit fun(k: integer, scaled: torch.Tensor)
local function each_output(grad, a, visit)
  local scaled = a.new()
  for k = 1, grad:size(2) do
    visit(k, scaled:cmul(a, grad:narrow(2, k, 1):expandAs(a)))
  end
end

---`a * weight[k] * b + bias[k]` for each output k, over two batches of vectors.
---Shapes: `{N x inputSize1, N x inputSize2}` -> `N x outputSize`
---@class nn.Bilinear: nn.Module
local Bilinear, Module = formula.define("nn.Bilinear", {
  operands = function(self, input)
    local a, b = formula.pair(self, input)
    for i, name in ipairs({ "the first input", "the second input" }) do
      formula.rows(self, formula.tensor(self, input[i], 2, 2, name), self.weight:size(i + 1), name)
    end
    check.that(self, a:size(1) == b:size(1), "as many samples in each input", b)
    return { a:size(1), self.weight:size(1) }, a, b
  end,
  forward = function(self, output, a, b)
    local terms = b.new():resizeAs(b)
    for k = 1, output:size(2) do
      output:select(2, k):copy(terms:mm(a, self.weight[k]):cmul(b):sum(2))
    end
    if self.bias then output:add(self.bias:view(1, -1):expandAs(output)) end
  end,
  backward = function(self, grad, grad_a, a, grad_b, b)
    grad_a:zero()
    each_output(grad, b, function(k, scaled)
      grad_a:addmm(scaled, self.weight[k]:t())
    end)
    grad_b:zero()
    each_output(grad, a, function(k, scaled)
      grad_b:addmm(scaled, self.weight[k])
    end)
  end,
  accumulate = function(self, grad, scale, a, b)
    each_output(grad, a, function(k, scaled)
      self.gradWeight[k]:addmm(scale, scaled:t(), b)
    end)
    if self.bias then self.gradBias:add(scale, grad:sum(1)[1]) end
  end,
})

---@param inputSize1 integer
---@param inputSize2 integer
---@param outputSize integer
---@param bias? boolean true by default
function Bilinear:__init(inputSize1, inputSize2, outputSize, bias)
  formula.init_pair(self)
  self.weight, self.gradWeight = parameters.new(self, outputSize, inputSize1, inputSize2)
  if bias ~= false then
    self.bias, self.gradBias = parameters.new(self, outputSize)
  end
  self:reset()
end

---@param stdv? number
---@return nn.Bilinear self
function Bilinear:reset(stdv)
  draw(self.weight, stdv, self.weight:size(2))
  if self.bias then draw(self.bias, stdv, self.weight:size(2)) end
  return self
end

---@type onnx.Converter
function Bilinear:__onnx(call)
  local graph = call.graph
  local terms = graph:add("Mul", { graph:add("MatMul", { call.x[1], self.weight }), call.x[2] })
  return graph:affine(
    graph:permute(graph:reduce("ReduceSum", terms, { 2 }), { 2, 1 }),
    nil,
    self.bias
  )
end

Bilinear.sharedAccUpdateGradParameters = Module.defaultAccUpdateGradParameters

---@return string
function Bilinear:__tostring__()
  local outputs, first, second = unpack(self.weight:size():totable())
  local note = self.bias and "" or " without bias"
  return ("%s(%dx%d -> %d) %s"):format(torch.type(self), first, second, outputs, note)
end
