---Cuts a Jinja template into tokens. White space is treated as Hugging Face asks of Jinja, with
---`trim_blocks` and `lstrip_blocks`.
local values = require("rekindle.pretrained.jinja.values")

---@class jinja.Token
---@field kind "text"|"name"|"literal"|"sign"|"eof" the signs include the tags' brackets
---@field value any

local CLOSING = { ["{"] = "}}", ["%"] = "%}", ["#"] = "#}" }
local SIGNS = { "^[=!<>]=", "^//", "^%*%*", "^[-+*/%%~|.,:=<>()%[%]{}]" }
local NESTING = { ["("] = 1, ["["] = 1, ["{"] = 1, [")"] = -1, ["]"] = -1, ["}"] = -1 }
local HEX_DIGITS = { x = 2, u = 4, U = 8 }
-- stylua: ignore
local ESCAPES = {
  a = "\a", b = "\b", f = "\f", n = "\n", r = "\r", t = "\t", v = "\v",
  ["\\"] = "\\", ["'"] = "'", ['"'] = '"', ["\n"] = "",
}

---@param source string
---@param at integer of the opening quote
---@return string value
---@return integer after
local function read_string(source, at)
  local parts, stop = {}, "[\\" .. source:sub(at, at) .. "]"
  while true do
    local found = source:find(stop, at + 1) or values.fail("a string is not closed")
    parts[#parts + 1] = source:sub(at + 1, found - 1)
    if source:sub(found, found) ~= "\\" then return table.concat(parts), found + 1 end
    at = found + 1
    local letter = source:sub(at, at)
    local digits = HEX_DIGITS[letter]
      and source:match("^" .. ("%x"):rep(HEX_DIGITS[letter]), at + 1)
    if digits then
      parts[#parts + 1], at = values.character(tonumber(digits, 16)), at + #digits
    elseif letter:find("[%dxuUN]") then
      values.fail("the escape \\%s is not supported here", letter)
    else
      parts[#parts + 1] = ESCAPES[letter] or ("\\" .. letter)
    end
  end
end

---@param source string
---@param at integer
---@return jinja.Token
---@return integer after
local function read_token(source, at)
  if source:find("^['\"]", at) then
    local value, after = read_string(source, at)
    return { kind = "literal", value = value }, after
  end
  local word = source:match("^[%a_][%w_]*", at)
  if word then return { kind = "name", value = word }, at + #word end
  if source:find("^%d+%.%d", at) then values.fail("numbers with a fraction are not supported") end
  word = source:match("^%d+", at)
  if word then return { kind = "literal", value = tonumber(word) }, at + #word end
  for _, pattern in ipairs(SIGNS) do
    word = source:match(pattern, at)
    if word then return { kind = "sign", value = word }, at + #word end
  end
  return values.fail("did not expect %q", source:sub(at, at + 20)), at
end

---Adds the tokens within a tag.
---@param source string
---@param at integer after the opening bracket
---@param closing string
---@param tokens jinja.Token[]
---@return integer at of the closing bracket, after any - or +
local function read_tag(source, at, closing, tokens)
  local depth = 0
  while true do
    at = source:find("%S", at) or values.fail("expected %s before the end", closing)
    local bracket = source:match("^[-+]?()", at)
    if depth == 0 and source:sub(bracket, bracket + 1) == closing then return bracket end
    local token
    token, at = read_token(source, at)
    tokens[#tokens + 1] = token
    depth = depth + (token.kind == "sign" and NESTING[token.value] or 0)
  end
end

---@param text string before a statement or a comment
---@param starts_line boolean
---@return string
local function without_indentation(text, starts_line)
  local last = #text
  while last > 0 and text:find("^[ \t]", last) do
    last = last - 1
  end
  local is_indented = last == 0 and starts_line or text:sub(last, last) == "\n"
  return is_indented and text:sub(1, last) or text
end

---@param source string
---@return jinja.Token[]
return function(source)
  source = source:gsub("\r\n?", "\n"):gsub("\n$", "")
  local tokens, at, strips_start = {}, 1, false
  while true do
    local open, last, kind, control = source:find("{([{%%#])([-+]?)", at)
    local text = source:sub(at, open and open - 1)
    text = values.strip(text, strips_start, control == "-")
    if control == "" and kind ~= "{" then
      text = without_indentation(text, at == 1 or source:sub(at - 1, at - 1) == "\n")
    end
    tokens[#tokens + 1] = { kind = "text", value = text }
    if not open then break end

    local closing = CLOSING[kind]
    local close
    if kind == "#" then
      close = source:find(closing, last + 1, true) or values.fail("a comment is not closed")
    else
      tokens[#tokens + 1] = { kind = "sign", value = "{" .. kind }
      close = read_tag(source, last + 1, closing, tokens)
      tokens[#tokens + 1] = { kind = "sign", value = closing }
    end
    control = close - 1 > last and source:sub(close - 1, close - 1)
    at, strips_start = close + 2, control == "-"
    if kind ~= "{" and control ~= "+" and source:sub(at, at) == "\n" then at = at + 1 end
  end
  tokens[#tokens + 1] = { kind = "eof", value = "the end" }
  return tokens
end
