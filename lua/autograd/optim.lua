---The methods of optim, over any nesting of parameters. `optim.sgd(df, config, params)` returns a
---function that takes the rest of `df`'s arguments and steps once, and each tensor's state.
local nest = require("autograd.core.nest")
local torch = require("torch")
local util = require("autograd.util")

---@param method function
---@return fun(df: function, config: table?, params: any): function, table[]
local function over_parameters(method)
  return function(df, config, params)
    local leaves, paths = nest.flatten_with_paths(params)
    local states = {}
    for i = 1, #leaves do
      states[i] = util.deepCopy(config or {})
    end
    local function update(gradients, loss, ...)
      for i, path in ipairs(paths) do
        local x, g = util.nestedGet(params, path), util.nestedGet(gradients, path)
        local is_number = type(x) == "number"
        if is_number then
          x, g = torch.DoubleTensor({ x }), torch.DoubleTensor({ g })
        end
        if torch.isTensor(x) then
          method(function()
            return loss, g
          end, x, states[i])
        end
        if is_number then util.nestedSet(params, path, x[1]) end
      end
      return gradients, loss, ...
    end
    return function(...)
      return update(df(params, ...))
    end, states
  end
end

local methods = {}
for name, method in pairs(require("optim")) do
  if type(method) == "function" then methods[name] = over_parameters(method) end
end

return methods
