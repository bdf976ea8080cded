---argcheck: functions that take their arguments in order or by name, with types and defaults.
---Many data loaders of Torch7 programs are written with it.
local doc = require("argcheck.doc")
local env = require("argcheck.env")

---@class argcheck.Rule
---@field name string
---@field type? string
---@field help? string
---@field doc? string
---@field opt? boolean whether it may be nil
---@field default? any
---@field defaulta? string the argument whose value is the default
---@field defaultf? fun(): any
---@field check? fun(value: any): boolean

---@class argcheck.Rules
---@field [integer] argcheck.Rule
---@field help? string
---@field doc? string
---@field pack? boolean give the values as one table, by name
---@field quiet? boolean return true before the values, or false and the usage, and raise nothing
---@field call? function what to call with the values
---@field overload? function an earlier checker, whose rules are tried first
---@field force? boolean try these rules before those of `overload`
---@field nonamed? boolean
---@field noordered? boolean

---@type table<function, argcheck.Rules[]>
local overloads_of = setmetatable({}, { __mode = "k" })

---@param rule argcheck.Rule
---@return boolean
local function is_optional(rule)
  return rule.opt or rule.default ~= nil or rule.defaulta ~= nil or rule.defaultf ~= nil
end

---@param rule argcheck.Rule
---@param value any
---@return boolean
local function accepts(rule, value)
  if value == nil then return is_optional(rule) or not rule.type end
  return (not rule.type or env.istype(value, rule.type)) and (not rule.check or rule.check(value))
end

---Matches positional arguments, from `at` on, to the rules from `index` on. It backtracks to skip
---optional rules.
---@param rules argcheck.Rules
---@param index integer
---@param arguments { n: integer }
---@param at integer
---@return table? values by name
local function match_ordered(rules, index, arguments, at)
  local rule = rules[index]
  if not rule then return at > arguments.n and {} or nil end
  local takes = at <= arguments.n and accepts(rule, arguments[at])
  local values = takes and match_ordered(rules, index + 1, arguments, at + 1)
  if values then values[rule.name] = arguments[at] end
  return values or is_optional(rule) and match_ordered(rules, index + 1, arguments, at) or nil
end

---Matches `f{...}`, or `object:f{...}` if the first rule is named self.
---@param rules argcheck.Rules
---@param arguments { n: integer }
---@return table? values by name
local function match_named(rules, arguments)
  local count = rules[1] and rules[1].name == "self" and 2 or 1
  local named, values = arguments[count], {}
  if arguments.n ~= count or env.type(named) ~= "table" then return nil end
  for i, rule in ipairs(rules) do
    local value = named[rule.name]
    if i < count then value = arguments[1] end
    if not accepts(rule, value) then return nil end
    values[rule.name] = value
  end
  for name in pairs(named) do
    if values[name] == nil then return nil end
  end
  return values
end

---Fills in the defaults, then returns the values or passes them to `rules.call`.
---@param rules argcheck.Rules
---@param values table
---@return any ...
local function finish_call(rules, values)
  local list = {}
  for _, rule in ipairs(rules) do
    if values[rule.name] == nil then values[rule.name] = rule.default end
    if values[rule.name] == nil and rule.defaultf then values[rule.name] = rule.defaultf() end
  end
  for i, rule in ipairs(rules) do
    if values[rule.name] == nil and rule.defaulta then values[rule.name] = values[rule.defaulta] end
    list[i] = values[rule.name]
  end
  local count = #rules
  if rules.pack and count > 0 and rules[1].name == "self" then
    list, count, values.self = { values.self, values }, 2, nil
  elseif rules.pack then
    list, count = { values }, 1
  end
  if rules.call then return rules.call(unpack(list, 1, count)) end
  if rules.quiet then return true, unpack(list, 1, count) end
  return unpack(list, 1, count)
end

---The help, with the list of arguments in the place of "@ARGP" or "@ARGT", or else after it.
---@param rules argcheck.Rules
---@return string
local function describe(rules)
  local lines = { "expected:" }
  for _, rule in ipairs(rules) do
    local form = is_optional(rule) and "  [%s = %s]  %s" or "  %s = %s  %s"
    lines[#lines + 1] = form:format(rule.name, rule.type or "any", rule.help or rule.doc or "")
  end
  local list, help = table.concat(lines, "\n"), rules.help or rules.doc or ""
  local before, after = help:match("^(.-)@ARG[PT](.*)")
  if not before then return help .. "\n" .. list end
  return before .. "\n" .. list .. after:gsub("@ARG[PT]", "")
end

---@param overloads argcheck.Rules[]
---@param arguments { n: integer }
---@return string
local function usage(overloads, arguments)
  local got, forms = {}, {}
  for i = 1, arguments.n do
    got[i] = env.type(arguments[i])
  end
  for i, rules in ipairs(overloads) do
    forms[i] = describe(rules)
  end
  return ("invalid arguments (%s)\n%s"):format(table.concat(got, ", "), table.concat(forms, "\n"))
end

---Makes a function that checks its arguments against the rules and returns their values.
---@param rules argcheck.Rules
---@return function
return function(rules)
  local overloads = { unpack(overloads_of[rules.overload] or {}) }
  table.insert(overloads, rules.force and 1 or #overloads + 1, rules)
  if rules.doc or rules.help then doc(describe(rules) .. "\n") end

  local function checker(...)
    local arguments = { n = select("#", ...), ... }
    for _, candidate in ipairs(overloads) do
      local values = not candidate.noordered and match_ordered(candidate, 1, arguments, 1)
        or not candidate.nonamed and match_named(candidate, arguments)
      if values then return finish_call(candidate, values) end
    end
    if rules.quiet then return false, usage(overloads, arguments) end
    error(usage(overloads, arguments), 2)
  end
  overloads_of[checker] = overloads
  return checker
end
