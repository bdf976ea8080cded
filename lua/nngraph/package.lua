---The package's table, for its own files, which fill it.
---@type table<string, any>
local nngraph = {}

return nngraph
