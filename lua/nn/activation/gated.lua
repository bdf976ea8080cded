---Activations that multiply their input by a smooth gate.
local check = require("nn.check")
local define = require("nn.define")

---`x * P(X <= x)` for a standard normal `X`.
---@class nn.GELU: nn.Module
local GELU, Module = define("nn.GELU", "nn.Module", "GELU")
GELU.__arguments = { takes_hints = true }

---@param approximate? "tanh"|"none" "tanh" gives the form that GPT-2 uses
function GELU:__init(approximate)
  Module.__init(self)
  local known = approximate == nil or approximate == "tanh" or approximate == "none"
  self.approximate = check.that(self, known, '"tanh" or "none" as the form', approximate) == "tanh"
end

---`x * sigmoid(x)`
---@class nn.SiLU: nn.Module
define("nn.SiLU", "nn.Module", "SiLU")

---`x * tanh(log(1 + exp(x)))`
---@class nn.Mish: nn.Module
define("nn.Mish", "nn.Module", "Mish")

---`x * ReLU6(x + 3) / 6`, a piecewise form of SiLU.
---@class nn.HardSwish: nn.Module
define("nn.HardSwish", "nn.Module", "HardSwish")

---The first half of a dimension, times the sigmoid of the second half.
---Shapes: `*` -> the same, with `dim` halved
---@class nn.GatedLinearUnit: nn.Module
local GatedLinearUnit = define("nn.GatedLinearUnit", "nn.Module", "GatedLinearUnit")

---@param dim? integer the last by default
function GatedLinearUnit:__init(dim)
  Module.__init(self)
  self.dim = dim
end

---@type autograd.LayerRule
function GatedLinearUnit:__functional(F, x)
  local dim = self.dim or F.plain(x):dim()
  if dim < 1 or F.plain(x):size(dim) % 2 ~= 0 then return nil end
  local halves = x:chunk(2, dim)
  return F.ops.cmul(halves[1], F.ops.sigmoid(halves[2]))
end

---@type onnx.Converter
function GatedLinearUnit:__onnx(call)
  local graph, axis = call.graph, (self.dim or call.input:dim()) - 1
  local half = call.output:size(axis + 1)
  local gate = graph:add("Sigmoid", { graph:slice(call.x, axis, half + 1, -1) })
  return graph:add("Mul", { graph:slice(call.x, axis, 1, half), gate })
end
