---@meta nn.native
local native = {}

---The methods of a layer written in C, and the fields that clearState should empty.
---@param layer string
---@return table<string, function> methods
---@return string[] buffers
function native.methods(layer) end

---Declares that the tensors in `value` will be read again, so that no layer overwrites them.
---@param value any
function native.keep(value) end

---Makes `to` a contiguous copy of `from`, which may have another type.
---@param to torch.Tensor
---@param from torch.Tensor
function native.assign(to, from) end

return native
