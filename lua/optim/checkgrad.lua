local method = require("optim.method")
local torch = require("torch")

local start_call = method.starter("checkgrad", {})

-- A step that double precision resolves vanishes in single precision.
local DOUBLE_STEP, SINGLE_STEP = 1e-7, 1e-3

---Compares the gradient that `opfunc` returns at `x` with central differences.
---@param opfunc optim.Objective its value may also be a tensor of one element
---@param x torch.Tensor changed during the call, and restored
---@param eps? number the step
---@return number relative_error the norm of their difference over the norm of their sum
---@return torch.Tensor gradient
---@return torch.Tensor estimate
return function(opfunc, x, eps)
  local _, returned = start_call(opfunc, x):evaluate()
  local gradient = x.new(x:size()):copy(returned)
  eps = eps or (x:elementSize() == 8 and DOUBLE_STEP or SINGLE_STEP)

  ---@param index integer[]
  ---@param coordinate number
  ---@return number
  local function value_with(index, coordinate)
    x[index] = coordinate
    local value = opfunc(x) --[[@as any]]
    return torch.isTensor(value) and value:sum() or value
  end

  local estimate = x.new(x:size())
  for _, index in ipairs(torch.ByteTensor(x:size()):fill(1):nonzero():totable()) do
    local centre = x[index]
    local difference = value_with(index, centre + eps) - value_with(index, centre - eps)
    x[index] = centre
    estimate[index] = difference / (2 * eps)
  end
  local distance = gradient:dist(estimate)
  return distance == 0 and 0 or distance / (gradient + estimate):norm(), gradient, estimate
end
