---Layers that enlarge images.
local check = require("nn.check")
local define = require("nn.define")
local options = require("rekindle.options")
local torch = require("torch")

---`nn.SpatialUpSamplingNearest(scale)` repeats each pixel `scale` times in both directions.
---@class nn.SpatialUpSamplingNearest: nn.Module
local Nearest, Module =
  define("nn.SpatialUpSamplingNearest", "nn.Module", "SpatialUpSamplingNearest")

---@alias nn.UpSamplingTarget integer|{ owidth: integer, oheight: integer, odepth: integer? }

local SIZES = { owidth = true, oheight = true, odepth = true }

---@param self nn.Module
---@param target nn.UpSamplingTarget a scale, or the output's size
local function initialize(self, target)
  Module.__init(self)
  if type(target) == "table" then
    options.expect_known(torch.type(self), target, SIZES)
    self.owidth, self.oheight, self.odepth = target.owidth, target.oheight, target.odepth
  else
    local whole = type(target) == "number" and target >= 1 and target % 1 == 0
    self.scale_factor = check.that(self, whole, "a whole scale of at least 1", target)
  end
end

Nearest.__init = initialize

---`nn.SpatialUpSamplingBilinear(scale)` or `({oheight = , owidth = })` interpolates between pixels,
---with the corners of input and output aligned.
---@class nn.SpatialUpSamplingBilinear: nn.Module
local Bilinear = define("nn.SpatialUpSamplingBilinear", "nn.Module", "SpatialUpSamplingBilinear")
Bilinear.__init = initialize

---@return string
function Bilinear:__tostring__()
  local target = self.scale_factor or ("%d, %d"):format(self.oheight, self.owidth)
  return ("%s(%s)"):format(torch.type(self), target)
end

---`nn.UpSampling(scale, [mode])` or `({odepth = , oheight = , owidth = }, mode)` enlarges a batch
---of images or volumes. The mode is "nearest" (the default) or "linear".
---@class nn.UpSampling: nn.Module
local UpSampling = define("nn.UpSampling", "nn.Module", "SpatialUpSamplingNearest")

local MODES = { nearest = "nearest", linear = "linear", bilinear = "linear", trilinear = "linear" }

---@param target nn.UpSamplingTarget
---@param mode? string
function UpSampling:__init(target, mode)
  initialize(self, target)
  self.mode = MODES[tostring(mode or "nearest"):lower()]
  check.that(self, self.mode, 'the mode "nearest" or "linear"', mode)
end

for _, method in ipairs({ "updateOutput", "updateGradInput" }) do
  UpSampling[method] = function(self, ...)
    return (self.mode == "nearest" and Nearest or Bilinear)[method](self, ...)
  end
end

---@return string
function UpSampling:__tostring__()
  local target = self.scale_factor and self.scale_factor .. "x"
    or (self.odepth and self.odepth .. "x" or "") .. self.oheight .. "x" .. self.owidth
  return ("%s(%s, %s)"):format(torch.type(self), target, self.mode)
end
