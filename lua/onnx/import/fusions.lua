---Recognises the runs of nodes that exporters write for one layer. A pattern is an operator with
---the patterns of its inputs and perhaps a name `as` for its result, a number, a name for any
---value, or `any` of several patterns.
local Builder = require("onnx.import.Builder")
local attention = require("onnx.import.attention")
local layout = require("onnx.import.layout")
local nn = require("nn")
local norms = require("onnx.import.norms")
local tablex = require("pl.tablex")

local function any(...)
  return { choices = { ... } }
end

---@param a any
---@param b any
---@param c any
---@return table pattern for `a * b * c`, however it is bracketed
local function product(a, b, c)
  return any(
    { "Mul", { "Mul", a, b }, c },
    { "Mul", { "Mul", a, c }, b },
    { "Mul", { "Mul", b, c }, a }
  )
end

local function square(x)
  return any({ "Pow", x, 2 }, { "Mul", x, x })
end

local COMMUTES = { Add = true, Mul = true }

---@param pattern any
---@param value? onnx.Value
---@param names table<string, onnx.Value>
---@return table<string, onnx.Value>? names with those that the pattern adds
local function match(pattern, value, names)
  if not value then return nil end
  if type(pattern) == "number" then -- It may have been stored in half precision.
    local is_near = value.fill
      and math.abs(value.fill / pattern - 1) < (value.type.name == "float" and 1e-5 or 1e-3)
    return is_near and Builder.count(value.shape) == 1 and names or nil
  elseif type(pattern) == "string" then
    if names[pattern] then return names[pattern] == value and names or nil end
    return tablex.union(names, { [pattern] = value })
  end
  for _, choice in ipairs(pattern.choices or {}) do
    local found = match(choice, value, names)
    if found then return found end
  end
  if pattern.choices or pattern[1] ~= value.op then return nil end
  for first = 1, COMMUTES[value.op] and 2 or 1 do
    local found = match(pattern[2], value.operands[first], names)
    if found and pattern[3] then found = match(pattern[3], value.operands[3 - first], found) end
    if found and pattern.as then found = match(pattern.as, value, found) end
    if found then return found end
  end
  return nil
end

---@param make fun(): nn.Module
---@return fun(g: onnx.Builder, found: table<string, onnx.Value>): onnx.Value
local function activation(make)
  return function(g, found)
    return g:map(make(), found.x)
  end
end

---The first of the last dimensions over which a mean was taken, if those are fixed.
---@param mean onnx.Value
---@param x onnx.Value
---@return integer?
local function first_reduced(mean, x)
  local dims = mean.reduced_dims
  if not dims then return nil end
  local first = #x.shape - #dims + 1
  return math.min(unpack(dims)) == first and Builder.count({ unpack(x.shape, first) }) and first
    or nil
end

---LayerNorm is RMSNorm of what remains after the mean is subtracted.
---@param g onnx.Builder
---@param found table<string, onnx.Value>
---@return onnx.Value?
local function normalization(g, found)
  local first, eps = first_reduced(found.mean, found.x), found.eps.fill
  if not (first and eps and eps >= 0) then return nil end
  local centred = match({ "Sub", "x", { "ReduceMean", "x", as = "mean" } }, found.x, {})
  if centred and first_reduced(centred.mean, centred.x) == first then
    return norms.last_dimensions(g, "LayerNorm", centred.x, first, eps)
  end
  return norms.last_dimensions(g, "RMSNorm", found.x, first, eps)
end

---PyTorch writes GroupNorm as an InstanceNormalization of the groups, with a scale of 1.
---@param g onnx.Builder
---@param found table<string, onnx.Value>
---@return onnx.Value?
local function group_norm(g, found)
  local grouped, scale, bias = unpack(found.norm.operands)
  local shape, groups = found.result.shape, scale.shape[1]
  local is_plain = scale.tensor
    and bias.tensor
    and scale.tensor:eq(1):all()
    and bias.tensor:eq(0):all()
  local channels = shape[1] == grouped.shape[1] and tonumber(shape[2])
  if not (is_plain and channels and channels % groups == 0) then return nil end
  return norms.groups(g, layout.reshape(g, grouped, shape), groups, channels, found.norm.epsilon)
end

local ERF_GATE =
  { "Add", { "Erf", any({ "Div", "x", math.sqrt(2) }, { "Mul", "x", math.sqrt(0.5) }) }, 1 }
local CUBE = any({ "Pow", "x", 3 }, { "Mul", square("x"), "x" })
local CUBIC = { "Add", "x", { "Mul", CUBE, 0.044715 } }
local TANH_GATE = { "Add", { "Tanh", { "Mul", CUBIC, math.sqrt(2 / math.pi) } }, 1 }
local ROOT = { "Sqrt", { "Add", { "ReduceMean", square("x"), as = "mean" }, "eps" } }

local FUSIONS = {
  { product("x", ERF_GATE, 0.5), activation(nn.GELU) },
  {
    product("x", TANH_GATE, 0.5),
    activation(function()
      return nn.GELU("tanh")
    end),
  },
  { { "Mul", "x", { "Sigmoid", "x" } }, activation(nn.SiLU) },
  { { "Mul", "x", { "Tanh", { "Softplus", "x" } } }, activation(nn.Mish) },
  {
    any({ "Div", "x", ROOT }, { "Mul", "x", any({ "Div", 1, ROOT }, { "Reciprocal", ROOT }) }),
    normalization,
  },
  { { "Reshape", { "InstanceNormalization", "x", as = "norm" }, as = "result" }, group_norm },
  { { "MatMul", "weights", "v" }, attention.recognise },
}

local LAST_OPERATORS = { Div = true, MatMul = true, Mul = true, Reshape = true }

---A better form for the result of a node, if there is one.
---@param g onnx.Builder
---@param value onnx.Value
---@return onnx.Value?
return function(g, value)
  if not LAST_OPERATORS[value.op] or value.tensor or not value.type.is_float then return nil end
  for _, fusion in ipairs(FUSIONS) do
    local found = match(fusion[1], value, {})
    local fused = found and fusion[2](g, found)
    if fused and tablex.compare(fused.shape, value.shape, "==") then return fused end
  end
  return nil
end
