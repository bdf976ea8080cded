---Makes a layer out of a convolution whose filters are a rearrangement of the layer's own weight.
local torch = require("torch")
local values = require("nn.values")

---@class nn.Tie
---@field convolution string the class that does the work
---@field groups? fun(module: table): integer
---@field to_filters fun(module: table): torch.Tensor the convolution's weight
---@field from_filters fun(module: table, gradient: torch.Tensor): torch.Tensor its adjoint
---@field bias? fun(bias: torch.Tensor): torch.Tensor a view of it in the order of the channels
---@field transpose? fun(module: table, value: torch.Tensor): torch.Tensor its own inverse

---@param _ any
---@param value torch.Tensor
---@return torch.Tensor
local function unchanged(_, value)
  return value
end

---Gives a class its forward and backward methods.
---@param class table
---@param tie nn.Tie
return function(class, tie)
  local transpose = tie.transpose or unchanged
  local function by_channel(bias)
    return tie.bias and tie.bias(bias) or bias
  end

  local function convolution_of(module)
    local fields = {
      weight = tie.to_filters(module):contiguous(),
      bias = module.bias and by_channel(module.bias):contiguous():view(-1),
      groups = tie.groups and tie.groups(module),
      output = module.weight.new(),
      gradInput = module.weight.new(),
    }
    for _, name in ipairs({ "kW", "kH", "dW", "dH", "padW", "padH" }) do
      fields[name] = module[name]
    end
    return torch.setmetatable(fields, tie.convolution)
  end

  function class:updateOutput(input)
    local output = transpose(self, convolution_of(self):updateOutput(transpose(self, input)))
    self.output = values.apart(self.output, input)
    return self.output:resizeAs(output):copy(output)
  end

  ---@type onnx.Converter
  function class:__onnx(call)
    local inner, input = convolution_of(self), transpose(self, call.input)
    local order = input == call.input and {} or input:dim() == 2 and { 2, 1 } or { 1, 3, 2 }
    local given = { x = call.graph:permute(call.x, order), input = input }
    return call.graph:permute(inner:__onnx(setmetatable(given, { __index = call })), order)
  end

  function class:updateGradInput(input, gradOutput)
    if not self.gradInput then return nil end
    local gradient =
      convolution_of(self):updateGradInput(transpose(self, input), transpose(self, gradOutput))
    self.gradInput = values.apart(self.gradInput, gradOutput)
    return self.gradInput:resizeAs(input):copy(transpose(self, gradient))
  end

  function class:accGradParameters(input, gradOutput, scale)
    local inner = convolution_of(self)
    inner.gradWeight = inner.weight:clone():zero()
    inner.gradBias = inner.bias and inner.bias:clone():zero()
    inner:accGradParameters(transpose(self, input), transpose(self, gradOutput), scale)
    self.gradWeight:add(tie.from_filters(self, inner.gradWeight))
    if inner.bias then by_channel(self.gradBias):add(inner.gradBias) end
  end
end
