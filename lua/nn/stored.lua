---The fields of a module as a file holds them. Torch7's layers expect some scratch fields that are
---of no use here, and cannot run from a file that lacks them. A class's `__torch7_fields` gives a
---function that makes each, or false for a field that Torch7 would misread.
local rates = require("nn.rates")
local torch = require("torch")
local traits = require("nn.traits")

local stored = {}

---@param module table
---@return table fields a new table
function stored.fields(module)
  local fields = {}
  for key, field in pairs(module) do
    if not rates.is_frozen_method(field) then fields[key] = field end -- `read` restores those
  end
  for key, make in pairs(traits.own(module, "__torch7_fields") or {}) do
    fields[key] = make and (fields[key] or make(module)) or nil
  end
  return fields
end

---An empty tensor of the module's type.
---@param module table
---@return torch.Tensor
function stored.empty(module)
  return torch.isTensor(module.output) and module.output.new() or torch.Tensor()
end

---Makes a LongStorage of zeros.
---@param count? integer none by default
---@return fun(): torch.Storage
function stored.sizes(count)
  return function()
    return count and torch.LongStorage(count):fill(0) or torch.LongStorage()
  end
end

---An `__upgrade` for a setting that is on by default here, and off in a file that lacks it.
---@param field string
---@return fun(module: table)
function stored.off_if_missing(field)
  return function(module)
    if module[field] == nil then module[field] = false end
  end
end

return stored
