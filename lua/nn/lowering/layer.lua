local native = require("nn.native")
local nn = require("nn.package")

---@type table<string, table> by the name of a C layer
local methods_of = {}

---Makes a module of a C layer and its settings. It has no class, so no script can have changed it.
---@param name string
---@param settings table
---@param owner string the class that its errors name
---@return table module
return function(name, settings, owner)
  methods_of[name] = methods_of[name] or setmetatable(native.methods(name), { __index = nn.Module })
  settings.__typename, settings.__layer = owner, name
  return setmetatable(settings, { __index = methods_of[name], __typename = owner })
end
