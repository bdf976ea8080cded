---Parses Jinja's expressions, each into a function that evaluates it.
local library = require("rekindle.pretrained.jinja.library")
local values = require("rekindle.pretrained.jinja.values")

local expect, fail, is_true, kind_of = values.expect, values.fail, values.is_true, values.kind
local NONE, UNDEFINED = values.NONE, values.UNDEFINED

---@alias jinja.Expression fun(scope: table): any

---@class jinja.Parser
---@field tokens jinja.Token[]
---@field at integer
local Parser = {}
Parser.__index = Parser

local CONSTANTS = { ["true"] = true, ["false"] = false, none = NONE }
CONSTANTS.True, CONSTANTS.False, CONSTANTS.None = true, false, NONE

---Whether a token is this sign or keyword.
---@param word string
---@param ahead? integer how many tokens to pass over
---@return boolean
function Parser:sees(word, ahead)
  local token = self.tokens[self.at + (ahead or 0)]
  return token ~= nil and token.value == word and (token.kind == "sign" or token.kind == "name")
end

---Moves past the next token if it is this sign or keyword.
---@param word string
---@return boolean
function Parser:takes(word)
  if not self:sees(word) then return false end
  self.at = self.at + 1
  return true
end

---@param word string
function Parser:needs(word)
  if not self:takes(word) then fail("expected '%s', got '%s'", word, self.tokens[self.at].value) end
end

---@param kind string
---@return any value of the next token, which is taken, if it is of that kind
function Parser:takes_any(kind)
  local token = self.tokens[self.at]
  if token.kind ~= kind then return nil end
  self.at = self.at + 1
  return token.value
end

---@return string
function Parser:name()
  return self:takes_any("name") or fail("expected a name, got '%s'", self.tokens[self.at].value)
end

---Calls `read_item` for each item of a list with commas, up to its closing sign.
---@param closing string
---@param read_item fun()
function Parser:each_until(closing, read_item)
  while not self:takes(closing) do
    read_item()
    if not self:sees(closing) then self:needs(",") end
  end
end

---@param value any
---@return jinja.Expression
local function constant(value)
  return function()
    return value
  end
end

---@param expressions table<any, jinja.Expression>
---@param scope table
---@return table
local function evaluate_all(expressions, scope)
  local results = {}
  for key, expression in pairs(expressions) do
    results[key] = expression(scope)
  end
  return results
end

---@param operation function
---@param operands jinja.Expression[]
---@return jinja.Expression
local function applied(operation, operands)
  return function(scope)
    values.spend(0)
    return operation(unpack(evaluate_all(operands, scope)))
  end
end

---@param items jinja.Expression[] those that were read already
---@param closing string
---@return jinja.Expression
function Parser:list(items, closing)
  self:each_until(closing, function()
    table.insert(items, self:expression())
  end)
  return function(scope)
    return values.list(evaluate_all(items, scope))
  end
end

---@return jinja.Expression
function Parser:dict()
  local parts = {}
  self:each_until("}", function()
    table.insert(parts, self:expression())
    self:needs(":")
    table.insert(parts, self:expression())
  end)
  return function(scope)
    local dict = values.dict()
    for i = 1, #parts, 2 do
      values.put(dict, parts[i](scope), parts[i + 1](scope))
    end
    return dict
  end
end

---@return jinja.Expression
function Parser:primary()
  local literal = self:takes_any("literal")
  if literal then
    while type(literal) == "string" and self.tokens[self.at].kind == "literal" do
      literal = literal .. expect(self:takes_any("literal"), "string")
    end
    return constant(literal)
  end
  if self:takes("[") then return self:list({}, "]") end
  if self:takes("{") then return self:dict() end
  if self:takes("(") then
    local inner = self:expression()
    if self:takes(",") then return self:list({ inner }, ")") end
    self:needs(")")
    return inner
  end
  local name = self:name()
  if CONSTANTS[name] ~= nil then return constant(CONSTANTS[name]) end
  return function(scope)
    if scope[name] == nil then return UNDEFINED end
    return scope[name]
  end
end

---Reads the arguments in brackets, if there are any.
---@param arguments jinja.Expression[] those that come before them
---@return table<integer|string, jinja.Expression>
function Parser:arguments(arguments)
  if not self:takes("(") then return arguments end
  self:each_until(")", function()
    local key = self:sees("=", 1) and self:name() or #arguments + 1
    self:takes("=")
    arguments[key] = self:expression()
  end)
  return arguments
end

---@param what string for the message
---@param find fun(scope: table, arguments: table): any
---@param arguments table<integer|string, jinja.Expression>
---@return jinja.Expression
local function call(what, find, arguments)
  return function(scope)
    values.spend(0)
    local given = evaluate_all(arguments, scope)
    local callable = find(scope, given)
    if type(callable) ~= "function" then fail("%s is not supported", what) end
    return callable(given)
  end
end

---What follows a `[`: an index or a slice.
---@param value jinja.Expression
---@return jinja.Expression
function Parser:subscript(value)
  local operands = { value }
  repeat
    local is_omitted = self:sees(":") or self:sees("]") and #operands > 1
    table.insert(operands, is_omitted and constant(NONE) or self:expression())
  until #operands == 4 or not self:takes(":")
  self:needs("]")
  if #operands == 2 then return applied(library.item, operands) end
  operands[4] = operands[4] or constant(NONE)
  return applied(library.slice, operands)
end

---What follows a `.`: a field or a method.
---@param value jinja.Expression
---@return jinja.Expression
function Parser:attribute(value)
  local name = self:takes_any("literal") or self:name()
  if not self:sees("(") then return applied(library.item, { value, constant(name) }) end
  return call("the method " .. name, function(_, given)
    return (library.methods[kind_of(given[1])] or {})[name]
  end, self:arguments({ value }))
end

---@return jinja.Expression
function Parser:postfix()
  if self:takes("-") then
    return applied(function(number)
      return 0 - expect(number, "number")
    end, { self:postfix() })
  end
  local first = self.tokens[self.at].value
  local value = self:primary()
  while true do
    if self:takes(".") then
      value = self:attribute(value)
    elseif self:takes("[") then
      value = self:subscript(value)
    elseif self:sees("(") then
      value = call("the function " .. first, value, self:arguments({}))
    else
      return value
    end
  end
end

---@param value any
---@return boolean
local function negate(value)
  return not is_true(value)
end

local ENDS_TEST = { ["and"] = true, ["or"] = true, ["else"] = true, ["if"] = true }

---What follows an `is`.
---@param value jinja.Expression
---@return jinja.Expression
function Parser:test(value)
  local is_negated, name = self:takes("not"), self:name()
  local token = self.tokens[self.at]
  local is_bare = token.kind == "literal"
    or self:sees("[")
    or token.kind == "name" and not ENDS_TEST[token.value]
  local arguments = is_bare and { value, self:postfix() } or self:arguments({ value })
  local test = call("the test " .. name, constant(library.tests[name]), arguments)
  return is_negated and applied(negate, { test }) or test
end

---Reads any filters and tests that follow a value.
---@param value jinja.Expression
---@return jinja.Expression
function Parser:filtered(value)
  if self:takes("is") then return self:filtered(self:test(value)) end
  if not self:takes("|") then return value end
  local name = self:name()
  local filter = constant(library.filters[name])
  return self:filtered(call("the filter " .. name, filter, self:arguments({ value })))
end

---@param operation fun(a: number, b: number): number
---@return function
local function on_numbers(operation)
  return function(a, b)
    local result = operation(expect(a, "number"), expect(b, "number"))
    return math.abs(result) < 2 ^ 53 and result or fail("a number is too large, or divided by 0")
  end
end

---@param operation fun(a: any, b: any): boolean
---@return function
local function ordering(operation)
  return function(a, b)
    return operation(expect(a, type(a) == "string" and "string" or "number"), expect(b, type(a)))
  end
end

local function add(a, b)
  if type(a) == "number" then return a + expect(b, "number") end
  if type(a) == "string" then return values.join({ a, expect(b, "string") }, "") end
  local joined = table.move(expect(a, "list"), 1, #a, 1, {})
  return values.list(table.move(expect(b, "list"), 1, #b, #a + 1, joined))
end

local multiply_numbers = on_numbers(function(a, b)
  return a * b
end)

local function multiply(a, b)
  if type(a) ~= "string" then return multiply_numbers(a, b) end
  values.spend(math.max(#a, 1) * math.max(expect(b, "number"), 0))
  return a:rep(b)
end

-- The binary operators, from those that bind least.
-- stylua: ignore
local LEVELS = {
  {
    ["=="] = values.equal,
    ["!="] = function(a, b) return not values.equal(a, b) end,
    ["<"] = ordering(function(a, b) return a < b end),
    [">"] = ordering(function(a, b) return a > b end),
    ["<="] = ordering(function(a, b) return a <= b end),
    [">="] = ordering(function(a, b) return a >= b end),
    ["in"] = function(a, b) return values.contains(b, a) end,
    ["not"] = function(a, b) return not values.contains(b, a) end,
  },
  { ["+"] = add, ["-"] = on_numbers(function(a, b) return a - b end) },
  { ["~"] = function(a, b) return values.join({ values.text(a), values.text(b) }, "") end },
  {
    ["*"] = multiply,
    ["%"] = on_numbers(function(a, b) return a % b end),
    ["//"] = on_numbers(function(a, b) return math.floor(a / b) end),
  },
}

---@param left jinja.Expression
---@param right jinja.Expression
---@param decisive boolean the truth of `left` that makes it the result
---@return jinja.Expression
local function short_circuit(left, right, decisive)
  return function(scope)
    local value = left(scope)
    if is_true(value) == decisive then return value end
    return right(scope)
  end
end

---@param level integer
---@return jinja.Expression
function Parser:binary(level)
  if not LEVELS[level] then return self:filtered(self:postfix()) end
  local result, compared = self:binary(level + 1), nil
  while true do
    local sign = self.tokens[self.at].value
    local operation = LEVELS[level][sign]
    if not (operation and self:takes(sign)) then return result end
    if sign == "not" then self:needs("in") end
    local right = self:binary(level + 1)
    local step = applied(operation, { compared or result, right })
    -- a < b < c means a < b and b < c.
    result, compared = compared and short_circuit(result, step, false) or step, level == 1 and right
  end
end

---@return jinja.Expression
function Parser:negation()
  return self:takes("not") and applied(negate, { self:negation() }) or self:binary(1)
end

---@return jinja.Expression
function Parser:conjunction()
  local left = self:negation()
  return self:takes("and") and short_circuit(left, self:conjunction(), false) or left
end

---An expression that does not take in a following `if`.
---@return jinja.Expression
function Parser:disjunction()
  local left = self:conjunction()
  return self:takes("or") and short_circuit(left, self:disjunction(), true) or left
end

---@return jinja.Expression
function Parser:expression()
  local value = self:disjunction()
  if not self:takes("if") then return value end
  local condition = self:disjunction()
  local otherwise = self:takes("else") and self:expression() or constant(UNDEFINED)
  return function(scope)
    return (is_true(condition(scope)) and value or otherwise)(scope)
  end
end

return Parser
