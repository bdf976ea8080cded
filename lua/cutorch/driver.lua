---Opens the CUDA plug-in.
local native = require("cutorch.native")

---@type cutorch.Driver?, string?
local driver, reason = nil, "Rekindle was built without it"
local path = package.searchpath("cutorch.plugin", package.cpath)
if path then
  driver, reason = native.open(path)
end

---Returns the driver, or raises the reason why there is no GPU. It first removes the calling module
---from `package.loaded`, or a second `require` would report only a "previous error".
---@param name string the module being loaded
---@return cutorch.Driver
return function(name)
  if driver then return driver end
  package.loaded[name] = nil
  error(("CUDA is not available: %s."):format(reason), 0)
end
