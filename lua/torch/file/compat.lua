-- Loading objects whose class has changed: GPU classes load as their CPU equivalents while cutorch
-- or cudnn is not loaded, and the fields of old versions are upgraded.
local torch = require("torch.package")

local compat = {}

---The class in which to load an instance that was saved as `name`.
---@param name string
---@return string?
function compat.class_for(name)
  if torch.factory(name) then return name end
  local host = name:gsub("^cudnn%.", "nn."):gsub("^torch%.Cuda", "torch.")
  if host == "torch.Tensor" or host == "torch.Storage" then host = host:gsub("%.", ".Float") end
  return torch.factory(host) and host or nil
end

---Functions that bring the fields of a loaded instance up to date, by the name of the class that it
---was saved as. Other packages add their own.
---@type table<string, fun(module: table)>
local upgrades = {}
compat.upgrades = upgrades

-- Fields that an nn module has and the same class in Torch7's cudnn lacks.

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
function compat.adapt(object, saved_class)
  local tensor_type = rawget(object, "_type")
  if type(tensor_type) == "string" then
    rawset(object, "_type", compat.class_for(tensor_type) or tensor_type)
  end
  if upgrades[saved_class] then upgrades[saved_class](object) end
end

return compat
