---Operators that make tensors from attributes and sizes.
local Builder = require("onnx.import.Builder")
local arithmetic = require("onnx.import.arithmetic")
local layout = require("onnx.import.layout")
local nn = require("nn")
local refuse = require("onnx.import.refuse")
local sizes = require("onnx.import.sizes")
local tensors = require("onnx.import.tensors")
local weights = require("onnx.import.weights")

---@type onnx.Rules
local rules = {}

---@param g onnx.Builder
---@param node onnx.Node
---@return onnx.Value?
local function value_of(g, node)
  local message = node:tensor("value")
  local value = message and Builder.constant(tensors.read(message, node.scope.import.source))
  if value then g:spend("elements", value.tensor:nElement()) end
  return value
end

function rules.Constant(g, node)
  local float, int = node:float("value_float"), node:int("value_int")
  local floats, ints = node:floats("value_floats"), node:ints("value_ints")
  return value_of(g, node)
    or (float or int) and Builder.scalar(float or int, float and tensors.FLOAT or tensors.INT64)
    or (floats or ints) and Builder.of_sizes(floats or ints, nil, floats and tensors.FLOAT)
    or refuse("only dense tensors of numbers are supported")
end

---PyTorch stores equal parameters once, and writes the others as identities of that one.
function rules.Identity(g, node, x)
  return x.initializer and weights.copy(g, x, node.outputs[1]) or x
end

function rules.ConstantOfShape(g, node, shape)
  local value = value_of(g, node) or Builder.scalar(0, tensors.FLOAT)
  return layout.expand(g, layout.reshape(g, value, {}), g:list(shape))
end

function rules.Range(g, node, start, limit, delta)
  node:ignore("stash_type")
  local first, last, step = g:list(start)[1], g:list(limit)[1], g:list(delta)[1]
  local is_whole = not start.type.is_float and sizes.least(step) >= 1
  local count = is_whole and sizes.divide_up(last - first, step)
    or sizes.apply("ceil", { sizes.apply("/", { last - first, step }) })
  return layout.range(g, first, tonumber(count) and math.max(count, 0) or count, step, start.type)
end

---For each element of a matrix, its column less its row.
---@param g onnx.Builder
---@param x onnx.Value whose last two sizes the matrix has
---@return onnx.Value
local function diagonals(g, x)
  local rows, columns = unpack(x.shape, #x.shape - 1)
  local row = layout.reshape(g, layout.range(g, 0, rows), { rows, 1 })
  return arithmetic.sub(g, layout.range(g, 0, columns), row)
end

---@param node onnx.Node
---@param default onnx.Type
---@return onnx.Type
local function type_of(node, default)
  return node:int("dtype") and tensors.type(node:int("dtype")) or default
end

function rules.EyeLike(g, node, x)
  local is_diagonal = arithmetic.eq(g, diagonals(g, x), node:int("k", 0))
  return arithmetic.cast(g, is_diagonal, type_of(node, x.type))
end

function rules.Trilu(g, node, x, k)
  local is_kept = arithmetic[node:flag("upper", true) and "ge" or "le"](g, diagonals(g, x), k or 0)
  return arithmetic.where(g, is_kept, x, Builder.scalar(0, x.type))
end

---Random numbers come from Torch's generator, whatever seed the file gives.
for _, kind in ipairs({ "Normal", "Uniform" }) do
  local function draw(g, node, like)
    node:ignore("seed")
    local shift = kind == "Normal" and node:float("mean", 0) or node:float("low", 0)
    local scale = kind == "Normal" and node:float("scale", 1) or node:float("high", 1) - shift
    local drawn =
      g:call(nn.RandomLike(kind:lower()), { like }, like.shape, type_of(node, like.type))
    return arithmetic.add(g, arithmetic.mul(g, drawn, scale), shift)
  end
  rules["Random" .. kind .. "Like"] = draw
  rules["Random" .. kind] = function(g, node)
    return draw(g, node, layout.expand(g, Builder.scalar(0, tensors.FLOAT), node:ints("shape")))
  end
end

return rules
