---Prints docs/layers.md, from the comments that the REPL's help also shows:
---  th scripts/layer_reference.lua > docs/layers.md
require("nngraph")
local help = require("trepl.help")
local nn = require("nn")
local torch = require("torch")

---The first that a class descends from gives its section.
local SECTIONS = {
  { "nn.Container", "Containers" },
  { "nn.Module", "Layers" },
  { "nn.Criterion", "Criteria" },
}

---@param name string
---@return string row
local function row_of(name)
  local heading, comment = help(name):match("^([^\n]*)\n?(.*)")
  local text = ("\n" .. comment):gsub("\n  .*", ""):gsub("%s+", " "):gsub("|", "\\|"):sub(2)
  local call, rest = text:match("^`(" .. name:gsub("%.", "%%.") .. "%b())` (.*)")
  if call then text = rest:gsub("^is ", ""):gsub("^%l", string.upper) end
  assert(text ~= "", name .. " has no comment")
  call = call or heading == name and name .. "()" or heading
  return ("| `%s` | %s |"):format(call, text)
end

local rows = {}
for _, class in pairs(nn) do
  local name = type(class) == "table" and class.__typename or ""
  local factory = torch.factory(name)
  for _, section in ipairs(SECTIONS) do
    if factory and torch.isTypeOf(factory(), section[1]) then
      rows[section] = rows[section] or {}
      table.insert(rows[section], row_of(name))
      break
    end
  end
end

io.write([[
# Layer reference

This page is generated from the source by `scripts/layer_reference.lua`. In `th`, `?nn.Linear` shows
the same text with the arguments' types and defaults.
]])
for _, section in ipairs(SECTIONS) do
  table.sort(rows[section])
  io.write("\n## ", section[2], "\n\n| Class | What it does |\n| --- | --- |\n")
  io.write(table.concat(rows[section], "\n"), "\n")
end
