---Layers written in Lua as tensor operations. They keep nothing between passes but their results.
local check = require("nn.check")
local define = require("nn.define")
local torch = require("torch")
local values = require("nn.values")

---`operands` checks the input, and returns the sizes of the output, `a` and, for a pair, `b`. The
---others write to results that already have their sizes.
---@class nn.Formula
---@field operands fun(self: any, input: any): integer[], any, any
---@field forward fun(self: any, output: any, a: any, b: any)
---@field backward fun(self: any, grad: any, grad_a: any, a: any, grad_b: any, b: any)
---@field accumulate? fun(self: any, grad: any, scale: number, a: any, b: any)

local formula = { MOST_DIMS = 16 }

---Fails unless `value` is a tensor of the module's type with `least` to `most` dimensions.
---@param module nn.Module
---@param value any
---@param least integer
---@param most integer
---@param name? string
---@return torch.Tensor value
function formula.tensor(module, value, least, most, name)
  local dims, wanted = check.tensor(module, value, name):dim(), torch.type(module.output)
  if dims >= least and dims <= most and torch.type(value) == wanted then return value end
  local range = least == most and least or least .. " to " .. most
  local expected = ("a %s of %s dimensions as %s"):format(wanted, range, name or "the input")
  return check.that(module, false, expected, value)
end

---A sample or a batch of them, as a matrix with a row for each.
---@param module nn.Module
---@param input any
---@param width? integer the length that samples must have
---@param name? string
---@return torch.Tensor
function formula.rows(module, input, width, name)
  local dims = formula.tensor(module, input, 1, 2, name):dim()
  if width and input:size(dims) ~= width then
    check.that(module, false, ("samples of %d as %s"):format(width, name or "the input"), input)
  end
  return dims == 1 and input:contiguous():view(1, -1) or input
end

---The sizes of an output with `width` numbers for each sample of `input`.
---@param input torch.Tensor
---@param width integer
---@return integer[]
function formula.like_batch(input, width)
  return input:dim() == 1 and { width } or { input:size(1), width }
end

---@param module nn.Module
---@param input any
---@return any, any
function formula.pair(module, input)
  check.that(module, type(input) == "table" and #input == 2, "a table of 2 as the input", input)
  return input[1], input[2]
end

---Fails unless `gradOutput` suits an output of these sizes.
---@param module nn.Module
---@param gradOutput any
---@param sizes integer[]
---@return torch.Tensor gradient contiguous, and of those sizes
function formula.gradient(module, gradOutput, sizes)
  formula.tensor(module, gradOutput, 1, formula.MOST_DIMS, "gradOutput")
  return check.gradient(module, gradOutput, sizes):contiguous()
end

---@param kept any
---@param model torch.Tensor
---@return torch.Tensor buffer of the model's type and shape: `kept`, if that will do
local function buffer(kept, model)
  return (torch.type(kept) == torch.type(model) and kept or model.new()):resizeAs(model)
end

---Declares a subclass of nn.Module whose passes follow `rules`.
---@param name string
---@param rules nn.Formula
---@return any class
---@return any parent
function formula.define(name, rules)
  local class, parent = define(name, "nn.Module")

  ---@param input nn.Value
  ---@return torch.Tensor
  function class:updateOutput(input)
    local sizes, a, b = rules.operands(self, input)
    self.output = values.apart(self.output, input)
    rules.forward(self, self.output:resize(unpack(sizes)), a, b)
    return self.output
  end

  ---@param input nn.Value
  ---@param gradOutput torch.Tensor
  ---@return nn.Value
  function class:updateGradInput(input, gradOutput)
    if not self.gradInput then return end
    local sizes, a, b = rules.operands(self, input)
    local grad = formula.gradient(self, gradOutput, sizes)
    self.gradInput = values.apart(self.gradInput, grad)
    if b and torch.isTensor(input) then
      self.gradInput = buffer(self.gradInput, input)
      rules.backward(self, grad, self.gradInput[1]:viewAs(a), a, self.gradInput[2]:viewAs(b), b)
    elseif b then
      local pair = type(self.gradInput) == "table" and self.gradInput or {}
      local grad_a, grad_b = buffer(pair[1], a), buffer(pair[2], b)
      rules.backward(self, grad, grad_a, a, grad_b, b)
      pair[1], pair[2] = grad_a:resizeAs(input[1]), grad_b:resizeAs(input[2])
      self.gradInput = pair
    else
      self.gradInput = buffer(self.gradInput, a)
      rules.backward(self, grad, self.gradInput, a)
      self.gradInput:resizeAs(input)
    end
    return self.gradInput
  end

  if not rules.accumulate then return class, parent end

  ---@param input nn.Value
  ---@param gradOutput torch.Tensor
  ---@param scale? number
  function class:accGradParameters(input, gradOutput, scale)
    local sizes, a, b = rules.operands(self, input)
    rules.accumulate(self, formula.gradient(self, gradOutput, sizes), scale or 1, a, b)
  end

  return class, parent
end

-- The constructor of a module that takes a pair.
---@param module nn.Module
function formula.init_pair(module)
  torch.getmetatable("nn.Module").__init(module)
  module.gradInput = { torch.Tensor(), torch.Tensor() }
end

---The operands of a module that gives one number for each pair of rows. A tensor of two
---slices serves as the pair.
---@param module nn.Module
---@param input any
---@return integer[], torch.Tensor, torch.Tensor
function formula.paired_rows(module, input)
  local stacked = torch.isTensor(input) and input:dim() > 1 and input:size(1) == 2
  local first, second = formula.pair(module, stacked and { input[1], input[2] } or input)
  local a = formula.rows(module, first, nil, "the first input")
  local b = formula.rows(module, second, a:size(2), "the second input")
  check.that(module, a:size(1) == b:size(1), "as many samples in each input", second)
  return { a:size(1) }, a, b
end

---The ONNX converter of such a module.
---@param by_rows fun(module: any, graph: onnx.Graph, a: string, b: string): string gives a vector
---@return onnx.Converter
function formula.export_paired(by_rows)
  return function(module, call)
    local graph, rows = call.graph, {}
    for i = 1, 2 do
      local x = torch.isTensor(call.input) and graph:select(call.x, 2, 0, i) or call.x[i]
      rows[i] = call.input[i]:dim() == 1 and graph:unsqueeze(x, 0) or x
    end
    return by_rows(module, graph, rows[1], rows[2])
  end
end

---Repeats one number for each row of `matrix` along that row, without copying.
---@param column torch.Tensor
---@param matrix torch.Tensor
---@return torch.Tensor
function formula.per_row(column, matrix)
  return column:contiguous():view(-1, 1):expandAs(matrix)
end

---The dot product of each pair of rows, as a column.
---@param a torch.Tensor
---@param b torch.Tensor
---@return torch.Tensor
function formula.row_dots(a, b)
  return torch.cmul(a, b):sum(2)
end

---The length that a row of zeros counts as having, which bounds its gradient.
local ZERO_LENGTH = 1e-6

---Splits each row into a direction and a length. A row of zeros has a direction of zeros.
---@param rows torch.Tensor
---@return torch.Tensor directions
---@return torch.Tensor lengths repeated along the rows
function formula.polar(rows)
  local column = rows:norm(2, 2)
  local lengths = formula.per_row(column:maskedFill(column:eq(0), ZERO_LENGTH), rows)
  return torch.cdiv(rows, lengths), lengths
end

---Turns the gradient of some rows' directions into that of the rows, in place.
---@param grad torch.Tensor
---@param directions torch.Tensor
---@param lengths torch.Tensor
---@return torch.Tensor grad
function formula.through_polar(grad, directions, lengths)
  local along = formula.per_row(formula.row_dots(grad, directions), grad)
  return grad:addcmul(-1, directions, along):cdiv(lengths)
end

return formula
