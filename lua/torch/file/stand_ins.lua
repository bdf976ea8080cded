-- The CPU classes that stand in for a file's GPU classes while cutorch or cudnn is not loaded.
local torch = require("torch.package")

local stand_ins = {}

---The class in which to load an instance that was saved as `name`.
---@param name string
---@return string?
function stand_ins.class_for(name)
  if torch.factory(name) then return name end
  local host = name:gsub("^cudnn%.", "nn."):gsub("^torch%.Cuda", "torch.")
  if host == "torch.Tensor" or host == "torch.Storage" then host = host:gsub("%.", ".Float") end
  return torch.factory(host) and host or nil
end

---What brings the fields of an instance up to date, by the class that it was saved as. Other
---packages add theirs.
---@type table<string, fun(module: table)>
local upgrades = {}
stand_ins.upgrades = upgrades

-- Fields that an nn module has and its namesake in Torch7's cudnn lacks.

upgrades["cudnn.ReLU"] = function(module)
  module.threshold, module.val = module.threshold or 0, module.val or 0
end

upgrades["cudnn.SpatialAveragePooling"] = function(module)
  if module.divide == nil then module.divide = true end
  if module.count_include_pad == nil then
    module.count_include_pad = module.mode ~= "CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING"
  end
end

upgrades["cudnn.VolumetricAveragePooling"] = upgrades["cudnn.SpatialAveragePooling"]

---Makes the fields of `object`, which was saved as `saved_class`, fit the classes it now has.
---@param object table
---@param saved_class string
function stand_ins.adapt(object, saved_class)
  local tensor_type = rawget(object, "_type")
  if type(tensor_type) == "string" then
    rawset(object, "_type", stand_ins.class_for(tensor_type) or tensor_type)
  end
  if upgrades[saved_class] then upgrades[saved_class](object) end
end

return stand_ins
