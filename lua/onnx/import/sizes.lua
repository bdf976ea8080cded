---Sizes that are known only when the model runs, and arithmetic on them.
---
---A size is a number or a polynomial over atoms. An atom is a free dimension, an element of a
---tensor, or an operation that polynomials cannot express. Equal polynomials are one object, so
---`==` proves two sizes equal. They also take `+`, `-` and `*`.
local OPERATIONS = require("nn.reshaping.formulas").OPERATIONS
local refuse = require("onnx.import.refuse")
local sorted_keys = require("torch.support.sorted_keys")

---@class onnx.Atom
---@field id integer
---@field operation string one of nn.SizedBy's
---@field operands? onnx.Extent[]
---@field value? onnx.Value the tensor that a "size" or a "value" is read from
---@field index? integer its dimension or element
---@field least number a lower bound
---@field weight integer how long its formula is

---A product of atoms, in the order of their ids.
---@alias onnx.Term { [integer]: onnx.Atom, factor: number }

---A size.
---@alias onnx.Extent any a number, or `{ terms: onnx.Term[], key: string, weight: integer }`

local sizes, Polynomial = {}, {}

local LONGEST_FORMULA = 2000
local known, last_id = setmetatable({}, { __mode = "v" }), 0

---@param size onnx.Extent
---@return onnx.Term[]
local function terms_of(size)
  return type(size) == "number" and { { factor = size } } or size.terms
end

---@param size onnx.Extent
---@return string
local function key_of(size)
  return type(size) == "number" and ("%.17g"):format(size) or size.key
end

---@param size onnx.Extent
---@return integer
function sizes.weight(size)
  return type(size) == "number" and 1 or size.weight
end

---@param a onnx.Atom
---@param b onnx.Atom
---@return boolean
local function by_id(a, b)
  return a.id < b.id
end

---@param terms onnx.Term[]
---@return onnx.Extent sum
local function sum_of(terms)
  local merged = {}
  for _, term in ipairs(terms) do
    local copy, ids = { unpack(term) }, {}
    table.sort(copy, by_id)
    for i, atom in ipairs(copy) do
      ids[i] = atom.id
    end
    local key = table.concat(ids, "*")
    copy.factor = term.factor + (merged[key] and merged[key].factor or 0)
    merged[key] = copy.factor ~= 0 and copy or nil
  end
  local sum, keys = { terms = {}, weight = 0 }, sorted_keys(merged)
  for i, key in ipairs(keys) do
    sum.terms[i], keys[i], sum.weight =
      merged[key], key_of(merged[key].factor) .. ":" .. key, sum.weight + 1
    for _, atom in ipairs(merged[key]) do
      sum.weight = sum.weight + atom.weight
    end
  end
  if #keys == 0 or #keys == 1 and not sum.terms[1][1] then
    return merged[""] and merged[""].factor or 0
  end
  if sum.weight > LONGEST_FORMULA then refuse("its arithmetic on sizes is too long") end
  sum.key = table.concat(keys, "+")
  local size = known[sum.key] or setmetatable(sum, Polynomial)
  known[sum.key] = size
  return size
end

---@param atom table without its id
---@return onnx.Extent
local function of_atom(atom)
  last_id = last_id + 1
  atom.id = atom.id or last_id
  return sum_of({ { atom, factor = 1 } })
end

---A dimension of a tensor. Torch has no tensors with a size of 0, so it is at least 1.
---@param value onnx.Value
---@param dim integer
---@return onnx.Extent
function sizes.dimension(value, dim)
  return of_atom({ operation = "size", value = value, index = dim, least = 1, weight = 1 })
end

---An element of a tensor.
---@param value onnx.Value
---@param index integer
---@return onnx.Extent
function sizes.element(value, index)
  return of_atom({
    operation = "value",
    value = value,
    index = index,
    least = -math.huge,
    weight = 1,
  })
end

---@param size onnx.Extent
---@return onnx.Atom? atom if it is nothing more
function sizes.atom(size)
  local terms = terms_of(size)
  return #terms == 1 and terms[1].factor == 1 and #terms[1] == 1 and terms[1][1] or nil
end

---A lower bound.
---@param size onnx.Extent
---@return number
function sizes.least(size)
  local total = 0
  for _, term in ipairs(terms_of(size)) do
    local least = term.factor
    for _, atom in ipairs(term) do
      if term.factor < 0 or atom.least < 0 and #term > 1 then return -math.huge end
      least = least * atom.least
    end
    total = total + least
  end
  return total
end

local least = sizes.least

---An operation of nn.SizedBy, which is carried out if its operands are numbers.
---@param operation string
---@param operands onnx.Extent[]
---@param bound? number a lower bound of the result
---@return onnx.Extent
function sizes.apply(operation, operands, bound)
  local keys, weight, is_known = { operation }, 1, true
  for i, operand in ipairs(operands) do
    keys[i + 1], weight = key_of(operand), weight + sizes.weight(operand)
    is_known = is_known and type(operand) == "number"
  end
  if is_known then return OPERATIONS[operation](unpack(operands)) end
  local key = table.concat(keys, " ")
  local atom = known[key]
    or { operation = operation, operands = operands, least = bound or -math.huge, weight = weight }
  known[key] = atom
  return of_atom(atom)
end

local apply = sizes.apply

function Polynomial.__add(a, b)
  local terms = { unpack(terms_of(a)) }
  return sum_of(table.move(terms_of(b), 1, #terms_of(b), #terms + 1, terms))
end

function Polynomial.__mul(a, b)
  if #terms_of(a) * #terms_of(b) > 64 then return apply("*", { a, b }) end
  local terms = {}
  for _, first in ipairs(terms_of(a)) do
    for _, second in ipairs(terms_of(b)) do
      local term = { factor = first.factor * second.factor, unpack(first) }
      table.insert(terms, table.move(second, 1, #second, #term + 1, term))
    end
  end
  return sum_of(terms)
end

function Polynomial.__unm(a)
  return a * -1
end

function Polynomial.__sub(a, b)
  return a + b * -1
end

---@param list onnx.Extent[]
---@param first? integer
---@param last? integer
---@return onnx.Extent
function sizes.product(list, first, last)
  local product = 1
  for i = first or 1, last or #list do
    product = product * list[i]
  end
  return product
end

---@param term onnx.Term
---@param divisor onnx.Term
---@return onnx.Term? quotient if nothing remains
local function divide_term(term, divisor)
  local quotient, next_factor = { factor = term.factor / divisor.factor }, 1
  for _, atom in ipairs(term) do
    if atom == divisor[next_factor] then
      next_factor = next_factor + 1
    else
      table.insert(quotient, atom)
    end
  end
  return quotient.factor % 1 == 0 and next_factor > #divisor and quotient or nil
end

---Whole numbers `quotient` and `rest` with `a = quotient * b + rest`.
---@param a onnx.Extent
---@param b onnx.Extent
---@return onnx.Extent quotient
---@return onnx.Extent rest
local function divide(a, b)
  local divisor, parts = terms_of(b), {}
  for _, term in ipairs(terms_of(a)) do
    local part = divide_term(term, divisor[1])
    if type(b) == "number" and not term[1] then part = { factor = math.floor(term.factor / b) } end
    if part and divisor[2] and sum_of({ part }) * b == a then return sum_of({ part }), 0 end
    parts[#parts + 1] = not divisor[2] and part or nil
  end
  return sum_of(parts), a - sum_of(parts) * b
end

---The quotient of whole numbers, rounded down.
---@param a onnx.Extent
---@param b onnx.Extent
---@return onnx.Extent
function sizes.divide(a, b)
  if b == 0 then refuse("it divides a size by 0") end
  local quotient, rest = divide(a, b)
  if rest == 0 then return quotient end
  -- (n // m + c) // b is (n + c * m) // (m * b), so strides in a row have one form.
  local constant = terms_of(rest)[1][1] and 0 or terms_of(rest)[1].factor
  local inner = type(b) == "number" and b > 0 and sizes.atom(rest - constant)
  local m = inner and inner.operation == "//" and tonumber(inner.operands[2])
  if inner and m and m > 0 then
    return quotient + sizes.divide(inner.operands[1] + constant * m, m * b)
  end
  local is_positive = least(rest) >= 0 and least(b) >= 1
  local bound = is_positive and (type(b) == "number" and math.floor(least(rest) / b) or 0) or nil
  return quotient + apply("//", { rest, b }, bound)
end

---The same, rounded up, for a positive `b`.
---@param a onnx.Extent
---@param b onnx.Extent
---@return onnx.Extent
function sizes.divide_up(a, b)
  return sizes.divide(a - 1, b) + 1
end

---@param a onnx.Extent
---@param b onnx.Extent
---@return onnx.Extent remainder with the sign of `b`
function sizes.remainder(a, b)
  if b == 0 then refuse("it divides a size by 0") end
  local rest = select(2, divide(a, b))
  return rest == 0 and 0 or apply("%", { rest, b }, least(b) >= 1 and 0 or nil)
end

---Whether `a <= b` is certain.
---@param a onnx.Extent
---@param b onnx.Extent
---@return boolean
local function is_at_most(a, b)
  if a == b or least(b - a) >= 0 then return true end
  local smaller, larger = sizes.atom(a), sizes.atom(b)
  for i = 1, 2 do
    if smaller and smaller.operation == "min" and smaller.operands[i] == b then return true end
    if larger and larger.operation == "max" and larger.operands[i] == a then return true end
  end
  return false
end

---@param a onnx.Extent
---@param b onnx.Extent
---@return onnx.Extent
function sizes.min(a, b)
  return is_at_most(a, b) and a
    or is_at_most(b, a) and b
    or apply("min", { a, b }, math.min(least(a), least(b)))
end

---@param a onnx.Extent
---@param b onnx.Extent
---@return onnx.Extent
function sizes.max(a, b)
  return is_at_most(a, b) and b
    or is_at_most(b, a) and a
    or apply("max", { a, b }, math.max(least(a), least(b)))
end

---@param a onnx.Extent
---@param b onnx.Extent
---@return onnx.Extent truth 1 or 0
function sizes.less(a, b)
  return least(b - a) > 0 and 1 or is_at_most(b, a) and 0 or apply("<", { a, b }, 0)
end

---@param a onnx.Extent
---@param b onnx.Extent
---@return onnx.Extent truth 1 or 0
function sizes.equal(a, b)
  return a == b and 1 or (least(a - b) > 0 or least(b - a) > 0) and 0 or apply("==", { a, b }, 0)
end

---@param condition onnx.Extent
---@param a onnx.Extent
---@param b onnx.Extent
---@return onnx.Extent
function sizes.where(condition, a, b)
  if a == b or type(condition) == "number" then return condition ~= 0 and a or b end
  return apply("where", { condition, a, b }, math.min(least(a), least(b)))
end

---A size as a formula for nn.SizedBy.
---@param size onnx.Extent
---@param read fun(size: onnx.Extent): nn.SizeFormula? gives those that a tensor has at hand
---@return nn.SizeFormula
function sizes.formula(size, read)
  local sum = type(size) == "number" and size or read(size)
  if sum then return sum end
  local atom = sizes.atom(size)
  if atom then
    local formula = { atom.operation } ---@type any[]
    for i, operand in ipairs(atom.operands) do
      formula[i + 1] = sizes.formula(operand, read)
    end
    return formula
  end
  for _, term in ipairs(size.terms) do
    local product = (term.factor ~= 1 or not term[1]) and term.factor or nil
    for _, each in ipairs(term) do
      local factor = sizes.formula(of_atom(each), read)
      product = product and { "*", product, factor } or factor
    end
    sum = sum and { "+", product, sum } or product
  end
  return sum
end

return sizes
