---Layers that apply one function to each element.
local check = require("nn.check")
local compiled = require("nn.compile.layers")
local define = require("nn.define")
local nn = require("nn.package")
local stored = require("nn.stored")
local torch = require("torch")
local values = require("nn.values")

local Module = nn.Module

---The absolute value of each element.
---@class nn.Abs: nn.Module
define("nn.Abs", "nn.Module", "Abs")

---The exponential of each element.
---@class nn.Exp: nn.Module
define("nn.Exp", "nn.Module", "Exp")

---The natural logarithm of each element.
---@class nn.Log: nn.Module
define("nn.Log", "nn.Module", "Log")

---The square of each element.
---@class nn.Square: nn.Module
define("nn.Square", "nn.Module", "Square")

---The hyperbolic tangent of each element.
---@class nn.Tanh: nn.Module
define("nn.Tanh", "nn.Module", "Tanh")

---`1 / (1 + exp(-x))`
---@class nn.Sigmoid: nn.Module
define("nn.Sigmoid", "nn.Module", "Sigmoid")

---`log(1 / (1 + exp(-x)))`
---@class nn.LogSigmoid: nn.Module
define("nn.LogSigmoid", "nn.Module", "LogSigmoid")

---`x / (1 + |x|)`
---@class nn.SoftSign: nn.Module
define("nn.SoftSign", "nn.Module", "SoftSign")

---`x - tanh(x)`
---@class nn.TanhShrink: nn.Module
local TanhShrink = define("nn.TanhShrink", "nn.Module", "TanhShrink")
TanhShrink.__torch7_fields = {
  tanh = function(self)
    return nn.Tanh():type(torch.type(stored.empty(self)))
  end,
}

---`sqrt(x + b)`, with a gradient of 0 where that is 0.
---@class nn.Sqrt: nn.Module
local Sqrt = define("nn.Sqrt", "nn.Module", "Sqrt")
Sqrt.__arguments = { takes_hints = true }

---@param b? number 0 by default
function Sqrt:__init(b)
  Module.__init(self)
  self.eps = b or 0
end

---`x ^ p`
---@class nn.Power: nn.Module
local Power = define("nn.Power", "nn.Module", "Power")
Power.__arguments = { takes_hints = true }

---@param p number
function Power:__init(p)
  Module.__init(self)
  self.pow = check.number(self, "the power", p)
end

---`x` where `|x| > lambda`, and 0 elsewhere.
---@class nn.HardShrink: nn.Module
local HardShrink = define("nn.HardShrink", "nn.Module", "HardShrink")
HardShrink.__arguments = { takes_hints = true }

---@param lambda? number 0.5 by default
function HardShrink:__init(lambda)
  Module.__init(self)
  self.lambda = check.number(self, "lambda", lambda or 0.5)
  check.that(self, self.lambda >= 0, "a lambda of at least 0", lambda)
end

---Moves `x` toward 0 by `lambda`, stopping there.
---@class nn.SoftShrink: nn.Module
local SoftShrink = define("nn.SoftShrink", "nn.Module", "SoftShrink")
SoftShrink.__arguments = { takes_hints = true }

SoftShrink.__init = HardShrink.__init

---`log(1 + exp(beta * x)) / beta`, a smooth rectifier.
---@class nn.SoftPlus: nn.Module
local SoftPlus = define("nn.SoftPlus", "nn.Module", "SoftPlus")
SoftPlus.__arguments = { takes_hints = true }

---@param beta? number 1 by default
function SoftPlus:__init(beta)
  Module.__init(self)
  self.beta = beta or 1
  self.threshold = 20
end

---Multiplies by a constant. In place, backward restores the input.
---Shapes: `*` -> the same
---@class nn.MulConstant: nn.Module
local MulConstant = define("nn.MulConstant", "nn.Module", "MulConstant")
MulConstant.__is_linear = true

---@param constant number
---@param inplace? boolean
function MulConstant:__init(constant, inplace)
  Module.__init(self)
  self.constant_scalar = check.number(self, "the constant", constant)
  self.inplace = check.flag(self, "inplace", inplace)
end

---@type onnx.Converter
function MulConstant:__onnx(call)
  return call.graph:add("Mul", { call.x, self.constant_scalar })
end

---Adds a constant: a number, or a tensor the size of one sample. In place, backward restores the
---input.
---Shapes: `*` -> the same
---@class nn.AddConstant: nn.Module
local AddConstant = define("nn.AddConstant", "nn.Module", "AddConstant")

---@param constant number|torch.Tensor
---@param inplace? boolean
function AddConstant:__init(constant, inplace)
  Module.__init(self)
  self.constant_scalar = torch.isTensor(constant) and constant
    or check.number(self, "the constant", constant)
  self.inplace = check.flag(self, "inplace", inplace)
end

local add_number, pass_gradient = AddConstant.updateOutput, AddConstant.updateGradInput

---@param input torch.Tensor
---@return torch.Tensor
function AddConstant:updateOutput(input)
  local constant = self.constant_scalar
  if not torch.isTensor(constant) then return add_number(self, input) end
  self.output = values.copy(self.output, check.tensor(self, input))
  if input:nElement() % constant:nElement() ~= 0 then
    check.that(self, false, ("samples of %d elements"):format(constant:nElement()), input)
  end
  self.output:view(-1, constant:nElement()):add(constant:contiguous():view(1, -1))
  return self.output
end

---@param input torch.Tensor
---@param gradOutput torch.Tensor
---@return torch.Tensor
function AddConstant:updateGradInput(input, gradOutput)
  if not torch.isTensor(self.constant_scalar) then return pass_gradient(self, input, gradOutput) end
  self.gradInput = values.copy(self.gradInput, check.tensor(self, gradOutput, "gradOutput"))
  return self.gradInput
end

---@type nn.compile.Rule
function AddConstant:__compile(to, input)
  local is_number = type(to.guards:read(self, "constant_scalar")) == "number"
  return is_number and compiled.emit(self, to, input)
end

---@type autograd.LayerRule
function AddConstant:__functional(F, x)
  return F.add(x, self:updateOutput(F.like(F.plain(x)):zero()):clone())
end

---@type onnx.Converter
function AddConstant:__onnx(call)
  return call.graph:add("Add", { call.x, self.constant_scalar })
end
