---torch-autograd's way of giving the functions of a table their own rules.
local primitive = require("autograd.primitive")

local overload = {}

---Calls `describe(module)`. There, `module.gradient(name, rules)` turns `functions[name]` into a
---primitive, and `module.static(...)` makes the named functions ones of constants, as do `dynamic`
---and `initializer`.
---@param prefix string for messages
---@param functions table<string, function>
---@param describe fun(module: table)
function overload.module(prefix, functions, describe)
  local function gradient(name, rules)
    functions[name] = primitive.define(prefix .. "." .. name, functions[name], rules)
  end
  local function constant(...)
    for _, name in ipairs({ ... }) do
      functions[name] = primitive.zero_gradient(functions[name])
    end
  end
  describe({ gradient = gradient, static = constant, dynamic = constant, initializer = constant })
end

return overload
