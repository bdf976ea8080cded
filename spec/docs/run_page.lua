-- Runs the Lua blocks of a page as one script, whose lines are numbered like the page's:
--   th spec/docs/run_page.lua docs/tutorial.md
local paths = require("paths")

local page = ...

local lines, inside = {}, false
for line in io.lines(page) do
  inside = inside and line ~= "```"
  table.insert(lines, inside and line or "")
  inside = inside or line == "```lua"
end
local script = assert(loadstring(table.concat(lines, "\n"), "@" .. page))

local name = paths.basename(page, ".md")
local stand_in = paths.dofile("stand_ins.lua")[name]
for variable, value in pairs(stand_in and stand_in() or {}) do
  _G[variable] = value
end
script()
