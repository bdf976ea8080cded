---ReLU and its relatives. With `inplace` a layer overwrites its input and gradOutput, unless
---another layer still needs them.
local check = require("nn.check")
local define = require("nn.define")
local nn = require("nn.package")
local torch = require("torch")

local Module = nn.Module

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

---For subclasses: fails if the module works in place, and backward could not tell from its output
---which elements were above the threshold.
function Threshold:validateParameters()
  local holds = not self.inplace or self.val <= self.threshold
  check.that(self, holds, "a value of at most the threshold, to work in place", self.val)
end

---`max(x, 0)`. NaN stays NaN.
---@class nn.ReLU: nn.Threshold
local ReLU = define("nn.ReLU", "nn.Threshold")

---@param inplace? boolean
function ReLU:__init(inplace)
  Threshold.__init(self, 0, 0, inplace)
end

function ReLU:__from_cudnn()
  self.threshold, self.val = self.threshold or 0, self.val or 0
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

---HardTanh under another name.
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
---Shapes: `*` -> the same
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

---@return string
function RReLU:__tostring__()
  return ("%s (l:%f, u:%f)"):format(torch.type(self), self.lower, self.upper)
end

---Training would read values.
---@param input torch.Tensor
---@param forward function
---@return torch.Tensor
function RReLU:__meta_forward(input, forward)
  self.train = false
  return forward(self, input)
end

---The gradient of ones is the factor that the forward pass drew for each element.
---@type autograd.LayerRule
function RReLU:__functional(F, x)
  local input = F.plain(x):clone()
  self:updateOutput(input)
  return F.ops.cmul(x, self:updateGradInput(input, F.like(input):fill(1)):clone())
end

---@type onnx.Converter
function RReLU:__onnx(call)
  local slope = (self.lower + self.upper) / 2
  return call.graph:add("LeakyRelu", { call.x, alpha = { real = slope } })
end

---LeakyReLU with a learned slope, which starts at 0.25.
---Shapes: `[N x] nOutputPlane x *` -> the same
---@class nn.PReLU: nn.Module
local PReLU = define("nn.PReLU", "nn.Module", "PReLU")
PReLU.__arguments = { takes_hints = true }

---@param nOutputPlane? integer channels that each have a slope; by default all share one
function PReLU:__init(nOutputPlane)
  Module.__init(self)
  self.nOutputPlane = check.number(self, "nOutputPlane", nOutputPlane or 0)
  self.weight = torch.Tensor(math.max(self.nOutputPlane, 1)):fill(0.25)
  self.gradWeight = self.weight:clone():zero()
end

---The sizes under which the weight broadcasts to an input; nil if it does not fit. Channels come
---second, unless only the first size fits an image.
---@param self nn.PReLU
---@param input torch.Tensor
---@return torch.Storage?
local function slope_sizes(self, input)
  local sizes, planes = input:size(), self.weight:nElement()
  local dim = (#sizes == 1 or #sizes == 3 and sizes[2] ~= planes) and 1 or 2
  if planes > 1 and sizes[dim] ~= planes then return nil end
  sizes:fill(1)[dim] = planes
  return sizes
end

---@type autograd.LayerRule
function PReLU:__functional(F, x, given)
  local sizes = slope_sizes(self, F.plain(x))
  return sizes and F.ops.prelu(x, F.reshape(given[self.weight], sizes))
end

---@type onnx.Converter
function PReLU:__onnx(call)
  return call.graph:add("PRelu", { call.x, self.weight:view(slope_sizes(self, call.input)) })
end

---Joins `ReLU(x)` and `ReLU(-x)` along the channels, which doubles them.
---Shapes: `[N x] C x *` -> `[N x] 2C x *`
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
