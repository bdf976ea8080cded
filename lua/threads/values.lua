---Lists of values in which nil counts.
local values = {}

---@param ... any
---@return { n: integer, [integer]: any }
function values.pack(...)
  return { n = select("#", ...), ... }
end

---@param list { n: integer, [integer]: any }
---@param first? integer
---@return any ...
function values.unpack(list, first)
  return unpack(list, first or 1, list.n)
end

---Calls the first value with the others.
---@param list { n: integer, [integer]: any }
---@return any ...
function values.call(list)
  return list[1](values.unpack(list, 2))
end

return values
