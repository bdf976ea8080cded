---@meta

local native = {}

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
