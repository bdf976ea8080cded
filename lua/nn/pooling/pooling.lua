---Pooling by the largest value or the average of each window.
local define = require("nn.define")
local nn = require("nn.package")
local torch = require("torch")
local window = require("nn.convolution.window")

local Module = nn.Module
local SPATIAL, VOLUMETRIC = window.SPATIAL, window.VOLUMETRIC

local SIZE, STEP, PAD = { "k" }, { "d", default = "k" }, { "pad", default = 0 }
local PLAIN = { SIZE, STEP, PAD }
local DILATED = { SIZE, STEP, PAD, { "dilation", default = 1 } }

---@param field string
---@param value boolean
---@return fun(module: table): table
local function setter(field, value)
  return function(module)
    module[field] = value
    return module
  end
end

---@param class table
---@param axes string[]
---@param settings nn.WindowSetting[]
---@param fields? table what a new module has besides
local function pools(class, axes, settings, fields)
  function class:__init(...)
    Module.__init(self)
    window.assign(self, axes, settings, ...)
    self.ceil_mode = false
    for field, value in pairs(fields or {}) do
      self[field] = value
    end
  end

  function class:__tostring__()
    return ("%s(%s)"):format(torch.type(self), window.describe(self, axes, true))
  end

  class.ceil, class.floor = setter("ceil_mode", true), setter("ceil_mode", false)
end

---Records the size of each input, which unpooling restores.
---@param class table
---@param fields string[] from the last dimension back
local function remembers_size(class, fields)
  local forward = class.updateOutput
  function class:updateOutput(input)
    local output, dims = forward(self, input), input:dim()
    for i, field in ipairs(fields) do
      self[field] = input:size(dims + 1 - i)
    end
    return output
  end
end

---@param class table
---@param axes string[]
---@param settings nn.WindowSetting[]
local function averages(class, axes, settings)
  pools(class, axes, settings, { count_include_pad = true, divide = true })
  class.setCountIncludePad = setter("count_include_pad", true)
  class.setCountExcludePad = setter("count_include_pad", false)
end

---`nn.SpatialMaxPooling(kW, kH, [dW, dH, padW, padH])` takes the largest value of each window. The
---steps default to the window's size. After `:ceil()` a last window may hang over the edge.
---@class nn.SpatialMaxPooling: nn.Module
local SpatialMax = define("nn.SpatialMaxPooling", "nn.Module", "SpatialMaxPooling")
pools(SpatialMax, SPATIAL, PLAIN)
remembers_size(SpatialMax, { "iwidth", "iheight" })

---`nn.SpatialDilatedMaxPooling(kW, kH, [dW, dH, padW, padH, dilationW, dilationH])` is
---SpatialMaxPooling with gaps between a window's elements.
---@class nn.SpatialDilatedMaxPooling: nn.SpatialMaxPooling
local SpatialDilated = define("nn.SpatialDilatedMaxPooling", "nn.SpatialMaxPooling")
pools(SpatialDilated, SPATIAL, DILATED)

---`nn.VolumetricMaxPooling(kT, kW, kH, [dT, dW, dH, padT, padW, padH])` is SpatialMaxPooling over
---time, width and height.
---@class nn.VolumetricMaxPooling: nn.Module
local VolumetricMax = define("nn.VolumetricMaxPooling", "nn.Module", "VolumetricMaxPooling")
pools(VolumetricMax, VOLUMETRIC, PLAIN)
remembers_size(VolumetricMax, { "iwidth", "iheight", "itime" })

---`nn.VolumetricDilatedMaxPooling(..., [dilationT, dilationW, dilationH])` is VolumetricMaxPooling
---with gaps between a window's elements.
---@class nn.VolumetricDilatedMaxPooling: nn.VolumetricMaxPooling
local VolumetricDilated = define("nn.VolumetricDilatedMaxPooling", "nn.VolumetricMaxPooling")
pools(VolumetricDilated, VOLUMETRIC, DILATED)

---`nn.TemporalMaxPooling(kW, [dW])` takes each feature's largest value in `kW` frames of
---`[batch x] time x features`.
---@class nn.TemporalMaxPooling: nn.Module
local TemporalMax = define("nn.TemporalMaxPooling", "nn.Module", "TemporalMaxPooling")
pools(TemporalMax, window.TEMPORAL, { SIZE, STEP })
TemporalMax.__tostring__ = nil

---`nn.SpatialAveragePooling(kW, kH, [dW, dH, padW, padH])` averages each window. The steps default
---to 1. Padding counts as zeros, unless `:setCountExcludePad()` is called.
---@class nn.SpatialAveragePooling: nn.Module
local SpatialAverage = define("nn.SpatialAveragePooling", "nn.Module", "SpatialAveragePooling")
averages(SpatialAverage, SPATIAL, { SIZE, { "d", default = 1 }, PAD })

---`nn.VolumetricAveragePooling(kT, kW, kH, [dT, dW, dH, padT, padW, padH])` averages each window.
---The steps default to the window's size.
---@class nn.VolumetricAveragePooling: nn.Module
local VolumetricAverage =
  define("nn.VolumetricAveragePooling", "nn.Module", "VolumetricAveragePooling")
averages(VolumetricAverage, VOLUMETRIC, PLAIN)

---`nn.SpatialAdaptiveMaxPooling(W, H)` takes the largest value of each cell in a `W` by `H` grid
---over an image of any size.
---@class nn.SpatialAdaptiveMaxPooling: nn.Module
local AdaptiveMax = define("nn.SpatialAdaptiveMaxPooling", "nn.Module", "SpatialAdaptiveMaxPooling")

---`nn.SpatialAdaptiveAveragePooling(W, H)` averages each cell in a `W` by `H` grid over an image of
---any size.
---@class nn.SpatialAdaptiveAveragePooling: nn.Module
local AdaptiveAverage =
  define("nn.SpatialAdaptiveAveragePooling", "nn.Module", "SpatialAdaptiveAveragePooling")

for _, class in ipairs({ AdaptiveMax, AdaptiveAverage }) do
  function class:__init(...)
    Module.__init(self)
    window.assign(self, SPATIAL, { { "" } }, ...)
  end
end

for _, class in ipairs({
  SpatialMax,
  VolumetricMax,
  TemporalMax,
  VolumetricAverage,
  AdaptiveMax,
  AdaptiveAverage,
}) do
  function class:empty()
    self:clearState()
  end
end

---`nn.SpatialLPPooling(nInputPlane, p, kW, kH, [dW, dH])` takes the p-norm of each window.
---@class nn.SpatialLPPooling: nn.Sequential
local Norm, Sequential = define("nn.SpatialLPPooling", "nn.Sequential")

---@param planes integer
---@param p number
---@param ... number?
function Norm:__init(planes, p, ...)
  Sequential.__init(self)
  self.nInputPlane = planes
  window.assign(self, SPATIAL, { SIZE, STEP }, ...)
  self:add(p == 2 and nn.Square() or nn.Power(p))
  self:add(nn.SpatialAveragePooling(self.kW, self.kH, self.dW, self.dH))
  self:add(nn.MulConstant(self.kW * self.kH))
  self:add(p == 2 and nn.Sqrt() or nn.Power(1 / p))
end
