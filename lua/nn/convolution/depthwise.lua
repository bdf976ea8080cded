---Convolutions in which each channel has filters of its own.
local define = require("nn.define")
local filters = require("nn.convolution.filters")
local tie = require("nn.convolution.tie")
local torch = require("torch")
local window = require("nn.convolution.window")

local SIZE, STEP = { "k" }, { "d", default = 1 }

---@param module table
---@return integer
local function one_group_per_filter(module)
  return module.weight:size(1)
end

---`nn.SpatialDepthWiseConvolution(nInputPlane, nOutputPlane, kW, kH, [dW = 1, dH = 1, padW = 0,
---padH = padW])` makes `nOutputPlane` planes from each input plane alone.
---Shapes: `[N x] nInputPlane x H x W` -> `[N x] (nInputPlane * nOutputPlane) x H' x W'`
---@class nn.SpatialDepthWiseConvolution: nn.Module
local DepthWise, Module = define("nn.SpatialDepthWiseConvolution", "nn.Module")
DepthWise.__upgrade = filters.split_padding

---@param inputs integer
---@param outputs integer for each input
---@param ... number?
function DepthWise:__init(inputs, outputs, ...)
  Module.__init(self)
  self.nInputPlane, self.nOutputPlane = inputs, outputs
  window.assign(self, window.SPATIAL, { SIZE, STEP, { "pad", default = 0, repeats = true } }, ...)
  filters.create(self, { outputs, filters.window_fan_in(self) }, { outputs, inputs })
end

filters.initialized_by(DepthWise, filters.window_fan_in)
DepthWise.__tostring__ = filters.describe_spatial

tie(DepthWise, {
  convolution = "nn.SpatialConvolution",
  groups = function(self)
    return self.nInputPlane
  end,
  to_filters = function(self)
    local by_input = self.weight:view(self.nOutputPlane, self.nInputPlane, -1):transpose(1, 2)
    return by_input:contiguous():view(self.nInputPlane * self.nOutputPlane, -1)
  end,
  from_filters = function(self, gradient)
    return gradient:view(self.nInputPlane, self.nOutputPlane, -1):transpose(1, 2)
  end,
  bias = function(bias)
    return bias:t()
  end,
})

---`nn.TemporalRowConvolution(inputFrameSize, kW, [dW = 1, featFirst = false])` convolves each
---feature over time with a filter of its own. With `featFirst` the input is `[batch x] features x
---time`.
---Shapes: `[N x] T x inputFrameSize` -> `[N x] T' x inputFrameSize`
---@class nn.TemporalRowConvolution: nn.Module
local Row = define("nn.TemporalRowConvolution", "nn.Module")

---@param features integer
---@param kW integer
---@param dW? integer
---@param featFirst? boolean
function Row:__init(features, kW, dW, featFirst)
  Module.__init(self)
  self.inputFrameSize, self.featFirst = features, featFirst or false
  window.assign(self, window.TEMPORAL, { SIZE, STEP }, kW, dW)
  filters.create(self, { features, 1, kW }, { features })
end

filters.initialized_by(Row, function(self)
  return self.kW * self.inputFrameSize
end)

---@return string
function Row:__tostring__()
  local details = window.describe(self, window.TEMPORAL)
  return ("%s(%d, %s)"):format(torch.type(self), self.inputFrameSize, details)
    .. (self.bias and "" or " without bias")
end

tie(Row, {
  convolution = "nn.TemporalConvolution",
  groups = one_group_per_filter,
  to_filters = function(self)
    return self.weight
  end,
  from_filters = function(_, gradient)
    return gradient
  end,
  transpose = function(self, value)
    if not self.featFirst then return value end
    window.check_input(self, value, 2)
    return value:transpose(value:dim() - 1, value:dim())
  end,
})

---A layer that sums each window, then scales and shifts each channel.
---@param class table
---@param axes string[]
---@param channels string the field that counts them
---@param convolution string
local function subsamples(class, axes, channels, convolution)
  local function area(module)
    return module.kW * (module.kH or 1)
  end

  function class:__init(count, ...)
    Module.__init(self)
    self[channels] = count
    window.assign(self, axes, { SIZE, STEP }, ...)
    filters.create(self, { count }, { count })
  end

  filters.initialized_by(class, area)
  tie(class, {
    convolution = convolution,
    groups = one_group_per_filter,
    to_filters = function(self)
      return self.weight:view(-1, 1):expand(self[channels], area(self))
    end,
    from_filters = function(_, gradient)
      return gradient:sum(2)
    end,
  })
end

---`nn.SpatialSubSampling(nInputPlane, kW, kH, [dW = 1, dH = 1])` sums each window, then applies a
---learned scale and shift to each plane.
---Shapes: `[N x] C x H x W` -> `[N x] C x H' x W'`
---@class nn.SpatialSubSampling: nn.Module
local SpatialSums = define("nn.SpatialSubSampling", "nn.Module")
subsamples(SpatialSums, window.SPATIAL, "nInputPlane", "nn.SpatialConvolution")

---An early SpatialLPPooling gave it a whole window for each plane. Only the first elements count.
function SpatialSums:__upgrade()
  filters.change_weight(self, function(tensor)
    return tensor:contiguous():view(-1):narrow(1, 1, tensor:size(1))
  end)
end

---`nn.TemporalSubSampling(inputFrameSize, kW, [dW = 1])` sums `kW` frames at a time, then applies a
---learned scale and shift to each feature.
---Shapes: `[N x] T x inputFrameSize` -> `[N x] T' x inputFrameSize`
---@class nn.TemporalSubSampling: nn.Module
local TemporalSums = define("nn.TemporalSubSampling", "nn.Module")
subsamples(TemporalSums, window.TEMPORAL, "inputFrameSize", "nn.TemporalConvolution")
