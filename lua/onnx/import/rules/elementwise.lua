---Arithmetic, comparisons, logic and casts.
local Builder = require("onnx.import.Builder")
local arithmetic = require("onnx.import.arithmetic")
local layout = require("onnx.import.layout")
local nn = require("nn")
local sizes = require("onnx.import.sizes")
local tensors = require("onnx.import.tensors")

local add, mul = arithmetic.add, arithmetic.mul

---@type onnx.Rules
local rules = {}

-- Truths are 1 and 0.
-- stylua: ignore
local BINARY = {
  Add = "add", Sub = "sub", Mul = "mul", And = "mul", Or = "max", Xor = "ne",
  Equal = "eq", Greater = "gt", GreaterOrEqual = "ge", Less = "lt", LessOrEqual = "le",
}
for op, name in pairs(BINARY) do
  rules[op] = function(g, _, a, b)
    return arithmetic[name](g, a, b)
  end
end

---@param name string
---@return onnx.Rule
local function over_all(name)
  return function(g, node)
    local inputs = node:all_inputs()
    local result = inputs[1]
    for i = 2, #inputs do
      result = arithmetic[name](g, result, inputs[i])
    end
    return result
  end
end

rules.Sum, rules.Max, rules.Min = over_all("add"), over_all("max"), over_all("min")

function rules.Mean(g, node)
  return arithmetic.div(g, rules.Sum(g, node), node.input_count)
end

---Integers are rounded toward 0.
function rules.Div(g, _, a, b)
  if a.type.is_float then return arithmetic.div(g, a, b) end
  return arithmetic.on_sizes(g, { a, b }, a.type, function(m, n)
    local is_down = sizes.least(m) >= 0 and sizes.least(n) >= 0 or sizes.remainder(m, n) == 0
    return is_down and sizes.divide(m, n) or sizes.apply("trunc", { sizes.apply("/", { m, n }) })
  end) or g:map(nn.Trunc(), arithmetic.div(g, a, b))
end

function rules.Pow(g, _, a, b)
  if a.type.is_float then return arithmetic.pow(g, a, b) end
  return arithmetic.cast(g, arithmetic.pow(g, arithmetic.cast(g, a, tensors.DOUBLE), b), a.type)
end

function rules.Mod(g, node, a, b)
  return arithmetic[node:flag("fmod") and "fmod" or "remainder"](g, a, b)
end

function rules.Neg(g, _, x)
  return arithmetic.mul(g, x, -1)
end

function rules.Sqrt(g, _, x)
  return x.symbols and arithmetic.pow(g, x, 0.5) or g:map(nn.Sqrt(), x)
end

for _, name in ipairs({ "Floor", "Ceil" }) do
  rules[name] = function(g, _, x)
    local rounded = arithmetic.round(g, name, x)
    return rounded.type == x.type and rounded or arithmetic.cast(g, rounded, x.type)
  end
end

---A half goes to the even neighbour.
function rules.Round(g, _, x)
  local below = g:map(nn.Floor(), x)
  local rest, is_odd = arithmetic.sub(g, x, below), arithmetic.remainder(g, below, 2)
  local goes_up =
    arithmetic.where(g, arithmetic.eq(g, rest, 0.5), is_odd, arithmetic.gt(g, rest, 0.5))
  return arithmetic.add(g, below, goes_up)
end

---`log(1 + x)`, plus what rounding that sum loses of a small `x`.
---@param g onnx.Builder
---@param x onnx.Value
---@return onnx.Value
local function log1p(g, x)
  local small = g:map(nn.Clamp(-0.5, 1), x)
  local sum = add(g, small, 1)
  local lost = arithmetic.sub(g, small, add(g, sum, -1))
  return add(g, g:map(nn.Log(), add(g, x, 1)), arithmetic.div(g, lost, sum))
end

---Above this, asinh and acosh are `log(2 * x)` to the last bit of a double.
local LARGE = 2 ^ 30

---Splits `x` so that its square cannot overflow.
---@param g onnx.Builder
---@param x onnx.Value
---@return onnx.Value capped at most LARGE
---@return onnx.Value rest `log(x / capped)`
local function cap(g, x)
  local is_large, large = arithmetic.gt(g, x, LARGE), Builder.scalar(LARGE, x.type)
  local ratio = mul(g, arithmetic.where(g, is_large, x, large), 1 / LARGE)
  return arithmetic.where(g, is_large, large, x), g:map(nn.Log(), ratio)
end

function rules.Asinh(g, _, x)
  -- The sign of 0 is 1 here, which keeps the gradient there.
  local sign = add(g, mul(g, arithmetic.cast(g, arithmetic.lt(g, x, 0), x.type), -2), 1)
  local size, rest = cap(g, mul(g, x, sign))
  local square = g:map(nn.Square(), size)
  local excess = arithmetic.div(g, square, add(g, g:map(nn.Sqrt(1), square), 1))
  return mul(g, add(g, log1p(g, add(g, size, excess)), rest), sign)
end

function rules.Acosh(g, _, x)
  local capped, rest = cap(g, x)
  local root = mul(g, g:map(nn.Sqrt(-1), capped), g:map(nn.Sqrt(1), capped))
  return add(g, log1p(g, add(g, add(g, capped, -1), root)), rest)
end

function rules.Atanh(g, _, x)
  return mul(g, arithmetic.sub(g, log1p(g, x), log1p(g, mul(g, x, -1))), 0.5)
end

function rules.Not(g, _, x)
  return arithmetic.eq(g, x, 0)
end

function rules.IsNaN(g, _, x)
  return arithmetic.ne(g, x, x)
end

function rules.IsInf(g, node, x)
  local result = layout.expand(g, Builder.scalar(0, tensors.BOOL), x.shape)
  for key, infinity in pairs({ detect_negative = -math.huge, detect_positive = math.huge }) do
    if node:flag(key, true) then
      result = arithmetic.add(g, result, arithmetic.eq(g, x, infinity))
    end
  end
  return result
end

function rules.Where(g, _, condition, a, b)
  return arithmetic.where(g, condition, a, b)
end

function rules.Cast(g, node, x)
  node:ignore("saturate", "round_mode") -- They concern floats of 8 bits.
  return arithmetic.cast(g, x, tensors.type(node:int("to")))
end

function rules.CastLike(g, node, x, like)
  node:ignore("saturate", "round_mode")
  return arithmetic.cast(g, x, like.type)
end

return rules
