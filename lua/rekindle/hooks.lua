---Temporary hooks on the methods of modules.
local hooks = {}

---Calls `body`. Meanwhile `after(module, method, result)` follows each call of one of `methods` on
---one of `modules`, except those that a module makes on itself. The hooks are removed while a
---module runs, so it does not take them for a script's overrides.
---@param modules nn.Module[] each at most once
---@param methods string[]
---@param after fun(module: nn.Module, method: string, result: any)
---@param body fun(): any
---@return any result of `body`
function hooks.during(modules, methods, after, body)
  local originals = {}

  local function install(module, functions)
    for _, method in ipairs(methods) do
      rawset(module, method, functions[method])
    end
  end

  local wrappers = {}
  for _, method in ipairs(methods) do
    wrappers[method] = function(module, ...)
      install(module, originals[module])
      local result = module[method](module, ...)
      install(module, wrappers)
      after(module, method, result)
      return result
    end
  end

  for _, module in ipairs(modules) do
    originals[module] = {}
    for _, method in ipairs(methods) do
      originals[module][method] = rawget(module, method)
    end
    install(module, wrappers)
  end
  local ok, result = pcall(body)
  for module, functions in pairs(originals) do
    install(module, functions)
  end
  if not ok then error(result, 0) end
  return result
end

return hooks
