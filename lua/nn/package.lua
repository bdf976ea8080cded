---The table of the package, for the files that fill it.
---@class nn
---@field [string] any
local nn = {}

rawset(_G, "nn", nn)

return nn
