---How argcheck finds and tests the type of a value. A program may replace either function.
local env = {}

---@param value any
---@return string
function env.type(value)
  local metatable = getmetatable(value)
  return type(metatable) == "table" and rawget(metatable, "__typename") or type(value)
end

---@param value any
---@param name string a Lua type, or a class as `torch.isTypeOf` takes it
---@return boolean
function env.istype(value, name)
  return env.type(value) == name or require("torch").isTypeOf(value, name)
end

return env
