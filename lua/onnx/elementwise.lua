---Converts a unary op of core/kernel/ops.def. Unless ONNX has an operator for it, the text of its
---value is run as Lua on symbols, each operation on which adds a node.
local VALUES = require("nn.native").op_values()

---The operators of ONNX that equal an op, or a function that a value may call.
local OPERATORS = {
  abs = "Abs",
  acos = "Acos",
  asin = "Asin",
  atan = "Atan",
  ceil = "Ceil",
  cmax = "Max",
  cmin = "Min",
  cos = "Cos",
  cosh = "Cosh",
  erf = "Erf",
  exp = "Exp",
  floor = "Floor",
  log = "Log",
  magnitude = "Abs",
  power = "Pow",
  sigmoid = "Sigmoid",
  sign = "Sign",
  sin = "Sin",
  sinh = "Sinh",
  soft_sign = "Softsign",
  sqrt = "Sqrt",
  tan = "Tan",
  tanh = "Tanh",
}

local COMPARISONS = { ge = "GreaterOrEqual", gt = "Greater", le = "LessOrEqual", lt = "Less" }

---The ops that take settings and have an operator, which runtimes fuse. Nil means the general form.
---@type table<string, fun(graph: onnx.Graph, x: string, a: number, b: number): string?>
local SHORT_FORMS = {}

function SHORT_FORMS.threshold(graph, x, a, b)
  return a == 0 and b == 0 and graph:add("Relu", { x }) or nil
end

function SHORT_FORMS.hard_tanh(graph, x, a, b)
  return graph:add("Clip", { x, a, b })
end

function SHORT_FORMS.leaky_relu(graph, x, a)
  return graph:add("LeakyRelu", { x, alpha = { real = a } })
end

function SHORT_FORMS.trunc(graph, x)
  return graph:add(
    "Mul",
    { graph:add("Sign", { x }), graph:add("Floor", { graph:add("Abs", { x }) }) }
  )
end

function SHORT_FORMS.elu(graph, x, a)
  return graph:add("Elu", { x, alpha = { real = a } })
end

function SHORT_FORMS.soft_plus(graph, x, a)
  return graph:add("Div", { graph:add("Softplus", { graph:add("Mul", { x, a }) }), a })
end

---@class onnx.Symbol
---@field graph onnx.Graph
---@field name string
---@field is_boolean? boolean it is a comparison, which as a number is 1 or 0
local Symbol = {}

---@param op string
---@param terms (onnx.Symbol|number)[] at least one of them a symbol
---@param is_boolean? boolean
---@return onnx.Symbol
local function apply(op, terms, is_boolean)
  local inputs, graph = {}, nil
  for i, term in ipairs(terms) do
    inputs[i] = term
    if type(term) == "table" then
      local is_cast = term.is_boolean and not (op == "Where" and i == 1)
      graph = term.graph
      inputs[i] = is_cast and graph:add("Where", { term.name, 1, 0 }) or term.name
    end
  end
  local name = assert(graph):add(op, inputs)
  return setmetatable({ graph = graph, name = name, is_boolean = is_boolean }, Symbol)
end

---@param op string
---@param is_boolean? boolean
---@return fun(...): onnx.Symbol
local function operator(op, is_boolean)
  return function(...)
    return apply(op, { ... }, is_boolean)
  end
end

Symbol.__add, Symbol.__sub = operator("Add"), operator("Sub")
Symbol.__mul, Symbol.__div = operator("Mul"), operator("Div")

---@return onnx.Symbol
function Symbol:__unm()
  return apply("Neg", { self })
end

---What a value may call.
local functions = {}

for name, op in pairs(OPERATORS) do
  functions[name] = operator(op)
end
for name, op in pairs(COMPARISONS) do
  functions[name] = operator(op, true)
end

function functions.where(condition, yes, no)
  if condition.is_boolean then return apply("Where", { condition, yes, no }) end
  return apply("Where", { apply("Equal", { condition, 0 }, true), no, yes })
end

function functions.log1p(x)
  return functions.log(x + 1)
end

function functions.expm1(x)
  return functions.exp(x) - 1
end

---@param graph onnx.Graph
---@param x string
---@param op string
---@param a number
---@param b number
---@return string
return function(graph, x, op, a, b)
  if OPERATORS[op] then return graph:add(OPERATORS[op], { x }) end
  local short = SHORT_FORMS[op] and SHORT_FORMS[op](graph, x, a, b)
  if short then return short end
  local text = VALUES[op]
  -- Lua would run C's comparisons without adding a node.
  local is_plain = not text:find("[^%w_%s(),*/+-]")
  for name in text:gmatch("([%w_]+)%(") do
    is_plain = is_plain and functions[name] ~= nil
  end
  if not is_plain then error("ONNX has no form for " .. text, 0) end
  local scope = { x = setmetatable({ graph = graph, name = x }, Symbol), a = a, b = b }
  setmetatable(scope, { __index = functions })
  return assert(load("return " .. text, op, "t", scope))().name
end
