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

---The device whose tensors have sizes and no values.
---@return lightuserdata
function native.shapes_device() end

---The operations that this thread has given that device so far.
---@return number
function native.shapes_operations() end

return native
