---@meta

local native = {}

---@alias image.Codec "png"|"jpg"|"pnm"

---@param result torch.Tensor
---@param codec image.Codec
---@param bytes string
---@return torch.Tensor? result
---@return string? cause
function native.decode(result, codec, bytes) end

---@param codec image.Codec
---@param bytes string
---@return torch.Storage? sizes channels, height and width
---@return string? cause
function native.measure(codec, bytes) end

---@param picture torch.Tensor
---@param codec image.Codec
---@param quality integer
---@return string? bytes
---@return string? cause
function native.encode(picture, codec, quality) end

---@param result torch.Tensor
---@param source torch.Tensor
---@param filter integer an rk_filter
---@param height number
---@param width number
---@return torch.Tensor result
function native.scale(result, source, filter, height, width) end

---@param result torch.Tensor
---@param source torch.Tensor
---@param field torch.Tensor
---@param filter integer an rk_filter
---@param margin number
---@param fill number
---@return torch.Tensor result
function native.sample(result, source, field, filter, margin, fill) end

---@param result torch.Tensor
---@param source torch.Tensor
---@param conversion string
---@return torch.Tensor result
function native.convert(result, source, conversion) end

return native
