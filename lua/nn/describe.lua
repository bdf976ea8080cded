---How messages and drawings show values and modules.
local names = require("nn.names")
local torch = require("torch")
local tree = require("torch.support.tree")

local describe = {}

local MOST_ITEMS, MOST_LEVELS = 8, 3

---The sizes in a value, as "{2x3, mask = 4}".
---@param value any
---@param level? integer
---@return string
function describe.value(value, level)
  level = level or 0
  if torch.isTensor(value) then
    return value:dim() == 0 and "empty" or table.concat(value:size():totable(), "x")
  end
  if torch.type(value) == "nn.SequenceLayout" then return tostring(value) end
  if torch.type(value) ~= "table" then
    return value == nil and "nil" or "a " .. torch.type(value)
  end
  if level == MOST_LEVELS then return "{...}" end
  local keys, positions = tree.keys(value)
  local parts = {}
  for i = 1, math.min(#keys, MOST_ITEMS) do
    local name = i > positions and tostring(keys[i]) .. " = " or ""
    parts[i] = name .. describe.value(value[keys[i]], level + 1)
  end
  if #keys > MOST_ITEMS then parts[#parts + 1] = ("... %d in all"):format(#keys) end
  return "{" .. table.concat(parts, ", ") .. "}"
end

---A module as 'module 3 "head" (nn.Linear)'.
---@param index integer
---@param module table
---@param label? string by default the module's name
---@return string
function describe.module(index, module, label)
  return ("module %d%s (%s)"):format(index, names.quoted(module, label), torch.type(module))
end

return describe
