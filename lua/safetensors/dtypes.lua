---The element types of the format.
local torch = require("torch")

---@class safetensors.Dtype
---@field bytes integer
---@field element string the Torch type that has the same bytes
---@field convert? fun(raw: torch.Tensor): torch.Tensor?, string? gives the values that they mean

---A bfloat16 is the upper half of a float.
---@param halves torch.Tensor
---@return torch.Tensor
local function from_bfloat(halves)
  local floats = torch.FloatTensor(halves:size())
  local bits = torch.IntStorage(floats:nElement(), tonumber(floats:data(true)))
  torch.IntTensor(bits):copy(halves):mul(2 ^ 16)
  return floats
end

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

---@type table<string, safetensors.Dtype>
return {
  F64 = { bytes = 8, element = "Double" },
  F32 = { bytes = 4, element = "Float" },
  F16 = { bytes = 2, element = "Half", convert = torch.HalfTensor.float },
  BF16 = { bytes = 2, element = "Short", convert = from_bfloat },
  I64 = { bytes = 8, element = "Long" },
  I32 = { bytes = 4, element = "Int" },
  I16 = { bytes = 2, element = "Short" },
  I8 = { bytes = 1, element = "Char" },
  U64 = { bytes = 8, element = "Long", convert = from_unsigned_long },
  U32 = { bytes = 4, element = "Int", convert = unsigned_as("torch.LongTensor", 32) },
  U16 = { bytes = 2, element = "Short", convert = unsigned_as("torch.IntTensor", 16) },
  U8 = { bytes = 1, element = "Byte" },
  BOOL = { bytes = 1, element = "Byte" },
}
