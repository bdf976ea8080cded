---The table `torch` itself, for the package's own files to fill while init.lua is loading them.
local native = require("torch.native")

---@class torch
---@field [string] any the native functions and the constructors of classes
local torch = {}
for name, fn in pairs(native.functions) do
  torch[name] = fn
end

_G.torch = torch
return torch
