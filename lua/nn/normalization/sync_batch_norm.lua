---Batch normalisation of a batch that several ranks share. Given the whole batch's statistics, it
---is the layer's evaluation mode, plus a term of the gradient for their dependence on the input.
local native = require("nn.native")
local nn = require("nn.package")
local torch = require("torch")

require("nn.normalization.batch_norm")

local BatchNormalization = nn.BatchNormalization
local layer = native.methods("BatchNormalization")

---For each layer, the fields with which the C layer runs on the whole batch's statistics.
---@type table<nn.Module, table>
local eval_layers = setmetatable({}, { __mode = "k" })

---@param self nn.BatchNormalization
---@param input torch.Tensor
---@param eval_layer table its output serves as scratch
---@param total nn.Total
---@return torch.Tensor mean of each channel over all ranks, in Double
---@return torch.Tensor variance
---@return number count of the values in a channel
local function statistics(self, input, eval_layer, total)
  local channels = self.running_mean:nElement()
  local own = input:nElement() / channels
  local probe = { nDim = self.nDim, momentum = 1, output = eval_layer.output }
  probe.running_mean, probe.running_var = input.new(channels):zero(), input.new(channels):zero()
  layer.updateOutput(probe, input)
  local mean = (own > 1 and probe.running_mean or input):double():contiguous():view(channels)
  local sums = torch.DoubleTensor(3, channels)
  sums[1]:fill(own)
  sums[2]:mul(mean, own)
  sums[3]:copy(probe.running_var):mul(own - 1):addcmul(own, mean, mean)
  local count = total(sums)[1][1]
  mean = sums[2] / count
  return mean, (sums[3] / count):addcmul(-1, mean, mean):cmax(0), count
end

local function sync_update_output(_, total, self, input)
  local eval_layer = eval_layers[self]
    or { train = false, gradInput = input.new(), correction = {} }
  eval_layers[self] = eval_layer
  local mean, variance, count = statistics(self, input, eval_layer, total)
  if count > 1 then
    local momentum = self.momentum or 0.1
    self.running_mean:mul(1 - momentum):add(momentum, mean:typeAs(input))
    self.running_var:mul(1 - momentum):add(momentum * count / (count - 1), variance:typeAs(input))
  else
    mean, variance = self.running_mean, self.running_var
  end
  eval_layer.count, eval_layer.nDim, eval_layer.eps = count, self.nDim, self.eps or 1e-5
  eval_layer.running_mean, eval_layer.running_var = mean:typeAs(input), variance:typeAs(input)
  eval_layer.weight = self.weight or input.new(mean:size()):fill(1)
  eval_layer.bias = self.bias or input.new(mean:size()):zero()
  self.output = layer.updateOutput(eval_layer, input)
  return self.output
end

local function sync_update_grad_input(original, total, self, input, gradOutput)
  local eval_layer = eval_layers[self]
  if not eval_layer then return original(self, input, gradOutput) end -- a script's own forward ran
  if not self.gradInput then return nil end
  self.gradInput = layer.updateGradInput(eval_layer, input, gradOutput)
  if eval_layer.count == 1 then return self.gradInput end

  -- The term is -weight / deviation * (mean(dy) + normalised x * mean(dy * normalised x)). Those
  -- means are the parameters' gradients, and the whole is one more normalisation of x.
  local sums = input.new(2, eval_layer.weight:nElement()):zero()
  eval_layer.gradWeight, eval_layer.gradBias = sums[1], sums[2]
  layer.accGradParameters(eval_layer, input, gradOutput, -1 / eval_layer.count)
  local gain = torch.add(eval_layer.running_var, eval_layer.eps):rsqrt():cmul(eval_layer.weight)
  total(sums):cmul(gain:view(1, -1):expandAs(sums))
  local correction = eval_layer.correction
  for _, field in ipairs({ "train", "nDim", "eps", "running_mean", "running_var" }) do
    correction[field] = eval_layer[field]
  end
  correction.weight, correction.bias = sums[1], sums[2]
  return self.gradInput:add(layer.updateOutput(correction, input))
end

local function sync_acc_grad_parameters(original, _, self, input, gradOutput, scale)
  local eval_layer = eval_layers[self]
  if not eval_layer then return original(self, input, gradOutput, scale) end
  eval_layer.gradWeight, eval_layer.gradBias = self.gradWeight, self.gradBias
  if self.gradWeight or self.gradBias then
    layer.accGradParameters(eval_layer, input, gradOutput, scale)
  end
end

BatchNormalization.__couplings = {
  {
    shares_statistics = true,
    applies = function(self)
      return self.train ~= false
    end,
    methods = {
      updateOutput = sync_update_output,
      updateGradInput = sync_update_grad_input,
      accGradParameters = sync_acc_grad_parameters,
    },
  },
}
