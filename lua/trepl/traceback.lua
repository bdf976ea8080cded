---An error handler for `xpcall`: the message, and the stack down to that `xpcall`.
---@param problem any
---@return string
return function(problem)
  local message = require("trepl.print").format(problem)
  local stack = debug.traceback("", 2)
  return message .. (stack:match("^(.*)\n\t%[C%]: in function 'xpcall'") or stack)
end
