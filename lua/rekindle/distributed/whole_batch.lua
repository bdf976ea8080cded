---Layers whose effect on one sample depends on the others in its batch. While a batch that the
---ranks share passes through a model, their classes get methods that consult the other ranks.
local native = require("nn.native")
local overrides = require("nn.overrides")
local substitute = require("nn.substitute")
local torch = require("torch")
local values = require("nn.values")
local world = require("rekindle.distributed.world")

require("nn")

local whole_batch = {}

---False while this rank has no samples, and only repeats another rank's to stay in step.
local has_samples = true

---Sums a tensor over the ranks that have samples, in place.
---@param tensor torch.Tensor
---@return torch.Tensor tensor
local function total(tensor)
  return world.all_reduce(has_samples and tensor or tensor:zero())
end

---@param number number
---@return number
local function total_number(number)
  return total(torch.DoubleTensor({ number }))[1]
end

---@class rekindle.Coupling
---@field class table
---@field applies fun(module: any): any whether a module of the class needs the other ranks
---@field methods table<string, function> the replacements, always the same so that plans stay valid
---@field original table<string, function> what they replace

---@type rekindle.Coupling[]
local couplings = {}

---@param name string of a class
---@param applies fun(module: any): any
---@param methods table<string, fun(original: function, module: any, ...): any> for such a module
local function couple(name, applies, methods)
  local coupling =
    { class = torch.getmetatable(name), applies = applies, methods = {}, original = {} }
  for key, method in pairs(methods) do
    coupling.methods[key] = function(module, input, gradOutput, scale)
      local original = coupling.original[key]
      if applies(module) then return method(original, module, input, gradOutput, scale) end
      return original(module, input, gradOutput, scale)
    end
  end
  table.insert(couplings, coupling)
end

-- A penalty that is a mean is divided by the elements of the whole batch.
couple("nn.L1Penalty", function(module)
  return module.sizeAverage
end, {
  updateGradInput = function(original, self, input, gradOutput)
    local fraction = input:nElement() / total_number(input:nElement())
    return substitute(self, { l1weight = fraction * self.l1weight }, original, input, gradOutput)
  end,
})

-- The norm that is limited is that of the whole batch's gradient.
couple("nn.ClipGradient", function(module)
  return module.by == "norm"
end, {
  updateGradInput = function(original, self, input, gradOutput)
    local gradient = substitute(self, { limit = math.huge }, original, input, gradOutput)
    local tensors, squares = {}, 0
    values.map_tensors(gradient, function(tensor)
      if tensor:dim() == 0 then return end
      tensors[#tensors + 1], squares = tensor, squares + tensor:norm() ^ 2
    end)
    local factor = self.limit / math.sqrt(total_number(squares))
    for _, tensor in ipairs(factor < 1 and tensors or {}) do
      tensor:mul(factor)
    end
    return gradient
  end,
})

-- Embeddings

---How often the whole batch names each row.
---@param self nn.LookupTable
---@param input torch.Tensor
---@return torch.Tensor counts
---@return torch.Tensor indices this rank's, as a vector
local function row_counts(self, input)
  local indices = input:long():contiguous():view(-1)
  local ones = torch.DoubleTensor(indices:size(1)):fill(1)
  return total(torch.DoubleTensor(self.weight:size(1)):zero():indexAdd(1, indices, ones)), indices
end

couple("nn.LookupTable", function(module)
  return module.maxNorm
end, {
  renorm = function(original, self, input)
    original(self, row_counts(self, input):nonzero())
  end,
})

couple("nn.LookupTable", function(module)
  return module.shouldScaleGradByFreq
end, {
  accGradParameters = function(original, self, input, gradOutput, scale)
    local counts, indices = row_counts(self, input)
    local rows = gradOutput:clone():view(indices:size(1), -1)
    rows:cdiv(counts:index(1, indices):typeAs(rows):view(-1, 1):expandAs(rows))
    substitute(
      self,
      { shouldScaleGradByFreq = false },
      original,
      input,
      rows:viewAs(gradOutput),
      scale
    )
  end,
})

---After a forward pass that ran on each rank alone, applies `maxNorm` to the rows that other ranks
---have scaled down, which are those that are longer here than on average.
---@param model nn.Module
function whole_batch.limit_rows(model)
  for _, module in ipairs(model:listModules()) do
    if module.maxNorm and torch.isTypeOf(module, "nn.LookupTable") then
      local norms = module.weight:norm(module.normType or 2, 2):double():view(-1)
      local means = world.all_reduce(norms:clone()):div(world.size)
      module:renorm(norms:gt(means:mul(1 + 1e-12)):nonzero())
    end
  end
end

-- Batch normalisation. Given the whole batch's statistics, it is the layer's evaluation mode, plus
-- a term of the gradient for their dependence on the input.

local BatchNormalization = torch.getmetatable("nn.BatchNormalization")
local layer = native.methods("BatchNormalization")

---For each layer, the fields with which the C layer runs on the whole batch's statistics.
---@type table<nn.Module, table>
local eval_layers = setmetatable({}, { __mode = "k" })

---@param self nn.BatchNormalization
---@param input torch.Tensor
---@param eval_layer table its output serves as scratch
---@return torch.Tensor mean of each channel over all ranks, in Double
---@return torch.Tensor variance
---@return number count of the values in a channel
local function statistics(self, input, eval_layer)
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

local function sync_update_output(_, self, input)
  local eval_layer = eval_layers[self]
    or { train = false, gradInput = input.new(), correction = {} }
  eval_layers[self] = eval_layer
  local mean, variance, count = statistics(self, input, eval_layer)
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

local function sync_update_grad_input(original, self, input, gradOutput)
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

local function sync_acc_grad_parameters(original, self, input, gradOutput, scale)
  local eval_layer = eval_layers[self]
  if not eval_layer then return original(self, input, gradOutput, scale) end
  eval_layer.gradWeight, eval_layer.gradBias = self.gradWeight, self.gradBias
  if self.gradWeight or self.gradBias then
    layer.accGradParameters(eval_layer, input, gradOutput, scale)
  end
end

couple("nn.BatchNormalization", function(module)
  return module.train ~= false
end, {
  updateOutput = sync_update_output,
  updateGradInput = sync_update_grad_input,
  accGradParameters = sync_acc_grad_parameters,
})

---@param coupling rekindle.Coupling
---@param modules nn.Module[]
---@return boolean
local function is_needed(coupling, modules)
  for _, module in ipairs(modules) do
    if torch.isTypeOf(module, coupling.class.__typename) and coupling.applies(module) then
      return true
    end
  end
  return false
end

---Runs `body`, in which every rank passes its part of one batch through the model.
---@param model nn.Module
---@param samples integer in this rank's part
---@param shares_statistics boolean false to let batch normalisation see that part alone
---@param body fun(): any
---@return any result of `body`
function whole_batch.during(model, samples, shares_statistics, body)
  if world.size == 1 then return body() end
  local modules = model:listModules()
  has_samples = samples > 0
  -- Those methods do not call the original ones, so they would hide a script's patch of the class.
  local keeps_apart = not shares_statistics
    or overrides.any(BatchNormalization, overrides.PASSES, BatchNormalization)
  for _, coupling in ipairs(couplings) do
    local class, inner = coupling.class, body
    if not (class == BatchNormalization and keeps_apart) and is_needed(coupling, modules) then
      for key in pairs(coupling.methods) do
        coupling.original[key] = class[key]
      end
      body = function()
        return substitute(class, coupling.methods, inner)
      end
    end
  end
  return body()
end

return whole_batch
