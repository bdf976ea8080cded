---Draws a parameter uniformly, with deviation `stdv` or else from within `1 / sqrt(fan_in)` of 0.
---@param parameter torch.Tensor
---@param stdv number?
---@param fan_in number
return function(parameter, stdv, fan_in)
  local bound = stdv and stdv * math.sqrt(3) or 1 / math.sqrt(fan_in)
  parameter:uniform(-bound, bound)
end
