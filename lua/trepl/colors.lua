---The escapes of `sys.COLORS`, or empty strings where the output cannot or should not show them.
local STDOUT = 1
local wanted = require("sys.native").terminal_width(STDOUT)
  and os.getenv("TERM") ~= "dumb"
  and (os.getenv("NO_COLOR") or "") == ""

---@type table<string, string>
local colors = {}
for name, escape in pairs(require("sys.colors")) do
  colors[name] = wanted and escape or ""
end
return colors
