---The element types of the format.
local classes = require("torch.tensor.classes")

---@class safetensors.Dtype
---@field bytes integer
---@field element string the Torch type that has the same bytes
---@field convert? fun(raw: torch.Tensor): torch.Tensor?, string? gives the values that they mean
---@field widened? string the class that it is loaded as, unless the types are kept

---@param wider string
---@param bits integer
---@return fun(signed: torch.Tensor): torch.Tensor
local function unsigned_as(wider, bits)
  return function(signed)
    return signed:type(wider):remainder(2 ^ bits)
  end
end

---@param signed torch.Tensor
---@return torch.Tensor?, string?
local function from_unsigned_long(signed)
  if signed:min() >= 0 then return signed end
  return nil, "holds a value too large for a LongTensor"
end

---Those that Torch lacks, and then its own.
---@type table<string, safetensors.Dtype>
local dtypes = {
  U64 = { bytes = 8, element = "Long", convert = from_unsigned_long },
  U32 = { bytes = 4, element = "Int", convert = unsigned_as("torch.LongTensor", 32) },
  U16 = { bytes = 2, element = "Short", convert = unsigned_as("torch.IntTensor", 16) },
  BOOL = { bytes = 1, element = "Byte" },
}
for _, dtype in ipairs(classes.dtypes) do
  local widened = dtype.is_storage_only and "torch." .. dtype.compute .. "Tensor" or nil
  if dtype.block == 1 then
    dtypes[dtype.code] = { bytes = dtype.size, element = dtype.name, widened = widened }
  end
end

return dtypes
