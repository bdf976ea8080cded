---A primitive for each row of core/kernel/ops.def. The text of each derivative is run once, as Lua,
---on symbols. That builds a function which computes it through these same primitives, so it can be
---differentiated in turn.
local box = require("autograd.core.box")
local buffers = require("autograd.core.buffers")
local native = require("autograd.native")
local shapes = require("autograd.rules.shapes")
local torch = require("torch")

local apply, plain, fit, map, spare = box.apply, box.plain, shapes.fit, native.map, buffers.spare
local Box, rows = box.class, native.rows()

---Each row by name, as a function of its operands and then its settings.
---@type table<string, fun(...): autograd.Value>
local ops = {}

local elementwise = { ops = ops }

---@param x autograd.Value
---@param u autograd.Value
---@return autograd.Value
function elementwise.add(x, u)
  return ops.add(x, u, 1)
end

---Adds two derivatives, of which a missing one is zero.
---@param x autograd.Value?
---@param u autograd.Value?
---@return autograd.Value?
function elementwise.sum_of(x, u)
  return x and u and ops.add(x, u, 1) or x or u or nil
end

---@param x autograd.Value
---@param u autograd.Value
---@return autograd.Value
function elementwise.subtract(x, u)
  return ops.add(x, u, -1)
end

---@param x autograd.Value
---@param u autograd.Value
---@return autograd.Value
local function multiply(x, u)
  if type(u) == "number" then return u == 1 and x or ops.scale(x, u) end
  if type(x) == "number" then return x == 1 and u or ops.scale(u, x) end
  return ops.cmul(x, u)
end

-- Derivatives

---@alias autograd.Derivative fun(args: any[], settings: number[], y: any): autograd.Value

local Symbol = {}

---@param term table|number
---@return autograd.Derivative
local function evaluator(term)
  return type(term) == "table" and term.evaluate or function()
    return term
  end
end

---Makes a function of values into one of symbols.
---@param name string of a row, or of one of the functions above
---@return fun(...): table
local function symbolic(name)
  return function(x, u, v)
    local first, second, third = evaluator(x), evaluator(u), evaluator(v)
    local fn = elementwise[name] or ops[name]
    local function evaluate(args, settings, y)
      return fn(first(args, settings, y), second(args, settings, y), third(args, settings, y))
    end
    return setmetatable({ evaluate = evaluate }, Symbol)
  end
end

Symbol.__add, Symbol.__sub = symbolic("add"), symbolic("subtract")
Symbol.__mul, Symbol.__div = symbolic("cmul"), symbolic("cdiv")

---@return table
function Symbol:__unm()
  return symbolic("neg")(self)
end

local OPERANDS, SETTINGS = { y = 0, x = 1, u = 2, v = 3 }, { a = 1, b = 2 }

---@param text string
---@return autograd.Derivative
---@return integer[] needs
local function compile(text)
  local needs, is_needed = {}, {}
  local function look_up(_, name)
    local operand, setting = OPERANDS[name], SETTINGS[name]
    if not operand and not setting then return symbolic(name) end
    if operand and not is_needed[operand] then
      needs[#needs + 1], is_needed[operand] = operand, true
    end
    local function evaluate(args, settings, y)
      return setting and settings[setting] or args[operand] or y
    end
    return setmetatable({ evaluate = evaluate }, Symbol)
  end
  local chunk = assert(load("return " .. text, text, "t", setmetatable({}, { __index = look_up })))
  return evaluator(chunk()), needs
end

---A row's derivatives for plain numbers, if they hold only arithmetic.
---@param name string
---@return fun(x: number, u: number, y: number, a: number?): number, number
function elementwise.number_derivatives(name)
  local text = "return function(x, u, y, a) return %s end"
  return assert(load(text:format(table.concat(rows[name], ", ")), name))()
end

-- Primitives

local NO_SETTINGS, COMMON_SETTINGS = {}, { [1] = { 1 }, [-1] = { -1 } }

---@param name string
---@return autograd.Op
local function primitive(name)
  local row, derivatives = rows[name], {}
  local code, gradient_code = row.code, row.gradient_code
  local op = { name = name, needs = {} }

  function op.compute(args, settings)
    local x, u, v = args[1], args[2], args[3]
    local model = type(v) == "userdata" and v or type(u) == "userdata" and u or x
    return map(spare(model), code, x, u, v, settings[1], settings[2])
  end

  ---`g` times the derivative in operand k; nil if that is 0 everywhere.
  local function chain(g, k, args, settings, y)
    if row[k] == "0" then return nil end
    if row[k] == "1" then return g end
    if gradient_code and #op.needs[1] > 0 and getmetatable(g) ~= Box and getmetatable(y) ~= Box then
      return map(spare(y), gradient_code, args[1], y, g, settings[1], settings[2])
    end
    if args[3] then args = { fit(args[1], y), fit(args[2], y), fit(args[3], y) } end
    return multiply(g, derivatives[k](args, settings, y))
  end

  function op.vjp(g, k, args, settings, y)
    local grad = chain(g, k, args, settings, y)
    return grad and fit(grad, args[k])
  end

  function op.jvp(tangents, args, settings, y)
    local sum
    for k, tangent in ipairs(tangents) do
      sum = elementwise.sum_of(sum, tangent and chain(fit(tangent, y), k, args, settings, y))
    end
    return sum
  end

  for k, text in ipairs(row) do
    derivatives[k], op.needs[k] = compile(text)
  end
  return op
end

---Each is made on first use: a program needs few, and every collection would pay for them all.
---@type table<string, autograd.Op>
local primitives = setmetatable({}, {
  __index = function(made, name)
    made[name] = primitive(name)
    return made[name]
  end,
})

---@param a any
---@param b any
---@return number[]
local function settings_of(a, b)
  return type(a) == "number" and (not b and COMMON_SETTINGS[a] or { a, b }) or NO_SETTINGS
end

---By the number of operands. Plain values, which are most of a backward pass, skip `apply`.
local CALLERS = {
  function(name, code)
    return function(x, a, b)
      if getmetatable(x) == Box then return apply(primitives[name], { x }, settings_of(a, b)) end
      return map(spare(x), code, x, nil, nil, a, b)
    end
  end,
  function(name, code)
    return function(x, u, a)
      if getmetatable(x) == Box or getmetatable(u) == Box then
        return apply(primitives[name], { x, u }, settings_of(a))
      end
      return map(spare(type(x) == "number" and u or x), code, x, u, nil, a)
    end
  end,
  function(name)
    return function(x, u, v, a)
      return apply(primitives[name], { x, u, v }, settings_of(a))
    end
  end,
}

for name, row in pairs(rows) do
  ops[name] = CALLERS[#row](name, row.code)
end

local POWERS = { [1] = "copy", [2] = "square", [3] = "cube", [0.5] = "sqrt", [-1] = "cinv" }

---@param x autograd.Value
---@param exponent autograd.Value
---@return autograd.Value
function elementwise.power(x, exponent)
  if type(exponent) ~= "number" then return ops.pow(x, exponent) end
  return ops[POWERS[exponent] or "raise"](x, exponent)
end

---@param condition any a mask of any type, a number or a boolean
---@param yes autograd.Value
---@param no autograd.Value
---@return autograd.Value
function elementwise.choose(condition, yes, no)
  condition = plain(condition)
  if type(condition) == "boolean" then condition = condition and 1 or 0 end
  if type(condition) == "userdata" then
    local model = type(plain(yes)) == "userdata" and plain(yes) or plain(no)
    local name = type(model) == "userdata" and model:type() or torch.getdefaulttensortype()
    if condition:type() ~= name then condition = condition:ne(0):type(name) end
  end
  return ops.where(condition, yes, no)
end

elementwise.multiply = multiply

return elementwise
