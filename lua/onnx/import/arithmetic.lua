---Elementwise operations and reductions, for the rules to build on. A number stands for a scalar.
local Builder = require("onnx.import.Builder")
local layout = require("onnx.import.layout")
local nn = require("nn")
local sizes = require("onnx.import.sizes")
local tablex = require("pl.tablex")
local tensors = require("onnx.import.tensors")

local arithmetic = {}

local equal = layout.equal

---Applies a function to each place of some small values, if one of them holds sizes.
---@param g onnx.Builder
---@param values onnx.Value[]
---@param type onnx.Type of the result
---@param action fun(...: onnx.Extent): onnx.Extent
---@return onnx.Value?
function arithmetic.on_sizes(g, values, type, action)
  local shape, has_sizes, has_shape, lists = {}, false, false, {}
  for _, value in ipairs(values) do
    shape, has_sizes = layout.broadcast(shape, value.shape), has_sizes or value.symbols ~= nil
    has_shape = has_shape or value.symbols ~= nil and #value.symbols > 1
  end
  if not has_sizes then return nil end
  for i, value in ipairs(values) do
    -- A vector that meets a shape holds scales or offsets, and is no parameter.
    local symbols = Builder.symbols(value, has_shape)
    local known = symbols and Builder.of_sizes(symbols, value.shape, value.type)
    lists[i] = known and Builder.symbols(layout.expand(g, known, shape))
    if not lists[i] then return nil end
  end
  local results = {}
  for i = 1, #lists[1] do
    local result = action(lists[1][i], lists[2] and lists[2][i], lists[3] and lists[3][i])
    local is_single = type.is_float and type ~= tensors.DOUBLE
    results[i] = is_single and sizes.apply("float", { result }, math.min(sizes.least(result), 1))
      or result
    g:spend("steps", sizes.weight(result) / 8)
  end
  return Builder.of_sizes(results, shape, type)
end

---@param g onnx.Builder
---@param name "Floor"|"Ceil"|"Trunc"
---@param x onnx.Value
---@return onnx.Value
function arithmetic.round(g, name, x)
  return arithmetic.on_sizes(g, { x }, tensors.INT64, function(size)
    return sizes.apply(name:lower(), { size }, math.floor(sizes.least(size)))
  end) or g:map(nn[name](), x)
end

---Integers are computed in floating point, so a result that might not be exact is checked.
---@param g onnx.Builder
---@param x onnx.Value
---@return onnx.Value
function arithmetic.checked(g, x)
  if x.type.is_float or x.symbols or x.is_checked then return x end
  local result = g:map(nn.Integers(x.type.least, x.type.most), x)
  result.is_checked = true
  return result
end

---@class onnx.Operation
---@field layer fun(): nn.Module of a list of two
---@field on_sizes fun(a: onnx.Extent, b: onnx.Extent): onnx.Extent
---@field with_number? fun(number: number): nn.Module
---@field neutral? number the second operand that changes nothing
---@field mirror? string the operation that takes the operands the other way round
---@field learned? string[] the class and the field that hold a learned second operand
---@field broadcasts? boolean whether its layer expands the second operand by itself
---@field grows? boolean whether integers may outgrow their type
---@field compares? boolean

---@param relation string
---@param mirror string
---@param on_sizes fun(a: onnx.Extent, b: onnx.Extent): onnx.Extent
---@return onnx.Operation
local function comparison(relation, mirror, on_sizes)
  local function layer(number)
    return nn.Compare(relation, number)
  end
  return {
    layer = layer,
    with_number = layer,
    mirror = mirror,
    on_sizes = on_sizes,
    compares = true,
  }
end

---@param a onnx.Extent
---@param b onnx.Extent
---@return onnx.Extent
local function ratio(a, b)
  return sizes.apply("/", { a, b }, math.min(sizes.least(a), sizes.least(b)) >= 0 and 0 or nil)
end

-- stylua: ignore
---@type table<string, onnx.Operation>
local OPERATIONS = {
  add = { layer = nn.CAddTable, with_number = nn.AddConstant, neutral = 0, mirror = "add",
    learned = { "CAdd", "bias" }, broadcasts = true, grows = true,
    on_sizes = function(a, b) return a + b end },
  mul = { layer = nn.CMulTable, with_number = nn.MulConstant, neutral = 1, mirror = "mul",
    learned = { "CMul", "weight" }, broadcasts = true, grows = true,
    on_sizes = function(a, b) return a * b end },
  sub = { layer = nn.CSubTable, neutral = 0, broadcasts = true, grows = true,
    with_number = function(b) return nn.AddConstant(-b) end,
    on_sizes = function(a, b) return a - b end },
  div = { layer = nn.CDivTable, neutral = 1, broadcasts = true,
    on_sizes = ratio },
  pow = { layer = nn.CPowTable, neutral = 1, grows = true,
    with_number = function(b) return b == 2 and nn.Square() or nn.Power(b) end,
    on_sizes = function(a, b) return sizes.apply("^", { a, b }) end },
  max = { layer = nn.CMaxTable, mirror = "max", broadcasts = true, on_sizes = sizes.max },
  min = { layer = nn.CMinTable, mirror = "min", broadcasts = true, on_sizes = sizes.min },
  remainder = { layer = nn.CModTable, on_sizes = sizes.remainder },
  fmod = { layer = function() return nn.CModTable(true) end,
    on_sizes = function(a, b) return a - b * sizes.apply("trunc", { ratio(a, b) }) end },
  lt = comparison("lt", "gt", sizes.less),
  gt = comparison("gt", "lt", function(a, b) return sizes.less(b, a) end),
  le = comparison("le", "ge", function(a, b) return 1 - sizes.less(b, a) end),
  ge = comparison("ge", "le", function(a, b) return 1 - sizes.less(a, b) end),
  eq = comparison("eq", "eq", sizes.equal),
  ne = comparison("ne", "ne", function(a, b) return 1 - sizes.equal(a, b) end),
}

---Whether broadcasting `x` to a shape adds only leading sizes of 1.
---@param x onnx.Value
---@param shape onnx.Extent[]
---@return boolean
local function fills(x, shape)
  return equal(shape, layout.spliced(x.shape, 1, 0, tablex.new(#shape - #x.shape, 1)))
end

---An operation of which `a` has the result's shape, by the simplest layer that will do.
---@param g onnx.Builder
---@param name string
---@param a onnx.Value
---@param b onnx.Value
---@param type onnx.Type
---@return onnx.Value?
local function simplified(g, name, a, b, type)
  local operation = OPERATIONS[name]
  -- A layer such as nn.Linear may take `b` as a parameter that it lacks so far.
  local absorb = b.initializer and (a.readers or 0) <= 1 and a.absorbs and a.absorbs[name]
  local absorbed = absorb and absorb(b)
  if absorbed or b.fill and b.fill == operation.neutral then return absorbed or a end
  if b.fill and name == "div" and type.is_float then
    -- Only a power of 2 has an exact reciprocal. With another, 49 / 49 could fall below 1.
    local is_exact = math.frexp(b.fill) == 0.5
    local result = is_exact and g:map(nn.MulConstant(1 / b.fill), a)
      or g:call(nn.CDivTable(), { a, b }, a.shape)
    result.scaled, result.scale = a.scaled or a, (a.scale or 1) / b.fill
    return result
  elseif b.fill and operation.with_number then
    local result = g:call(operation.with_number(b.fill), { a }, a.shape, type)
    if name == "mul" then
      result.scaled, result.scale = a.scaled or a, (a.scale or 1) * b.fill
    end
    return result
  end
  if not (operation.learned and b.initializer and b.is_learned and not a.tensor) then return nil end
  local class, field = unpack(operation.learned)
  local module = g:learn(nn[class](1), field, layout.to_rank(g, b, #a.shape))
  module.size = module[field]:size()
  return g:map(module, a)
end

---@param g onnx.Builder
---@param name string
---@param a onnx.Value
---@param b onnx.Value
---@return onnx.Value
local function combine(g, name, a, b)
  local operation, shape = OPERATIONS[name], layout.broadcast(a.shape, b.shape)
  local type = operation.compares and tensors.BOOL or a.type
  local result = arithmetic.on_sizes(g, { a, b }, type, operation.on_sizes)
  if result then return result end
  local is_better_second = not fills(a, shape) or (a.fill or a.initializer) and not b.fill
  if operation.mirror and fills(b, shape) and is_better_second then
    name, operation, a, b = operation.mirror, OPERATIONS[operation.mirror], b, a
  elseif name == "sub" and a.fill and fills(b, shape) then
    return combine(g, "add", combine(g, "mul", b, Builder.scalar(-1, tensors.FLOAT)), a)
  end
  -- Torch7 pairs up any two tensors with equally many elements, so `a` must set the shape.
  local is_direct = fills(a, shape)
  if is_direct then
    a = layout.reshape(g, a, shape)
    result = simplified(g, name, a, b, type)
    is_direct = operation.broadcasts or equal(a.shape, b.shape)
  end
  local how = { takes = not is_direct and nn.BroadcastTable or nil }
  return result or g:call(operation.layer(), { a, b }, shape, type, how)
end

for name, operation in pairs(OPERATIONS) do
  ---@param g onnx.Builder
  ---@param a any a value or a number
  ---@param b any the same
  ---@return onnx.Value
  arithmetic[name] = function(g, a, b)
    a = tonumber(a) and Builder.scalar(a, b.type) or a
    b = tonumber(b) and Builder.scalar(b, a.type) or b
    local result = combine(g, name, a, b)
    local is_safe = result == a or result.type == tensors.BOOL or result.tensor
    return operation.grows and not is_safe and arithmetic.checked(g, result) or result
  end
end

---@param g onnx.Builder
---@param condition onnx.Value
---@param a onnx.Value
---@param b onnx.Value
---@return onnx.Value
function arithmetic.where(g, condition, a, b)
  local shape = layout.broadcast(condition.shape, layout.broadcast(a.shape, b.shape))
  if condition.fill then return layout.expand(g, condition.fill ~= 0 and a or b, shape) end
  return arithmetic.on_sizes(g, { condition, a, b }, a.type, sizes.where)
    or g:call(nn.Where(), { condition, a, b }, shape, a.type)
end

---@param g onnx.Builder
---@param x onnx.Value
---@param type onnx.Type
---@return onnx.Value
function arithmetic.cast(g, x, type)
  if type == x.type or type.is_float and x.type.is_float and type ~= tensors.DOUBLE then
    return x
  end
  if type == tensors.BOOL then return arithmetic.ne(g, x, 0) end
  local narrows = not (type.is_float or x.type.is_float)
    and (type.most < x.type.most or type.least > x.type.least)
  if x.type.is_float and not type.is_float then x = arithmetic.round(g, "Trunc", x) end
  g:spend("elements", x.tensor and x.tensor:nElement() or 0)
  x = x.tensor and not x.is_learned and Builder.constant(x.tensor, x.shape, type)
    or layout.alias(x, x.shape, type)
  return narrows and (not x.tensor or type.most < 2 ^ 31) and arithmetic.checked(g, x) or x
end

---@param g onnx.Builder
---@param operation string as for nn.Reduce
---@param x onnx.Value
---@param dims integer[]
---@param keeps? boolean whether they stay, with a size of 1
---@return onnx.Value
function arithmetic.reduce(g, operation, x, dims, keeps)
  if not dims[1] then return x end
  local shape, is_reduced = {}, tablex.makeset(dims)
  for dim, size in ipairs(x.shape) do
    shape[#shape + 1] = not is_reduced[dim] and size or keeps and 1 or nil
  end
  local result
  if operation == "mean" and #x.shape == 4 and #dims == 2 and is_reduced[3] and is_reduced[4] then
    local pooled = { x.shape[1], x.shape[2], 1, 1 }
    result = layout.reshape(g, g:call(nn.SpatialAdaptiveAveragePooling(1, 1), { x }, pooled), shape)
  else
    result = g:call(nn.Reduce(operation, dims, keeps), { x }, shape)
  end
  result.reduced_dims = keeps and dims or nil
  return result
end

---The matrix product, by NumPy's rules. A matrix of weights on the right makes it an nn.Linear.
---@param g onnx.Builder
---@param a onnx.Value
---@param b onnx.Value
---@return onnx.Value
function arithmetic.matmul(g, a, b)
  local m, n = #a.shape, #b.shape
  local inner, other = a.shape[m], b.shape[math.max(n - 1, 1)]
  assert(
    inner and other and (inner == other or not (tonumber(inner) and tonumber(other))),
    "the inner sizes differ"
  )
  if n == 1 then
    local product = arithmetic.matmul(g, a, layout.reshape(g, b, { other, 1 }))
    return layout.reshape(g, product, layout.resized(a, m))
  elseif n == 2 and b.initializer then
    local weight, shape = layout.transpose(g, b), layout.resized(a, m, b.shape[2])
    local module = g:learn(nn.Linear(1, 1, false), "weight", weight)
    local result = g:call(module, { a }, shape)
    result.absorbs = {
      add = function(bias)
        if
          not fills(
            bias,
            layout.spliced({ shape[m] }, 1, 0, tablex.new(math.max(#bias.shape - 1, 0), 1))
          )
        then
          return nil
        end
        local whole = nn.Linear(1, 1)
        whole.weight, whole.gradWeight, whole.shared =
          module.weight, module.gradWeight, module.shared
        return g:call(g:learn(whole, "bias", layout.reshape(g, bias, { shape[m] })), { a }, shape)
      end,
    }
    return result
  elseif m == 1 then
    local product = arithmetic.matmul(g, layout.reshape(g, a, { 1, inner }), b)
    return layout.reshape(g, product, layout.resized(b, n - 1))
  end
  local batch = layout.broadcast({ unpack(a.shape, 1, m - 2) }, { unpack(b.shape, 1, n - 2) })
  local function matrices(rows, columns)
    return layout.spliced({ rows, columns }, 1, 0, batch)
  end
  local factors = {
    layout.expand(g, a, matrices(a.shape[m - 1], inner)),
    layout.expand(g, b, matrices(other, b.shape[n])),
  }
  local shape = matrices(a.shape[m - 1], b.shape[n])
  local cost = Builder.count(shape) and tonumber(inner) and Builder.count(shape) * (1 + inner / 16)
  return arithmetic.checked(g, g:call(nn.MM(), factors, shape, nil, { cost = cost }))
end

return arithmetic
