---The table `image` itself, for the package's own files to fill.
---@class image
---@field [string] any
local image = {}

return image
