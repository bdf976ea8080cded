---Elementwise activations, and the softmax family. With `inplace` a layer overwrites its input and
---gradOutput, unless another layer still needs them.
local check = require("nn.check")
local define = require("nn.define")
local nn = require("nn.package")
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
define("nn.TanhShrink", "nn.Module", "TanhShrink")

---`nn.SoftMax([dim])` is `exp(x) / sum(exp(x))` along `dim`, which counts from the end if negative.
---By default that is the first dimension of a 1D or 3D input, and the second of a 2D or 4D one.
---@class nn.SoftMax: nn.Module
define("nn.SoftMax", "nn.Module", "SoftMax")

---`nn.LogSoftMax([dim])` is the logarithm of SoftMax, computed without overflow.
---@class nn.LogSoftMax: nn.Module
define("nn.LogSoftMax", "nn.Module", "LogSoftMax")

---`nn.SoftMin([dim])` is SoftMax of `-x`.
---@class nn.SoftMin: nn.Module
define("nn.SoftMin", "nn.Module", "SoftMin")

---SoftMax over the channels at each pixel.
---@class nn.SpatialSoftMax: nn.Module
define("nn.SpatialSoftMax", "nn.Module", "SoftMax")

---LogSoftMax over the channels at each pixel.
---@class nn.SpatialLogSoftMax: nn.Module
define("nn.SpatialLogSoftMax", "nn.Module", "LogSoftMax")

---`sqrt(x + b)`, with a gradient of 0 where that is 0.
---@class nn.Sqrt: nn.Module
local Sqrt = define("nn.Sqrt", "nn.Module", "Sqrt")

---@param b? number 0 by default
function Sqrt:__init(b)
  Module.__init(self)
  self.eps = b or 0
end

---`x ^ p`
---@class nn.Power: nn.Module
local Power = define("nn.Power", "nn.Module", "Power")

---@param p number
function Power:__init(p)
  Module.__init(self)
  self.pow = check.number(self, "the power", p)
end

---`x` where `|x| > lambda`, and 0 elsewhere.
---@class nn.HardShrink: nn.Module
local HardShrink = define("nn.HardShrink", "nn.Module", "HardShrink")

---@param lambda? number 0.5 by default
function HardShrink:__init(lambda)
  Module.__init(self)
  self.lambda = check.number(self, "lambda", lambda or 0.5)
  check.that(self, self.lambda >= 0, "a lambda of at least 0", lambda)
end

---Moves `x` toward 0 by `lambda` (0.5 by default), stopping there.
---@class nn.SoftShrink: nn.Module
local SoftShrink = define("nn.SoftShrink", "nn.Module", "SoftShrink")

SoftShrink.__init = HardShrink.__init

---`log(1 + exp(beta * x)) / beta`, a smooth rectifier.
---@class nn.SoftPlus: nn.Module
local SoftPlus = define("nn.SoftPlus", "nn.Module", "SoftPlus")

---@param beta? number 1 by default
function SoftPlus:__init(beta)
  Module.__init(self)
  self.beta = beta or 1
  self.threshold = 20
end

---`x` where it exceeds a threshold, and a constant elsewhere.
---@class nn.Threshold: nn.Module
local Threshold = define("nn.Threshold", "nn.Module", "Threshold")

---@param threshold? number 1e-6 by default
---@param value? number 0 by default
---@param inplace? boolean
function Threshold:__init(threshold, value, inplace)
  Module.__init(self)
  self.threshold = check.number(self, "the threshold", threshold or 1e-6)
  self.val = check.number(self, "the value", value or 0)
  self.inplace = check.flag(self, "inplace", inplace or nil)
end

---`max(x, 0)`. NaN stays NaN.
---@class nn.ReLU: nn.Threshold
local ReLU = define("nn.ReLU", "nn.Threshold")

---@param inplace? boolean
function ReLU:__init(inplace)
  Threshold.__init(self, 0, 0, inplace)
end

---Clips `x` to [0, 6].
---@class nn.ReLU6: nn.Module
local ReLU6 = define("nn.ReLU6", "nn.Module", "ReLU6")

---@param inplace? boolean
function ReLU6:__init(inplace)
  Module.__init(self)
  self.inplace = check.flag(self, "inplace", inplace)
end

---Clips `x` to an interval.
---@class nn.HardTanh: nn.Module
local HardTanh = define("nn.HardTanh", "nn.Module", "HardTanh")

---@param min_value? number -1 by default
---@param max_value? number 1 by default
---@param inplace? boolean
function HardTanh:__init(min_value, max_value, inplace)
  Module.__init(self)
  self.min_val = check.number(self, "min_value", min_value or -1)
  self.max_val = check.number(self, "max_value", max_value or 1)
  self.inplace = check.flag(self, "inplace", inplace)
  check.that(self, self.max_val > self.min_val, "a max_value above " .. self.min_val, self.max_val)
end

---HardTanh under another name: `nn.Clamp(min_value, max_value)`.
---@class nn.Clamp: nn.HardTanh
define("nn.Clamp", "nn.HardTanh")

---`x` where it is positive, and `negval * x` elsewhere.
---@class nn.LeakyReLU: nn.Module
local LeakyReLU = define("nn.LeakyReLU", "nn.Module", "LeakyReLU")

---@param negval? number|boolean 0.01 by default; it may be left out before `inplace`
---@param inplace? boolean
function LeakyReLU:__init(negval, inplace)
  Module.__init(self)
  if type(negval) == "boolean" then
    negval, inplace = nil, negval
  end
  self.negval = check.number(self, "negval", negval or 0.01)
  self.inplace = inplace and true or false
end

---@return string
function LeakyReLU:__tostring__()
  return ("%s(%g)"):format(torch.type(self), self.negval)
end

---`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere.
---@class nn.ELU: nn.Module
local ELU = define("nn.ELU", "nn.Module", "ELU")

---@param alpha? number 1 by default
---@param inplace? boolean
function ELU:__init(alpha, inplace)
  Module.__init(self)
  self.alpha = check.number(self, "alpha", alpha or 1)
  -- Backward tells the two sides of 0 apart by the sign of the output.
  check.that(self, self.alpha >= 0, "an alpha of at least 0", alpha)
  self.inplace = check.flag(self, "inplace", inplace)
end

---@return string
function ELU:__tostring__()
  return ("%s (alpha:%f)"):format(torch.type(self), self.alpha)
end

---LeakyReLU with a slope drawn for each element in training, and the mean slope in evaluation.
---@class nn.RReLU: nn.Module
local RReLU = define("nn.RReLU", "nn.Module", "RReLU")

---@param lower? number 1/8 by default
---@param upper? number 1/3 by default
---@param inplace? boolean
function RReLU:__init(lower, upper, inplace)
  Module.__init(self)
  self.lower = check.number(self, "lower", lower or (1 / 8))
  self.upper = check.number(self, "upper", upper or (1 / 3))
  local ordered = self.lower >= 0 and self.lower <= self.upper
  check.that(self, ordered, "a lower bound from 0 to the upper", lower)
  self.noise = torch.Tensor()
  self.train = true
  self.inplace = inplace and true or false
end

---@return boolean
function RReLU:_isRepeatable()
  return self.train == false
end

---@return string
function RReLU:__tostring__()
  return ("%s (l:%f, u:%f)"):format(torch.type(self), self.lower, self.upper)
end

---LeakyReLU with a learned slope, which starts at 0.25.
---@class nn.PReLU: nn.Module
local PReLU = define("nn.PReLU", "nn.Module", "PReLU")

---@param nOutputPlane? integer channels that each have a slope; by default all share one
function PReLU:__init(nOutputPlane)
  Module.__init(self)
  self.nOutputPlane = check.number(self, "nOutputPlane", nOutputPlane or 0)
  self.weight = torch.Tensor(math.max(self.nOutputPlane, 1)):fill(0.25)
  self.gradWeight = self.weight:clone():zero()
end

---The first half of a dimension, times the sigmoid of the second half.
---@class nn.GatedLinearUnit: nn.Module
local GatedLinearUnit = define("nn.GatedLinearUnit", "nn.Module", "GatedLinearUnit")

---@param dim? integer the last by default
function GatedLinearUnit:__init(dim)
  Module.__init(self)
  self.dim = dim
end

---Joins `ReLU(x)` and `ReLU(-x)` along the channels, which doubles them.
---@class nn.CReLU: nn.Sequential
local CReLU, Sequential = define("nn.CReLU", "nn.Sequential")

---@param nInputDims integer the dimensions of one sample
---@param inplace? boolean
function CReLU:__init(nInputDims, inplace)
  Sequential.__init(self)
  self.nInputDims = check.number(self, "nInputDims", nInputDims)
  self.inplace = check.flag(self, "inplace", inplace)
  self:add(nn.ConcatTable():add(nn.Identity()):add(nn.MulConstant(-1)))
  self:add(nn.JoinTable(1, nInputDims))
  self:add(nn.ReLU(self.inplace))
end

---Torch7's files hold a join that only suits batches.
---@param file any
function CReLU:read(file)
  Sequential.read(self, file)
  for _, join in ipairs((self:findModules("nn.JoinTable"))) do
    join.dimension, join.nInputDims = 1, self.nInputDims
  end
end

---@return string
function CReLU:__tostring__()
  return "CReLU()"
end

---Multiplies by a constant. In place, backward restores the input.
---@class nn.MulConstant: nn.Module
local MulConstant = define("nn.MulConstant", "nn.Module", "MulConstant")

---@param constant number
---@param inplace? boolean
function MulConstant:__init(constant, inplace)
  Module.__init(self)
  self.constant_scalar = check.number(self, "the constant", constant)
  self.inplace = check.flag(self, "inplace", inplace)
end

---Adds a constant: a number, or a tensor the size of one sample. In place, backward restores the
---input.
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
