---@meta autograd.native

local native = {}

---The address of a pointer to `double element_of(void *vector, double index)`.
---@type any
native.element_of = nil

---Each row of ops.def by name: the texts of its derivatives, its op, and a unary op's gradient op.
---@return table<string, { [integer]: string, code: integer, gradient_code: integer? }>
function native.rows() end

---The names of the rows that are also functions of torch.
---@return string[]
function native.function_rows() end

---Applies an op to tensors and numbers. Of numbers alone, the result is a number.
---@param result torch.Tensor?
---@param code integer
---@param x any
---@param u? any
---@param v? any
---@param a? number
---@param b? number
---@return any
function native.map(result, code, x, u, v, a, b) end

---The product of two matrices, or two batches of them, of which either may be read transposed.
---@param result torch.Tensor?
---@param a torch.Tensor
---@param b torch.Tensor
---@param transpose_a? boolean
---@param transpose_b? boolean
---@return torch.Tensor
function native.matmul(result, a, b, transpose_a, transpose_b) end

---Sums `x` over the dimensions in which `model` would be broadcast to it.
---@param result torch.Tensor?
---@param x torch.Tensor
---@param model torch.Tensor
---@return torch.Tensor
function native.sum_to(result, x, model) end

---With `gradient`, `x` is the softmax's output, and the result is the gradient of its input.
---@param result torch.Tensor?
---@param x torch.Tensor
---@param dim integer
---@param log boolean
---@param gradient? torch.Tensor
---@return torch.Tensor
function native.softmax(result, x, dim, log, gradient) end

---A number that changes when a tensor is written, or set to other memory. 0 for any other value.
---@param value any
---@return number
function native.stamp(value) end

---@param x torch.Tensor
---@return number storage its address
---@return boolean whole whether `x` is contiguous and shows all of it
function native.memory_of(x) end

---Whether it is a tensor of floating-point elements.
---@param value any
---@return boolean
function native.is_floating(value) end

---Whether both are tensors, and of one shape.
---@param a any
---@param b any
---@return boolean
function native.same_shape(a, b) end

return native
