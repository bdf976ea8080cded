local torch = require("torch")

---Gives each row of a matrix a mean of 0 and a variance of 1.
---@param rows autograd.Value
---@param eps? number added to the variance
---@return autograd.Value
return function(rows, eps)
  return torch.cdiv(
    rows - torch.mean(rows, 2),
    torch.sqrt(torch.var(rows, 2, true) + (eps or 1e-5))
  )
end
