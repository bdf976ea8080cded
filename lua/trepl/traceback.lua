---An error handler for `xpcall`: the message, and the stack down to that `xpcall`.
---@param problem any
---@return string? text nil for `error()`, which programs call to exit with no message
return function(problem)
  if problem == nil then return nil end
  local message = require("xlua.print").format(problem)
  local stack = debug.traceback("", 2)
  return message .. (stack:match("^(.*)\n\t%[C%]: in function 'xpcall'") or stack)
end
