local native = require("torch.native").file --[[@as torch.file.Native]]

---Calls `action(file, ...)` and closes `file`, whatever happens.
---@param file torch.File
---@param action function
---@param ... any
---@return any, any
return function(file, action, ...)
  local ok, first, second = pcall(action, file, ...)
  native.abandon(file)
  if not ok then error(first, 0) end
  return first, second
end
