local check = require("nn.check")
local formula = require("nn.formula")
local torch = require("torch")

local per_row = formula.per_row

---@param self nn.Normalize
---@return number power that of the norm to which `eps` is added
local function eps_power(self)
  return self.p == math.huge and 1 or self.p
end

---@param self nn.Normalize
---@param rows torch.Tensor
---@return torch.Tensor column the guarded norm of each row
local function row_norms(self, rows)
  local norms = rows:norm(self.p, 2)
  if self.epsOnlyAtZero then
    local smallest_float = 2 ^ -126 -- a high root of `eps` is below it
    local guard = math.max(self.eps ^ (1 / eps_power(self)), smallest_float)
    return norms:maskedFill(norms:eq(0), guard)
  end
  return norms:pow(eps_power(self)):add(self.eps):pow(1 / eps_power(self))
end

---Writes the derivative of each row's norm to `result`.
---@param self nn.Normalize
---@param result torch.Tensor
---@param rows torch.Tensor
---@param norms torch.Tensor repeated along the rows
---@return torch.Tensor result
local function norm_derivatives(self, result, rows, norms)
  if self.p == 2 then return result:cdiv(rows, norms) end
  if self.p == math.huge then
    local _, largest = result:abs(rows):max(2)
    result:zero():scatter(2, largest, 1)
  else
    result:abs(rows):cdiv(norms):maskedFill(rows:eq(0), 1):pow(self.p - 2)
  end
  return result:cmul(rows):cdiv(norms)
end

---Scales a vector, or each row of a matrix, to a p-norm of 1.
---Shapes: `[N x] D` -> the same
---@class nn.Normalize: nn.Module
local Normalize, Module = formula.define("nn.Normalize", {
  operands = function(self, input)
    local rows = formula.rows(self, input)
    return input:size():totable(), rows
  end,
  forward = function(self, output, rows)
    output:viewAs(rows):cdiv(rows, per_row(row_norms(self, rows), rows))
  end,
  backward = function(self, grad, grad_rows, rows)
    local column = row_norms(self, rows)
    local norms = per_row(column, rows)
    grad = grad:viewAs(rows)
    local along = formula.row_dots(grad, rows):cdiv(column):mul(-1)
    norm_derivatives(self, grad_rows, rows, norms):cmul(per_row(along, rows)):add(grad):cdiv(norms)
  end,
})

---@param p number above 0; `math.huge` for the largest magnitude
---@param eps? number added to the sum of powers; by default 1e-10, and only where that is 0
function Normalize:__init(p, eps)
  Module.__init(self)
  self.p = check.that(self, type(p) == "number" and p > 0, "a number above 0 as p", p)
  self.eps, self.epsOnlyAtZero = eps or 1e-10, not eps
end

---@return string
function Normalize:__tostring__()
  return (self.p % 1 == 0 and "%s(%d)" or "%s(%f)"):format(torch.type(self), self.p)
end

---@type onnx.Converter
function Normalize:__onnx(call)
  local graph, p, eps = call.graph, self.p, self.eps
  local norm = graph:add("Abs", { call.x })
  if p == math.huge then
    norm = graph:add("ReduceMax", { norm, axes = { -1 } })
  else
    norm = graph:add("ReduceSum", { graph:add("Pow", { norm, p }), { -1 } })
  end
  if self.epsOnlyAtZero then
    norm = graph:add("Where", { graph:add("Equal", { norm, 0 }), eps, norm })
  else
    norm = graph:add("Add", { norm, eps })
  end
  if p ~= math.huge then norm = graph:add("Pow", { norm, 1 / p }) end
  return graph:add("Div", { call.x, norm })
end
