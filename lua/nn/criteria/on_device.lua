---`lossTensor`: a forward pass that does not wait for the device.
local native = require("nn.native")
local torch = require("torch")
local values = require("nn.values")

local Criterion = torch.getmetatable("nn.Criterion")

---By a class's updateOutput, the pass that leaves the same loss in `output_tensor`.
---@type table<function, function>
local passes = {}

---Like `forward`, but gives the loss as a tensor of one element, of the input's type, which the
---next call overwrites. For the criteria that are written in C, the host does not wait for a GPU,
---and `output` is not set.
---@param input nn.Value
---@param target any
---@return torch.Tensor
function Criterion:lossTensor(input, target)
  local forward = self.updateOutput
  if not passes[forward] and self.__layer and debug.getinfo(forward, "S").what == "C" then
    passes[forward] = native.loss_method(self.__layer)
  end
  if passes[forward] then return passes[forward](self, input, target) end
  local loss = self:updateOutput(input, target)
  values.any(input, function(tensor)
    if torch.type(self.output_tensor) ~= torch.type(tensor) then
      self.output_tensor = tensor.new()
    end
    return true
  end)
  self.output_tensor = self.output_tensor or torch.Tensor()
  return self.output_tensor:resize(1):fill(loss)
end

---Declares that a class's updateOutput, though in Lua, gives the loss of its C layer.
---@param class table
---@param prepare? fun(criterion: table): table what that does first
return function(class, prepare)
  local pass = native.loss_method(class.__layer)
  passes[class.updateOutput] = function(self, input, target)
    return pass(prepare and prepare(self) or self, input, target)
  end
end
