---Prints docs/layers.md, from the comments that the REPL's help also shows:
---  th scripts/layer_reference.lua > docs/layers.md
---
---A class's comment says what it does, and ends with a line `Shapes: INPUT -> OUTPUT` unless it
---is elementwise, passes its input on, or is a container. It may start with a call, if `__init`
---does not name the parameters.
require("nngraph")
local dir = require("pl.dir")
local help = require("trepl.help")
local nn = require("nn")
local paths = require("paths")
local tablex = require("pl.tablex")
local torch = require("torch")
local utils = require("pl.utils")

local INTRODUCTION = [[
# Layer reference

This page is generated from the source by `scripts/layer_reference.lua`. In `th`, `?nn.Linear` shows
the same text with the arguments' types.

Arguments and sizes in brackets may be left out. A flag with no stated default is off. `N` is the
size of a batch, `C` counts channels and `T` time steps, and `*` stands for any sizes. A sliding
window gives a width of `W' = floor((W + 2 * padW - dilationW * (kW - 1) - 1) / dW) + 1`, and
likewise `H'` and `T'`. A full convolution inverts that. Where a layer takes `nInputDims`, that is
the number of dimensions of one sample, and `dimension` counts within the sample.
]]

---Folders of features, and the one that also holds modules around criteria.
local NOT_FAMILIES = tablex.makeset({ "compile", "criteria", "devices", "graph", "shapes" })

---The folder under lua/nn that declares each class.
local folders = {}
for _, path in ipairs(dir.getallfiles(paths.install_lua_path .. "/nn", "*.lua")) do
  for name in utils.readfile(path):gmatch("\n%-%-%-@class (nn%.%w+):") do
    folders[name] = path:match("/nn/(%w+)/[^/]*$")
  end
end

---@param name string
---@return string? title nil for a class that is no module or criterion
local function section_of(name)
  local instance = torch.factory(name) and torch.factory(name)()
  if torch.isTypeOf(instance, "nn.Criterion") then return "Criteria" end
  if not torch.isTypeOf(instance, "nn.Module") then return nil end
  local family = folders[name]
  return (family and not NOT_FAMILIES[family] and family:gsub("^%l", string.upper))
    or torch.isTypeOf(instance, "nn.Container") and "Containers"
    or "Other"
end

---@class reference.Parameter
---@field name string
---@field is_optional boolean
---@field default? string as code
---@field note string

---@param text string the annotations, as the help shows them
---@return reference.Parameter[]
local function parameters_in(text)
  local parameters = {}
  -- A type becomes one word. Braces after a backtick are code in a note.
  text = text:gsub("([^`])%b{}", "%1table"):gsub("%b<>", ""):gsub("\n(%S)", " %1")
  for name, mark, note in text:gmatch("\n  ([%w_.]+)(%??) %S+ ?([^\n]*)") do
    local before, default, after = ("; " .. note):match("^(.*); ([%w./+-]+) by default(.*)")
    if default and (default:find("%d") or default == "true" or default == "false") then
      note = (before .. after):sub(3)
    else
      default = nil
    end
    table.insert(
      parameters,
      { name = name, is_optional = mark == "?", default = default, note = note }
    )
  end
  return parameters
end

---The arguments of a call, with brackets from the last that must be given.
---@param parameters reference.Parameter[]
---@return string
local function signature_of(parameters)
  local required, optional = {}, {}
  for i = #parameters, 1, -1 do
    local list = parameters[i].is_optional and not required[1] and optional or required
    table.insert(list, 1, parameters[i].name)
  end
  required[#required + 1] = optional[1] and "[" .. table.concat(optional, ", ") .. "]"
  return "(" .. table.concat(required, ", ") .. ")"
end

---@param name string
---@return string row
local function row_of(name)
  local class, whole = torch.getmetatable(name), help(name):gsub("\n  field: [^\n]*", "")
  local comment, annotations = (whole .. "\n  "):match("^[^\n]*(.-)(\n  .*)")
  local text, shapes = utils.splitv(comment:gsub("%s+", " "):sub(2), " Shapes: ", true)
  assert(text, name .. " has no comment")
  shapes = shapes
    or class.__formula and "`*` -> the same"
    or class.__passes_input and "any value -> the same"
    or torch.isTypeOf(torch.factory(name)(), "nn.Container") and "those of its modules"
    or error(name .. "'s comment has no line of shapes")

  local parameters = parameters_in(annotations)
  local call, rest = text:match("^`" .. utils.escape(name) .. "(%b())` (.*)")
  if call then text = rest:gsub("^is ", ""):gsub("^%l", string.upper) end
  call = call or signature_of(parameters)
  for _, parameter in ipairs(parameters) do
    local place = "%f[%w_]" .. utils.escape(parameter.name) .. "%f[],)]"
    if parameter.default then call = call:gsub(place, "%0 = " .. parameter.default, 1) end
    if
      parameter.note ~= ""
      and (
        parameter.name == "..." and not rest
        or call:find("%f[%w_]" .. utils.escape(parameter.name) .. "%f[^%w_]")
      )
    then
      text = ("%s<br>`%s`: %s."):format(text, parameter.name, (parameter.note:gsub("%.$", "")))
    end
  end
  return ("| `%s%s` | %s | %s |"):format(
    name,
    call,
    text:gsub("|", "\\|"),
    (shapes:gsub("%->", "→"))
  )
end

local rows = {}
for _, class in pairs(nn) do
  local name = type(class) == "table" and class.__typename or ""
  local section = section_of(name)
  if section then
    rows[section] = rows[section] or {}
    table.insert(rows[section], row_of(name))
  end
end

io.write(INTRODUCTION)
for section, list in tablex.sort(rows) do
  table.sort(list)
  io.write("\n## ", section, "\n\n| Class | What it does | Shapes |\n| --- | --- | --- |\n")
  io.write(table.concat(list, "\n"), "\n")
end
