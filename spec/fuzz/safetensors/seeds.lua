-- usage: th spec/fuzz/safetensors/seeds.lua FOLDER
-- Writes a small file for every dtype.
local files = require("spec.support.files")

for name, dtype in pairs(require("safetensors.dtypes")) do
  local header = (
    '{"__metadata__":{"k":"\\u00e9"},"e":{"dtype":"F32","shape":[0,3],"data_offsets":[0,0]},'
    .. '"m":{"dtype":"%s","shape":[2,1,3],"data_offsets":[0,%d]},'
    .. '"s":{"dtype":"U8","shape":[],"data_offsets":[%d,%d]}}'
  ):format(name, 6 * dtype.bytes, 6 * dtype.bytes, 6 * dtype.bytes + 1)
  files.write(arg[1] .. "/" .. name, header .. "\n" .. ("\1"):rep(6 * dtype.bytes + 1))
end
