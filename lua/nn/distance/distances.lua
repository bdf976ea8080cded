---Distances and similarities: between two inputs, or from an input to learned centres.
local check = require("nn.check")
local draw = require("nn.draw")
local formula = require("nn.formula")
local nn = require("nn.package")
local parameters = require("nn.parameters")
local substitute = require("nn.substitute")
local torch = require("torch")

local Module = nn.Module
local per_row, row_dots = formula.per_row, formula.row_dots
local polar, through_polar = formula.polar, formula.through_polar

---What Torch7 adds to each kind of distance before it divides by it.
local EUCLIDEAN_GUARD, PAIRWISE_GUARD = 1e-7, 1e-6

---Adds `guard` to the lengths, in place, except to short ones that it would distort.
---@param lengths torch.Tensor
---@param guard number
---@return torch.Tensor lengths
local function guarded(lengths, guard)
  return lengths:add(guard, lengths:gt(1e4 * guard):add(lengths:eq(0)):typeAs(lengths))
end

---The p-norm of the difference of two vectors, or of each pair of rows of two matrices.
---Shapes: `{N x D, N x D}` -> `N`, or `{D, D}` -> `1`
---@class nn.PairwiseDistance: nn.Module
local PairwiseDistance = formula.define("nn.PairwiseDistance", {
  operands = formula.paired_rows,
  forward = function(self, output, a, b)
    output:copy((a - b):norm(self.norm, 2))
  end,
  backward = function(self, grad, grad_a, a, grad_b, b)
    local p, gaps = self.norm, a - b
    grad_a:sign(gaps):cmul(per_row(grad, a))
    if p ~= 1 then
      local lengths = gaps:norm(p, 2)
      if p == math.huge then
        grad_a:cmul(gaps:abs():ge(per_row(lengths, a)):typeAs(a))
      else
        grad_a:cmul(gaps:abs():cdiv(per_row(guarded(lengths, PAIRWISE_GUARD), a)):pow(p - 1))
      end
    end
    grad_b:mul(grad_a, -1)
  end,
})

---@param p? number 2 by default
function PairwiseDistance:__init(p)
  formula.init_pair(self)
  self.norm = check.that(self, check.number(self, "p", p or 2) > 0, "a number above 0 as p", p or 2)
end

PairwiseDistance.__onnx = formula.export_paired(function(self, graph, a, b)
  local p, gaps = self.norm, graph:add("Abs", { graph:add("Sub", { a, b }) })
  if p == math.huge then return graph:reduce("ReduceMax", gaps, { 1 }) end
  return graph:add(
    "Pow",
    { graph:reduce("ReduceSum", graph:add("Pow", { gaps, p }), { 1 }), 1 / p }
  )
end)

---The directions that `polar` gives, in ONNX.
---@param graph onnx.Graph
---@param rows string
---@return string
local function export_directions(graph, rows)
  local lengths = graph:reduce("ReduceL2", rows, { -1 }, true)
  return graph:add(
    "Div",
    { rows, graph:add("Where", { graph:add("Equal", { lengths, 0 }), 1, lengths }) }
  )
end

---The cosine of the angle between two vectors, or between each pair of rows of two matrices.
---Shapes: `{N x D, N x D}` -> `N`, or `{D, D}` -> `1`
---@class nn.CosineDistance: nn.Module
local CosineDistance = formula.define("nn.CosineDistance", {
  operands = formula.paired_rows,
  forward = function(_, output, a, b)
    output:copy(row_dots(polar(a), (polar(b))))
  end,
  backward = function(_, grad, grad_a, a, grad_b, b)
    local unit_a, length_a = polar(a)
    local unit_b, length_b = polar(b)
    through_polar(grad_a:cmul(unit_b, per_row(grad, a)), unit_a, length_a)
    through_polar(grad_b:cmul(unit_a, per_row(grad, a)), unit_b, length_b)
  end,
})

CosineDistance.__init = formula.init_pair

CosineDistance.__onnx = formula.export_paired(function(_, graph, a, b)
  local terms = graph:add("Mul", { export_directions(graph, a), export_directions(graph, b) })
  return graph:reduce("ReduceSum", terms, { 1 })
end)

---The cosine of the angle between the input and each row of the weight.
---Shapes: `[N x] inputSize` -> `[N x] outputSize`
---@class nn.Cosine: nn.Module
local Cosine = formula.define("nn.Cosine", {
  operands = function(self, input)
    local rows = formula.rows(self, input, self.weight:size(2))
    return formula.like_batch(input, self.weight:size(1)), rows
  end,
  forward = function(self, output, rows)
    output:view(rows:size(1), -1):mm(polar(rows), polar(self.weight):t())
  end,
  backward = function(self, grad, grad_rows, rows)
    through_polar(grad_rows:mm(grad:view(rows:size(1), -1), (polar(self.weight))), polar(rows))
  end,
  accumulate = function(self, grad, scale, rows)
    local grad_directions = grad:view(rows:size(1), -1):t() * polar(rows)
    self.gradWeight:add(scale, through_polar(grad_directions, polar(self.weight)))
  end,
})

---@param self nn.Module
---@param stdv? number
local function draw_weight(self, stdv)
  draw(self.weight, stdv, self.weight:size(1))
end

---@param inputSize integer
---@param outputSize integer
function Cosine:__init(inputSize, outputSize)
  Module.__init(self)
  self.weight, self.gradWeight = parameters.new(self, outputSize, inputSize)
  self:reset()
end

Cosine.reset = draw_weight

---@type onnx.Converter
function Cosine:__onnx(call)
  return call.graph:linear(export_directions(call.graph, call.x), (polar(self.weight)))
end

---@param matrix torch.Tensor features x centres
---@param count integer
---@return torch.Tensor repeated samples x features x centres
local function per_sample(matrix, count)
  local features, centres = matrix:size(1), matrix:size(2)
  return matrix:contiguous():view(1, features, centres):expand(count, features, centres)
end

---From each centre to each sample, as samples x features x centres.
---@param self nn.Module
---@param rows torch.Tensor
---@return torch.Tensor offsets
---@return torch.Tensor stretched the same times `diagCov`, if the module has that
local function offsets(self, rows)
  local centres = per_sample(self.weight, rows:size(1))
  local plain = rows:unfold(2, 1, 1):expandAs(centres) - centres
  return plain, self.diagCov and torch.cmul(plain, per_sample(self.diagCov, rows:size(1))) or plain
end

---@param self nn.Module
---@param grad torch.Tensor
---@param rows torch.Tensor
---@return torch.Tensor of_offsets the gradient of the offsets
---@return torch.Tensor? of_stretch that of `diagCov`, for each sample
local function offset_gradients(self, grad, rows)
  local plain, stretched = offsets(self, rows)
  local lengths = guarded(stretched:norm(2, 2), EUCLIDEAN_GUARD)
  stretched:cmul(torch.cdiv(grad:viewAs(lengths), lengths):expandAs(stretched))
  if not self.diagCov then return stretched end
  plain:cmul(stretched)
  return stretched:cmul(per_sample(self.diagCov, rows:size(1))), plain
end

---@type nn.Formula
local to_centres = {
  operands = function(self, input)
    local rows = formula.rows(self, input, self.weight:size(1))
    return formula.like_batch(input, self.weight:size(2)), rows
  end,
  forward = function(self, output, rows)
    output:copy(select(2, offsets(self, rows)):norm(2, 2))
  end,
  backward = function(self, grad, grad_rows, rows)
    grad_rows:copy(offset_gradients(self, grad, rows):sum(3))
  end,
  accumulate = function(self, grad, scale, rows)
    local of_offsets, of_stretch = offset_gradients(self, grad, rows)
    self.gradWeight:add(-scale, of_offsets:sum(1)[1])
    if of_stretch then self.gradDiagCov:add(scale, of_stretch:sum(1)[1]) end
  end,
}

---The distance from the input to each column of the weight.
---Shapes: `[N x] inputSize` -> `[N x] outputSize`
---@class nn.Euclidean: nn.Module
local Euclidean = formula.define("nn.Euclidean", to_centres)

---@param inputSize integer
---@param outputSize integer
function Euclidean:__init(inputSize, outputSize)
  Module.__init(self)
  self.weight, self.gradWeight = parameters.new(self, inputSize, outputSize)
  self.gradInput:resize(inputSize):zero()
  self.output:resize(outputSize):zero()
  self.fastBackward = true
  self:reset()
end

Euclidean.reset = draw_weight

---@type onnx.Converter
function Euclidean:__onnx(call)
  local graph = call.graph
  local gaps = graph:add("Sub", { graph:unsqueeze(call.x, -1), self.weight })
  return graph:reduce("ReduceL2", graph:affine(gaps, self.diagCov), { call.input:dim() - 1 })
end

---The distance from the input to each column of the weight, with the axes of each column
---stretched by the learned `diagCov`.
---Shapes: `[N x] inputSize` -> `[N x] outputSize`
---@class nn.WeightedEuclidean: nn.Module
local WeightedEuclidean = formula.define("nn.WeightedEuclidean", to_centres)
WeightedEuclidean.__onnx = Euclidean.__onnx

---@param inputSize integer
---@param outputSize integer
function WeightedEuclidean:__init(inputSize, outputSize)
  Module.__init(self)
  self.weight, self.gradWeight = parameters.new(self, inputSize, outputSize)
  self.diagCov, self.gradDiagCov = parameters.new(self, inputSize, outputSize)
  self:reset()
end

---@param stdv? number
function WeightedEuclidean:reset(stdv)
  draw_weight(self, stdv)
  self.diagCov:fill(1)
end

---@return torch.Tensor[] weights
---@return torch.Tensor[] gradients
function WeightedEuclidean:parameters()
  return { self.weight, self.diagCov }, { self.gradWeight, self.gradDiagCov }
end

---@param ... any the input, gradOutput and the learning rate
function WeightedEuclidean:defaultAccUpdateGradParameters(...)
  substitute(self, { gradDiagCov = self.diagCov }, Module.defaultAccUpdateGradParameters, ...)
end
