-- torch.Tester: collecting tests, running them, and the assertions that they use.
local difference = require("torch.tools.difference")
local sorted_keys = require("torch.support.sorted_keys")
---@class torch
local torch = require("torch.package")

local WIDTH = 80

---A table of tests that refuses a second test of the same name.
---@return table<string, function>
function torch.TestSuite()
  local tests = {}
  return setmetatable({ __tests = tests, __isTestSuite = true }, {
    __index = tests,
    __newindex = function(_, name, test)
      if tests[name] ~= nil and test ~= nil then
        error(("Test %s is already defined."):format(name), 2)
      end
      tests[name] = test
    end,
  })
end

---@class torch.Tester.Outcome
---@field name string
---@field asserts integer
---@field failures integer
---@field warnings table<string, boolean>
---@field raised? boolean

---@class torch.Tester
---@field tests table<string, function>
---@field disabledTests table<string, boolean>
---@field errors string[] failed assertions and errors
---@field warnings string[]
---@field countasserts integer in the latest run
---@field earlyAbort? boolean
---@field rethrow? boolean
---@field summaryOnly? boolean
---@field _assertTensorEqIgnoresDims boolean
---@field package _outcome torch.Tester.Outcome of the test that is running
local Tester = torch.class("torch.Tester")

---@param name string
---@return torch.Tester.Outcome
local function new_outcome(name)
  return { name = name, asserts = 0, failures = 0, warnings = {} }
end

function Tester:__init()
  self.tests, self.disabledTests, self.errors, self.warnings = {}, {}, {}, {}
  self.countasserts = 0
  self._assertTensorEqIgnoresDims = true
  self._outcome = new_outcome("")
end

---@param stops boolean whether to stop after the first test that fails
function Tester:setEarlyAbort(stops)
  self.earlyAbort = stops
end

---@param rethrows boolean whether an error in a test ends the run
function Tester:setRethrowErrors(rethrows)
  self.rethrow = rethrows
end

---@param is_brief boolean whether to leave the messages out of the report
function Tester:setSummaryOnly(is_brief)
  self.summaryOnly = is_brief
end

---`message` with a stack traceback, from which the tester's own frames are removed.
---@param message any
---@return string
local function with_traceback(message)
  local calls = debug.traceback("", 2):gsub("\n%s*%[C%]: in function 'xpcall'.*", "")
  return tostring(message) .. calls:gsub("\n[^\n]*/tools/%a+%.lua:[^\n]*", "")
end

---@return true
function Tester:_success()
  self._outcome.asserts = self._outcome.asserts + 1
  return true
end

---@param message string
---@return false
function Tester:_failure(message)
  local outcome = self._outcome
  outcome.asserts, outcome.failures = outcome.asserts + 1, outcome.failures + 1
  table.insert(self.errors, outcome.name .. "\n" .. with_traceback(message))
  return false
end

---Each test gives a warning once.
---@param message string
function Tester:_warning(message)
  local outcome = self._outcome
  if outcome.warnings[message] then return end
  outcome.warnings[message] = true
  table.insert(self.warnings, outcome.name .. "\n" .. with_traceback(message))
end

---Adds a test, or a table of tests by name. Those named `_setUp` and `_tearDown` are called
---before and after each of the others, with its name.
---@param test function|table<string, function>
---@param name? string
---@return self
function Tester:add(test, name)
  if type(test) == "table" then
    if not test.__isTestSuite then
      self:_warning("use TestSuite rather than plain lua table: it notices a name used twice")
    end
    local members = test.__isTestSuite and test.__tests or test --[[@as any]]
    for key, member in pairs(members) do
      if type(member) == "table" then error("Nested sets of tests are not supported", 2) end
      self:add(member, key)
    end
    return self
  end
  if type(test) ~= "function" then
    error(("a test must be a function or a table of them, not a %s"):format(type(test)), 2)
  end
  name = tostring(name or "unknown")
  if name == "_setUp" or name == "_tearDown" then
    if self[name] then error(("Only one %s function can be added"):format(name), 2) end
    self[name] = test
  else
    if self.tests[name] then error(("Test %s is already defined."):format(name), 2) end
    self.tests[name] = test
  end
  return self
end

---Makes `run` skip these tests, and say so.
---@param names string|string[]
---@return self
function Tester:disable(names)
  for _, name in ipairs(type(names) == "table" and names or { names }) do
    if not self.tests[name] then error(("there is no test '%s' to disable"):format(name), 2) end
    self.disabledTests[name] = true
  end
  return self
end

---@param self torch.Tester
---@param patterns? string|string[]
---@return string[] names in order
local function choose(self, patterns)
  local chosen = patterns and {} or self.tests
  for _, pattern in ipairs(type(patterns) == "table" and patterns or { patterns }) do
    local found = false
    for name, test in pairs(self.tests) do
      if name == pattern or name:match(tostring(pattern)) then
        chosen[name], found = test, true
      end
    end
    if not found then error(("no test matches '%s'"):format(pattern), 3) end
  end
  return sorted_keys(chosen)
end

---Calls a test, `_setUp` or `_tearDown`, and records any error that it raises.
---@param self torch.Tester
---@param step? function
---@param ... string
---@return boolean ok
local function attempt(self, step, ...)
  if not step then return true end
  if self.rethrow then
    step(...)
    return true
  end
  local ok, failure = xpcall(step, with_traceback, ...)
  if not ok then
    self._outcome.raised = true
    table.insert(self.errors, ("%s\n Function call failed\n%s"):format(self._outcome.name, failure))
  end
  return ok
end

---@param self torch.Tester
---@param name string
---@return "PASS"|"FAIL"|"ERROR"|"SKIP"
local function run_test(self, name)
  local outcome = new_outcome(name)
  self._outcome = outcome
  if self.disabledTests[name] then return "SKIP" end
  if attempt(self, rawget(self, "_setUp"), name) then attempt(self, self.tests[name]) end
  attempt(self, rawget(self, "_tearDown"), name)
  self.countasserts = self.countasserts + outcome.asserts
  return outcome.raised and "ERROR" or outcome.failures > 0 and "FAIL" or "PASS"
end

---@param count integer
---@param noun string
---@return string
local function plural(count, noun)
  return ("%d %s%s"):format(count, noun, count == 1 and "" or "s")
end

---@param self torch.Tester
---@param counts table<string, integer> of tests by verdict
---@param total integer
local function report(self, counts, total)
  local parts = { plural(counts.FAIL, "failure"), plural(counts.ERROR, "error") }
  if #self.warnings > 0 then parts[#parts + 1] = plural(#self.warnings, "warning") end
  if counts.SKIP > 0 then parts[#parts + 1] = counts.SKIP .. " disabled" end
  local asserts, tests = plural(self.countasserts, "assert"), plural(total, "test")
  io.write(("Completed %s in %s with %s\n"):format(asserts, tests, table.concat(parts, " and ")))
  if self.summaryOnly or #self.errors + #self.warnings == 0 then return end
  local rule = ("-"):rep(WIDTH) .. "\n"
  for _, messages in ipairs({ self.errors, self.warnings }) do
    for _, message in ipairs(messages) do
      io.write(rule .. message .. "\n\n")
    end
  end
  io.write(rule)
end

---Runs the tests in the order of their names, and raises an error at the end if any failed.
---@param patterns? string|string[] runs only the tests whose names match one
---@return integer status 0
function Tester:run(patterns)
  local names = choose(self, patterns)
  local counts = { PASS = 0, FAIL = 0, ERROR = 0, SKIP = 0 }
  self.countasserts = 0
  io.write(("Running %s\n"):format(plural(#names, "test")))
  for position, name in ipairs(names) do
    local title = ("%" .. #tostring(#names) .. "d/%d %s "):format(position, #names, name)
    io.write(title .. ("."):rep(WIDTH - #title - #" [PASS]"))
    io.flush()
    local verdict = run_test(self, name)
    io.write((" [%s]\n"):format(verdict))
    counts[verdict] = counts[verdict] + 1
    if self.earlyAbort and counts.FAIL + counts.ERROR > 0 then break end
  end
  report(self, counts, #names)
  if counts.FAIL + counts.ERROR > 0 then error("An error was found while running tests!", 2) end
  return 0
end

-- Assertions. Each returns whether it held, and takes an optional message last. Those that compare
-- numbers also take a tolerance, before or after the message.

local DEFAULT_TOLERANCE = 1e-16

---Parses the optional arguments of an assertion.
---@param default_tolerance? number nil if the assertion takes none
---@param ... any
---@return string? message
---@return number tolerance
local function parse_optional(default_tolerance, ...)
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

---Records the outcome of an assertion, with a message if it failed.
---@param self torch.Tester
---@param holds any
---@param message? string the user's
---@param violation string a format for the values that follow
---@param ... any
---@return boolean
local function record(self, holds, message, violation, ...)
  if holds then return self:_assert_sub(true, message or "") end
  return self:_assert_sub(false, (message and message .. "\n" or "") .. violation:format(...))
end

---@param condition any
---@param ... string
---@return boolean
function Tester:assert(condition, ...)
  local message = parse_optional(nil, ...)
  if type(condition) ~= "boolean" then
    self:_warning(("assert should only be used for booleans, not a %s"):format(type(condition)))
  end
  return record(self, condition, message, "BOOL violation: condition=%s", condition)
end

---@param label string
---@param holds fun(a: any, b: any): boolean
---@return fun(self: torch.Tester, a: any, b: any, message?: string): boolean
local function relation(label, holds)
  return function(self, a, b, ...)
    return record(self, holds(a, b), parse_optional(nil, ...), "%s violation: %s, %s", label, a, b)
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
  return record(self, a ~= b, parse_optional(nil, ...), "NE(~=) violation: %s, %s", a, b)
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
    local message, tolerance = parse_optional(default_tolerance, ...)
    local found = compare(a, b, tolerance, self)
    return record(self, not found, message, "%sEQ(==) violation: %s", label, found)
  end, function(self, a, b, ...)
    local message, tolerance = parse_optional(default_tolerance, ...)
    local found = compare(a, b, tolerance, self)
    return record(self, found, message, "%sNE(~=) violation: equal within %s", label, tolerance)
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
Tester.assertTensorEq, Tester.assertTensorNe =
  comparisons("Tensor", DEFAULT_TOLERANCE, compare_tensors)
Tester.assertalmosteq = comparisons("ALMOST_", DEFAULT_TOLERANCE, difference.between)

---Asserts that `action` raises an error for which `accepts` returns true.
---@param action function
---@param accepts fun(failure: any): any
---@param ... string
---@return boolean
function Tester:assertErrorObj(action, accepts, ...)
  local message = parse_optional(nil, ...)
  local ok, failure = pcall(action)
  if ok then return record(self, false, message, "ERROR violation: there was no error") end
  return record(self, accepts(failure), message, "ERROR violation: err=%s", failure)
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
  local message = parse_optional(nil, ...)
  local ok, failure = pcall(action)
  return record(self, ok, message, "ERROR violation: err=%s", failure)
end
