local check = require("nn.check")
local define = require("nn.define")
local torch = require("torch")

---Brings each feature of a batch of vectors to mean 0 and variance 1, then scales and shifts it.
---Training uses the batch's statistics and keeps running averages of them, which evaluation uses.
---Shapes: `N x nOutput` -> the same
---@class nn.BatchNormalization: nn.Module
local BatchNormalization, parent =
  define("nn.BatchNormalization", "nn.Module", "BatchNormalization")

BatchNormalization.__version = 2
BatchNormalization.nDim = 2

---@param nOutput integer the number of features
---@param eps? number added to the variance; 1e-5 by default
---@param momentum? number the weight of a batch in the running averages; 0.1 by default
---@param affine? boolean whether it learns a scale and a shift; true by default
function BatchNormalization:__init(nOutput, eps, momentum, affine)
  parent.__init(self)
  check.that(self, check.number(self, "nOutput", nOutput) >= 1, "at least 1 feature", nOutput)
  self.affine = affine == nil or check.flag(self, "affine", affine)
  self.eps, self.momentum = eps or 1e-5, momentum or 0.1
  check.that(self, tonumber(self.eps) >= 0, "an eps of at least 0", eps)
  check.that(self, math.abs(self.momentum - 0.5) <= 0.5, "a momentum from 0 to 1", momentum)
  self.train = true
  self.running_mean, self.running_var = torch.zeros(nOutput), torch.ones(nOutput)
  if not self.affine then return end
  self.weight, self.gradWeight = torch.zeros(nOutput), torch.zeros(nOutput)
  self.bias, self.gradBias = torch.zeros(nOutput), torch.zeros(nOutput)
  self:reset()
end

function BatchNormalization:reset()
  if self.weight then self.weight:uniform() end
  if self.bias then self.bias:zero() end
  self.running_mean:zero()
  self.running_var:fill(1)
end

---Old files hold `1 / sqrt(variance + eps)` as `running_std`.
---@param file any
function BatchNormalization:read(file)
  parent.read(self, file)
  if self.running_var or not self.running_std then return end
  self.running_var = self.running_std:clone():pow(-2):add(-self.eps)
  self.running_std = nil
end

---@return string
function BatchNormalization:__tostring__()
  return ("%s (%dD) (%d)"):format(torch.type(self), self.nDim, self.running_mean:nElement())
end

---For subclasses: fails unless the input is a batch with the module's features or, in evaluation,
---one sample.
---@param input torch.Tensor
function BatchNormalization:checkInputDim(input)
  local features, dims = self.running_mean:nElement(), check.tensor(self, input):dim()
  local along = dims == self.nDim and 2 or dims == self.nDim - 1 and self.train == false and 1
  local expected = ("a %dD batch of %d features"):format(self.nDim, features)
  check.that(self, along and input:size(along) == features, expected, input)
end

---In evaluation it also takes one sample, whose channels then come first.
---@type onnx.Converter
function BatchNormalization:__onnx(call)
  local graph = call.graph
  local channels, single = self.running_mean:nElement(), call.input:dim() < self.nDim
  local normalized = graph:add("BatchNormalization", {
    single and graph:add("Unsqueeze", { call.x, { 0 } }) or call.x,
    self.weight or torch.ones(channels),
    self.bias or torch.zeros(channels),
    self.running_mean,
    self.running_var,
    epsilon = { real = self.eps },
  })
  return single and graph:add("Squeeze", { normalized, { 0 } }) or normalized
end

---BatchNormalization of each channel of a batch of images, over all their pixels.
---Shapes: `N x nOutput x H x W` -> the same
---@class nn.SpatialBatchNormalization: nn.BatchNormalization
local Spatial = define("nn.SpatialBatchNormalization", "nn.BatchNormalization")

Spatial.__version = 2
Spatial.nDim = 4

---BatchNormalization of each channel of a batch of volumes.
---Shapes: `N x nOutput x T x H x W` -> the same
---@class nn.VolumetricBatchNormalization: nn.BatchNormalization
local Volumetric = define("nn.VolumetricBatchNormalization", "nn.BatchNormalization")

Volumetric.nDim = 5
