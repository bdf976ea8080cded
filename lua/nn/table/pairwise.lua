---Comparisons, powers and remainders of two tensors of one size. nn.BroadcastTable gives tensors
---one size.
local check = require("nn.check")
local common = require("nn.reshaping.common")
local formula = require("nn.formula")
local torch = require("torch")

local Module = torch.getmetatable("nn.Module")

---@param self table
---@param input any
---@return integer[] sizes
---@return torch.Tensor a
---@return torch.Tensor b
local function operands(self, input)
  local a, b = formula.pair(self, input)
  formula.tensor(self, a, 1, formula.MOST_DIMS, "the first input")
  formula.tensor(self, b, 1, formula.MOST_DIMS, "the second input")
  check.that(self, a:isSameSizeAs(b), "two tensors of one size", input)
  return a:size():totable(), a, b
end

---Each with its operator in ONNX, which "ne" negates.
local RELATIONS = {
  lt = "Less",
  le = "LessOrEqual",
  gt = "Greater",
  ge = "GreaterOrEqual",
  eq = "Equal",
  ne = "Equal",
}

---Gives 1 where a relation holds between two tensors, or a tensor and a constant, and 0 elsewhere.
---The result has the input's type, and a gradient of zero.
---Shapes: `{*, the same}`, or `*` with a constant -> the same
---@class nn.Compare: nn.Module
local Compare = common.define("nn.Compare", { "relation", "constant" })
Compare.updateGradInput, Compare.__arguments =
  common.no_gradient, { kinds = { constant = "number" } }

---@param relation string "lt", "le", "gt", "ge", "eq" or "ne"
---@param constant? number in place of the second tensor
function Compare:__init(relation, constant)
  Module.__init(self)
  self.relation = check.that(self, RELATIONS[relation], "lt, le, gt, ge, eq or ne", relation)
  self.constant = constant
end

---@param input nn.Value
---@return torch.Tensor
function Compare:updateOutput(input)
  local a, b = input, self.constant
  if not b then
    a, b = select(2, operands(self, input))
  end
  local holds = check.tensor(self, a)[self.relation](a, b)
  self.output = common.buffer(self, "output", a, a:size()):copy(holds)
  return self.output
end

---@type onnx.Converter
function Compare:__onnx(call)
  local graph = call.graph
  local holds =
    graph:add(RELATIONS[self.relation], self.constant and { call.x, self.constant } or call.x)
  return graph:cast(self.relation == "ne" and graph:add("Not", { holds }) or holds, "FLOAT")
end

---The first of two tensors to the power of the second, element by element.
---Shapes: `{*, the same}` -> the same
---@class nn.CPowTable: nn.Module
local CPowTable = formula.define("nn.CPowTable", {
  operands = operands,
  forward = function(_, output, a, b)
    output:cpow(a, b)
  end,
  backward = function(_, grad, grad_a, a, grad_b, b)
    grad_a:cpow(a, b - 1):cmul(b):maskedFill(b:eq(0):cmax(grad:eq(0)), 0):cmul(grad)
    grad_b:cpow(a, b):cmul(torch.log(a)):maskedFill(a:eq(0):cmax(grad:eq(0)), 0):cmul(grad)
  end,
})

CPowTable.__init = formula.init_pair

---@type onnx.Converter
function CPowTable.__onnx(_, call)
  return call.graph:add("Pow", call.x)
end

---The remainder of the first of two tensors divided by the second, with the sign of the second.
---Shapes: `{*, the same}` -> the same
---@class nn.CModTable: nn.Module
local CModTable = formula.define("nn.CModTable", {
  operands = operands,
  forward = function(self, output, a, b)
    output[self.truncates and "cfmod" or "cremainder"](output, a, b)
  end,
  backward = function(self, grad, grad_a, a, grad_b, b)
    grad_a:copy(grad)
    grad_b[self.truncates and "trunc" or "floor"](grad_b:cdiv(a, b)):cmul(grad):neg()
  end,
})
CModTable.__arguments = { kinds = { truncates = "boolean" } }

---@param truncates? boolean whether it has the sign of the first instead, as in C
function CModTable:__init(truncates)
  formula.init_pair(self)
  self.truncates = check.flag(self, "truncates", truncates)
end

---@type onnx.Converter
function CModTable:__onnx(call)
  local graph, a, b = call.graph, call.x[1], call.x[2]
  local rest = graph:add("Mod", { a, b, fmod = 1 })
  if self.truncates then return rest end
  local has_other_sign =
    graph:add("Less", { graph:add("Mul", { graph:add("Sign", { rest }), b }), 0 })
  return graph:add("Where", { has_other_sign, graph:add("Add", { rest, b }), rest })
end
