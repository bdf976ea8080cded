---Stops an import. The caller adds the file's name, and the node's.
---@param format string
---@param ... any
---@return any never so that it can follow an `or`
return function(format, ...)
  error(format:format(...), 0)
end
