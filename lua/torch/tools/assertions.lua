-- The assertions of torch.Tester. Each returns whether it held, and takes a message last. Those
-- that compare numbers also take a tolerance, before or after the message.
local difference = require("torch.tools.difference")
local torch = require("torch.package")

---@class torch.Tester
local Tester = torch.getmetatable("torch.Tester")

local TINY = 1e-16

---Sorts out the optional arguments of an assertion.
---@param default_tolerance? number nil if the assertion takes none
---@param ... any
---@return string? message
---@return number tolerance
local function optional(default_tolerance, ...)
  local given = {}
  for i = 1, select("#", ...) do
    local value = select(i, ...)
    local kind = type(value)
    if value ~= nil then
      if given[kind] or not (kind == "string" or kind == "number" and default_tolerance) then
        error(("Unexpected arguments to an assertion: the %s %s"):format(kind, tostring(value)), 3)
      end
      given[kind] = value
    end
  end
  if (given.number or 0) < 0 then error("a tolerance cannot be negative", 3) end
  return given.string, given.number or default_tolerance or 0
end

---Every assertion ends here, which subclasses rely on.
---@param holds any
---@param message string
---@return boolean
function Tester:_assert_sub(holds, message)
  if holds then return self:_success() end
  return self:_failure(message)
end

---Words the outcome of an assertion, and records it.
---@param self torch.Tester
---@param holds any
---@param message? string the user's
---@param violation string a format for the values that follow
---@param ... any
---@return boolean
local function judge(self, holds, message, violation, ...)
  if holds then return self:_assert_sub(true, message or "") end
  return self:_assert_sub(false, (message and message .. "\n" or "") .. violation:format(...))
end

---@param condition any
---@param ... string
---@return boolean
function Tester:assert(condition, ...)
  local message = optional(nil, ...)
  if type(condition) ~= "boolean" then
    self:_warning(("assert should only be used for booleans, not a %s"):format(type(condition)))
  end
  return judge(self, condition, message, "BOOL violation: condition=%s", condition)
end

---@param label string
---@param holds fun(a: any, b: any): boolean
---@return fun(self: torch.Tester, a: any, b: any, message?: string): boolean
local function relation(label, holds)
  return function(self, a, b, ...)
    return judge(self, holds(a, b), optional(nil, ...), "%s violation: %s, %s", label, a, b)
  end
end

-- stylua: ignore start
Tester.assertlt = relation("LT(<)", function(a, b) return a < b end)
Tester.assertgt = relation("GT(>)", function(a, b) return a > b end)
Tester.assertle = relation("LE(<=)", function(a, b) return a <= b end)
Tester.assertge = relation("GE(>=)", function(a, b) return a >= b end)
Tester.asserteq = relation("EQ(==)", function(a, b) return a == b end)
-- stylua: ignore end

---@param a any
---@param b any
---@param ... string
---@return boolean
function Tester:assertne(a, b, ...)
  if type(a) == type(b) and (type(a) == "table" or type(a) == "userdata") then
    self:_warning("assertne should only be used to compare basic values: ne compares contents")
  end
  return judge(self, a ~= b, optional(nil, ...), "NE(~=) violation: %s, %s", a, b)
end

---@alias torch.Tester.Check fun(self: torch.Tester, a: any, b: any, ...: number|string): boolean

---Makes the assertion that two values are alike, and its opposite.
---@param label string
---@param default_tolerance number
---@param compare fun(a: any, b: any, tolerance: number, tester: torch.Tester): string?
---@return torch.Tester.Check
---@return torch.Tester.Check
local function comparisons(label, default_tolerance, compare)
  return function(self, a, b, ...)
    local message, tolerance = optional(default_tolerance, ...)
    local found = compare(a, b, tolerance, self)
    return judge(self, not found, message, "%sEQ(==) violation: %s", label, found)
  end, function(self, a, b, ...)
    local message, tolerance = optional(default_tolerance, ...)
    local found = compare(a, b, tolerance, self)
    return judge(self, found, message, "%sNE(~=) violation: equal within %s", label, tolerance)
  end
end

---@param a torch.Tensor
---@param b torch.Tensor
---@param tolerance number
---@param tester torch.Tester
---@return string?
local function compare_tensors(a, b, tolerance, tester)
  if not torch.isTensor(a) then error("First argument should be a Tensor", 3) end
  if not torch.isTensor(b) then error("Second argument should be a Tensor", 3) end
  local ignores_shape = tester._assertTensorEqIgnoresDims
  if ignores_shape and a:nElement() == b:nElement() and not a:isSize(b:size()) then
    tester:_warning("the tensors have as many elements but different dimensions, which eq refuses")
  end
  return difference.between_tensors(a, b, tolerance, ignores_shape)
end

Tester.eq, Tester.ne = comparisons("", 0, difference.between)
Tester.assertGeneralEq, Tester.assertGeneralNe = Tester.eq, Tester.ne
Tester.assertTableEq, Tester.assertTableNe = comparisons("Table", 0, difference.between)
Tester.assertTensorEq, Tester.assertTensorNe = comparisons("Tensor", TINY, compare_tensors)
Tester.assertalmosteq = comparisons("ALMOST_", TINY, difference.between)

---Asserts that `action` raises an error for which `accepts` returns true.
---@param action function
---@param accepts fun(failure: any): any
---@param ... string
---@return boolean
function Tester:assertErrorObj(action, accepts, ...)
  local message = optional(nil, ...)
  local ok, failure = pcall(action)
  if ok then return judge(self, false, message, "ERROR violation: there was no error") end
  return judge(self, accepts(failure), message, "ERROR violation: err=%s", failure)
end

---@param action function
---@param ... string
---@return boolean
function Tester:assertError(action, ...)
  return self:assertErrorObj(action, function()
    return true
  end, ...)
end

---@param action function
---@param expected any the whole message
---@param ... string
---@return boolean
function Tester:assertErrorMsg(action, expected, ...)
  return self:assertErrorObj(action, function(failure)
    return failure == expected
  end, ...)
end

---@param action function
---@param pattern string
---@param ... string
---@return boolean
function Tester:assertErrorPattern(action, pattern, ...)
  return self:assertErrorObj(action, function(failure)
    return tostring(failure):find(pattern)
  end, ...)
end

---@param action function
---@param ... string
---@return boolean
function Tester:assertNoError(action, ...)
  local message = optional(nil, ...)
  local ok, failure = pcall(action)
  return judge(self, ok, message, "ERROR violation: err=%s", failure)
end
