---Renders the part of Jinja that chat templates use. Anything else is an error. A template is
---data: it reaches only the values that it is given, and its work is bounded by their size.
local Parser = require("rekindle.pretrained.jinja.expressions")
local lex = require("rekindle.pretrained.jinja.lexer")
local library = require("rekindle.pretrained.jinja.library")
local values = require("rekindle.pretrained.jinja.values")

local jinja = {}

---Adds its text to `output`, and returns "break" or "continue" if it met one.
---@alias jinja.Statement fun(scope: table, output: string[]): string?

---Each reads what follows its keyword, up to and with its last `%}`.
---@type table<string, (fun(parser: jinja.Parser): jinja.Statement)?>
local statements = {}

---@param expression jinja.Expression
---@return jinja.Statement
local function printing(expression)
  return function(scope, output)
    output[#output + 1] = values.text(expression(scope))
  end
end

---Reads statements up to one of the keywords in `ends`, or up to the template's end.
---@param parser jinja.Parser
---@param ends string[]
---@return jinja.Statement
---@return string? keyword that ended it
local function block(parser, ends)
  local parts, keyword = {}, nil
  while not keyword do
    local text = parser:takes_any("text")
    if text then
      parts[#parts + 1] = text ~= "" and printing(function()
        return text
      end) or nil
    elseif parser:takes("{{") then
      parts[#parts + 1] = printing(parser:expression())
      parser:needs("}}")
    elseif parser:takes("{%") then
      local name = parser:name()
      for _, wanted in ipairs(ends) do
        if name == wanted then keyword = name end
      end
      local read = keyword
        or statements[name]
        or values.fail("{%% %s %%} is not supported here", name)
      if not keyword then parts[#parts + 1] = read(parser) end
    elseif ends[1] then
      values.fail("{%% %s %%} is missing", ends[1])
    else
      break
    end
  end
  return function(scope, output)
    values.spend(#output > values.budget.size and #output or 0)
    for _, part in ipairs(parts) do
      local jump = part(scope, output)
      if jump then return jump end
    end
  end,
    keyword
end

---The rest of a tag, a block, and the tag that ends it.
---@param parser jinja.Parser
---@param keyword string
---@return jinja.Statement
local function body_until(parser, keyword)
  parser:needs("%}")
  local body = block(parser, { keyword })
  parser:needs("%}")
  return body
end

---@param outer table
---@return table scope whose assignments do not reach the outer one
local function inside(outer)
  return setmetatable({}, { __index = outer })
end

---@param body jinja.Statement
---@param scope table
---@return string
local function text_of(body, scope)
  local output = {}
  local jump = body(scope, output)
  if jump then values.fail("{%% %s %%} is outside a loop", jump) end
  return values.join(output, "")
end

statements["if"] = function(parser)
  local condition = parser:expression()
  parser:needs("%}")
  local body, keyword = block(parser, { "endif", "elif", "else" })
  local otherwise = keyword == "elif" and statements["if"](parser)
    or keyword == "else" and body_until(parser, "endif")
  if not otherwise then parser:needs("%}") end
  return function(scope, output)
    local chosen = values.is_true(condition(scope)) and body or otherwise
    return chosen and chosen(scope, output) or nil
  end
end

---Reads one name, or several that unpack a list.
---@param parser jinja.Parser
---@return fun(scope: table, value: any): table assign which returns the scope
local function target(parser)
  local names, is_bracketed = {}, parser:takes("(")
  repeat
    names[#names + 1] = parser:name()
  until not parser:takes(",")
  if is_bracketed then parser:needs(")") end
  return function(scope, value)
    local items = #names == 1 and { value } or values.items(value)
    if #items ~= #names then values.fail("cannot give %d values to %d names", #items, #names) end
    for i, name in ipairs(names) do
      scope[name] = items[i]
    end
    return scope
  end
end

---@param items any[]
---@param i integer
---@return jinja.Dict
local function loop_variable(items, i)
  local fields = { index = i, index0 = i - 1, revindex = #items - i + 1, revindex0 = #items - i }
  fields.first, fields.last, fields.length = i == 1, i == #items, #items
  fields.previtem, fields.nextitem, fields.depth, fields.depth0 = items[i - 1], items[i + 1], 1, 0
  return { kind = "namespace", keys = {}, items = fields }
end

statements["for"] = function(parser)
  local assign = target(parser)
  parser:needs("in")
  local source = parser:disjunction()
  local condition = parser:takes("if") and parser:expression()
  parser:needs("%}")
  local body, keyword = block(parser, { "endfor", "else" })
  local otherwise = keyword == "else" and body_until(parser, "endfor")
  if not otherwise then parser:needs("%}") end
  return function(scope, output)
    local items = {}
    for _, item in ipairs(values.items(source(scope))) do
      values.spend(0)
      if not condition or values.is_true(condition(assign(inside(scope), item))) then
        items[#items + 1] = item
      end
    end
    for i, item in ipairs(items) do
      local inner = assign(inside(scope), item)
      inner.loop = loop_variable(items, i)
      if body(inner, output) == "break" then break end
    end
    if otherwise and #items == 0 then return otherwise(inside(scope), output) end
  end
end

---The value of a `set`: an expression, or the text of a block.
---@param parser jinja.Parser
---@return jinja.Expression
local function assigned_value(parser)
  if parser:takes("=") then
    local expression = parser:expression()
    parser:needs("%}")
    return expression
  end
  local body = body_until(parser, "endset")
  return function(scope)
    return text_of(body, inside(scope))
  end
end

function statements.set(parser)
  local assign
  if parser:sees(".", 1) then
    local space = parser:name()
    parser:needs(".")
    local field = parser:name()
    function assign(scope, value)
      values.put(values.expect(scope[space], "namespace"), field, value)
    end
  else
    assign = target(parser)
  end
  local value = assigned_value(parser)
  return function(scope)
    assign(scope, value(scope))
  end
end

function statements.macro(parser)
  local name, names, places, defaults = parser:name(), {}, {}, {}
  parser:needs("(")
  parser:each_until(")", function()
    names[#names + 1] = parser:name()
    places[#names], places[names[#names]] = #names, #names
    defaults[#names] = parser:takes("=") and parser:expression()
  end)
  local body = body_until(parser, "endmacro")
  return function(scope)
    scope[name] = function(arguments)
      local inner, given = inside(scope), {}
      for key, value in pairs(arguments) do
        given[places[key] or values.fail("the macro %s has no argument %s", name, key)] = value
      end
      for place, parameter in ipairs(names) do
        if given[place] == nil and defaults[place] then given[place] = defaults[place](inner) end
        inner[parameter] = given[place] == nil and values.UNDEFINED or given[place]
      end
      return text_of(body, inner)
    end
  end
end

-- transformers' own tag, which marks the assistant's text and prints nothing itself.
function statements.generation(parser)
  return body_until(parser, "endgeneration")
end

for _, jump in ipairs({ "break", "continue" }) do
  statements[jump] = function(parser)
    parser:needs("%}")
    return function()
      return jump
    end
  end
end

---@param source string
---@return fun(variables: table<string, any>): string render
function jinja.compile(source)
  local body = block(setmetatable({ tokens = lex(source), at = 1 }, Parser), {})
  return function(variables)
    values.budget.steps, values.budget.size = 1e4 + 10 * #source, 16 * #source
    local scope = inside(library.functions)
    for name, value in pairs(variables) do
      scope[name] = values.import(value)
    end
    return text_of(body, scope)
  end
end

return jinja
