---What a lowering has read of the modules. It stands while all of that is unchanged.
local torch = require("torch")

---@class nn.compile.Guards
---@field objects any[]
---@field keys any[]
---@field expected any[]
---@field count integer
---@field tests (fun(): boolean)[]
local Guards = {}
Guards.__index = Guards

---@return nn.compile.Guards
function Guards.new()
  return setmetatable({ objects = {}, keys = {}, expected = {}, count = 0, tests = {} }, Guards)
end

---Reads a field, and watches it.
---@param object any
---@param key any
---@return any
function Guards:read(object, key)
  local count, value = self.count + 1, object[key]
  self.objects[count], self.keys[count], self.expected[count] = object, key, value
  self.count = count
  return value
end

---Reads a field that holds a list or a storage, and watches its items too, and theirs.
---@param object any
---@param key any
---@param levels? integer of lists within the list
---@return any
function Guards:read_list(object, key, levels)
  local list = self:read(object, key)
  if torch.isStorage(list) then
    local length = list:size()
    self:require(function()
      return list:size() == length
    end)
    for i = 1, length do
      self:read(list, i)
    end
  elseif type(list) == "table" then
    for i = 1, #list + 1 do
      if levels and levels > 0 then
        self:read_list(list, i, levels - 1)
      else
        self:read(list, i)
      end
    end
  end
  return list
end

---@param test fun(): boolean
function Guards:require(test)
  self.tests[#self.tests + 1] = test
end

---@return boolean
function Guards:hold()
  for _, test in ipairs(self.tests) do
    if not test() then return false end
  end
  local objects, keys, expected = self.objects, self.keys, self.expected
  for i = 1, self.count do
    if not rawequal(objects[i][keys[i]], expected[i]) then return false end
  end
  return true
end

return Guards
