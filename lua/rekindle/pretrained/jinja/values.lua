---The values of a template, which behave as Python's do. Strings, numbers, booleans and functions
---are Lua's. Anything else is a table with a `kind`.
local json = require("cjson")
local sorted_keys = require("torch.support.sorted_keys")
local tokens = require("rekindle.tokens")

local values = {}

---@class jinja.Dict
---@field kind "dict"|"namespace"
---@field keys any[] in order
---@field items table

values.NONE, values.UNDEFINED = { kind = "none" }, { kind = "undefined" }

---What is left for the template that is being rendered: steps, and the size of any one value.
values.budget = { steps = 0, size = 0 }

---@param format string
---@param ... any
---@return any never so that it can follow an `or`
function values.fail(format, ...)
  error(format:format(...), 0)
end

---Counts one step of work, which makes a value of `size` bytes or items.
---@param size number
function values.spend(size)
  local budget = values.budget
  budget.steps = budget.steps - 1 - size / 1000
  if budget.steps < 0 or size > budget.size then
    values.fail("it does far more work than these messages need")
  end
end

---@param value any
---@return string
function values.kind(value)
  return type(value) == "table" and value.kind or type(value)
end

---@generic T
---@param value T
---@param kind string
---@return T value
function values.expect(value, kind)
  if values.kind(value) == kind then return value end
  return values.fail("expected a %s, got %s", kind, values.kind(value))
end

---@param items any[] which become the list
---@return any[]
function values.list(items)
  values.spend(#items)
  return rawset(items, "kind", "list")
end

---@param kind? "namespace"
---@return jinja.Dict
function values.dict(kind)
  return { kind = kind or "dict", keys = {}, items = {} }
end

---@param dict jinja.Dict
---@param key any
---@param value any
function values.put(dict, key, value)
  if dict.items[key] == nil then table.insert(dict.keys, key) end
  dict.items[key] = value
end

-- Lua's tables have no order, and models were trained on tools whose keys come in this one.
local KEY_ORDER =
  { "type", "function", "name", "description", "parameters", "properties", "required", "arguments" }
local HOLDS_DICT = { parameters = true, properties = true, arguments = true }

---Copies a Lua value, and widens the budget by its size.
---@param value any
---@param name? any its key, which tells what an empty table is
---@return any
function values.import(value, name)
  local budget = values.budget
  local length = type(value) == "string" and #value or 0
  budget.steps, budget.size = budget.steps + 1000 + length, budget.size + 1000 + 64 * length
  if value == json.null then return values.NONE end
  if type(value) ~= "table" then return value end
  if value[1] ~= nil or next(value) == nil and not HOLDS_DICT[name] then
    local items = {}
    for i, item in ipairs(value) do
      items[i] = values.import(item)
    end
    return values.list(items)
  end
  local dict = values.dict()
  for _, keys in ipairs({ KEY_ORDER, sorted_keys(value) }) do
    for _, key in ipairs(keys) do
      if value[key] ~= nil and dict.items[key] == nil then
        values.put(dict, key, values.import(value[key], key))
      end
    end
  end
  return dict
end

---What a loop goes over: a list's items, a dictionary's keys or a string's characters.
---@param value any
---@return any[]
function values.items(value)
  local kind = values.kind(value)
  if kind == "list" then return value end
  if kind == "dict" then return value.keys end
  if kind == "undefined" then return {} end
  if kind ~= "string" then values.fail("cannot go over the items of a %s", kind) end
  local characters = {}
  for character in value:gmatch(".[\128-\191]*") do
    characters[#characters + 1] = character
  end
  return values.list(characters)
end

---@param value any
---@return boolean
function values.is_true(value)
  if type(value) == "table" then return value.kind == "namespace" or #(value.keys or value) > 0 end
  return value ~= false and value ~= 0 and value ~= ""
end

---@param a any
---@param b any
---@return boolean
function values.equal(a, b)
  values.spend(0)
  if type(a) == "boolean" then a = a and 1 or 0 end
  if type(b) == "boolean" then b = b and 1 or 0 end
  local kind = values.kind(a)
  if kind ~= values.kind(b) or kind ~= "list" and kind ~= "dict" then return a == b end
  if #values.items(a) ~= #values.items(b) then return false end
  for i, item in ipairs(values.items(a)) do
    if kind == "list" and not values.equal(item, b[i]) then return false end
    if kind == "dict" and not values.equal(a.items[item], b.items[item]) then return false end
  end
  return true
end

---@param container any
---@param wanted any
---@return boolean
function values.contains(container, wanted)
  if type(container) == "string" then
    return container:find(values.expect(wanted, "string"), 1, true) ~= nil
  end
  for _, item in ipairs(values.items(container)) do
    if values.equal(item, wanted) then return true end
  end
  return false
end

---@param parts string[]
---@param separator string
---@return string
function values.join(parts, separator)
  local size = 0
  for _, part in ipairs(parts) do
    size = size + #part + #separator
  end
  values.spend(size)
  return table.concat(parts, separator)
end

---@param code integer
---@return string in UTF-8
function values.character(code)
  if code > 0x10FFFF or code >= 0xD800 and code < 0xE000 then
    values.fail("there is no character U+%X", code)
  end
  local above = code - 0x10000
  local escape = above < 0 and ("\\u%04x"):format(code)
    or ("\\u%04x\\u%04x"):format(0xD800 + math.floor(above / 1024), 0xDC00 + above % 1024)
  return json.decode('"' .. escape .. '"')
end

local STRIP_LEFT = tokens.pipeline({ { kind = "strip", left = true } })
local STRIP_RIGHT = tokens.pipeline({ { kind = "strip", right = true } })

---Removes Unicode's white space.
---@param text string
---@param left boolean
---@param right boolean
---@return string
function values.strip(text, left, right)
  if left then text = STRIP_LEFT:rewrite(text) end
  return right and STRIP_RIGHT:rewrite(text) or text
end

---How a notation writes values.
---@class jinja.Notation
---@field words table<any, string> for true, false and none
---@field quote fun(text: string): string
---@field comma string
---@field colon string
---@field indent? string
---@field sorts? boolean

---@param number number
---@return string the shortest that reads back as it
local function number_text(number)
  if number % 1 == 0 and math.abs(number) < 1e16 then return ("%d"):format(number) end
  for digits = 15, 16 do
    local text = ("%." .. digits .. "g"):format(number)
    if tonumber(text) == number then return text end
  end
  return ("%.17g"):format(number)
end

---@param value any
---@param notation jinja.Notation
---@param margin string a new line and its indentation
---@return string
function values.write(value, notation, margin)
  local kind = values.kind(value)
  if notation.words[value] then return notation.words[value] end
  if kind == "number" then return number_text(value) end
  if kind == "string" then return notation.quote(value) end
  if kind ~= "list" and kind ~= "dict" then values.fail("cannot write a value that is %s", kind) end
  local parts, inner = {}, notation.indent and margin .. notation.indent or ""
  local items = kind == "dict" and notation.sorts and sorted_keys(value.items)
    or values.items(value)
  for i, item in ipairs(items) do
    parts[i] = inner .. values.write(item, notation, inner)
    if kind == "dict" then
      parts[i] = parts[i] .. notation.colon .. values.write(value.items[item], notation, inner)
    end
  end
  local body = values.join(parts, notation.comma) .. (notation.indent and parts[1] and margin or "")
  return kind == "list" and "[" .. body .. "]" or "{" .. body .. "}"
end

local PYTHON_ESCAPES = { ["\n"] = "\\n", ["\r"] = "\\r", ["\t"] = "\\t" }

---@type jinja.Notation
local PYTHON = {
  words = { [true] = "True", [false] = "False", [values.NONE] = "None" },
  comma = ", ",
  colon = ": ",
  quote = function(text)
    local mark = text:find("'") and not text:find('"') and '"' or "'"
    local escaped = text:gsub("[\\" .. mark .. "]", "\\%0"):gsub("%c", function(control)
      return PYTHON_ESCAPES[control] or ("\\x%02x"):format(control:byte())
    end)
    return mark .. escaped .. mark
  end,
}

---A value as a template prints it.
---@param value any
---@return string
function values.text(value)
  if type(value) == "string" then return value end
  return value == values.UNDEFINED and "" or values.write(value, PYTHON, "")
end

return values
