---@meta optim.native

local native = {}

---@param x torch.Tensor
---@param gradient torch.Tensor
---@param rate number
---@param decay number
---@param momentum number
---@param dampening number
---@param nesterov boolean
---@param velocity? torch.Tensor
function native.sgd(x, gradient, rate, decay, momentum, dampening, nesterov, velocity) end

---@param x torch.Tensor
---@param gradient torch.Tensor
---@param mean torch.Tensor
---@param squares torch.Tensor
---@param step integer
---@param rate number
---@param decay number
---@param beta1 number
---@param beta2 number
---@param epsilon number
function native.adam(x, gradient, mean, squares, step, rate, decay, beta1, beta2, epsilon) end

native.adamw = native.adam

---@param x torch.Tensor
---@param gradient torch.Tensor
---@param squares torch.Tensor
---@param rate number
---@param decay number
---@param epsilon number
---@param alpha number
---@param initial number
function native.rmsprop(x, gradient, squares, rate, decay, epsilon, alpha, initial) end

return native
