-- Runs the Lua blocks of a page as one script, whose lines are numbered like the page's:
--   th spec/docs/run_page.lua docs/tutorial.md
local paths = require("paths")

local page = ...

local source = ""
for _, block in ipairs(paths.dofile("pages.lua").blocks(page, "lua")) do
  local _, lines = source:gsub("\n", "")
  source = source .. ("\n"):rep(block.line - 1 - lines) .. block.text
end
local script = assert(loadstring(source, "@" .. page))

local fixture = paths.dofile("fixtures.lua").lua[paths.basename(page, ".md")]
for variable, value in pairs(fixture and fixture() or {}) do
  _G[variable] = value
end
script()
