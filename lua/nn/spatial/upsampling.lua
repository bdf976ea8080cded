---Layers that enlarge images.
local check = require("nn.check")
local define = require("nn.define")
local torch = require("torch")
local window = require("nn.spatial.window")

---`nn.SpatialUpSamplingNearest(scale)` repeats each pixel `scale` times in both directions.
---@class nn.SpatialUpSamplingNearest: nn.Module
local Nearest, Module =
  define("nn.SpatialUpSamplingNearest", "nn.Module", "SpatialUpSamplingNearest")

---@alias nn.UpSamplingTarget integer|{ owidth: integer, oheight: integer, odepth: integer? }

---@param target nn.UpSamplingTarget a scale, or the output's size
function Nearest:__init(target)
  Module.__init(self)
  if type(target) == "table" then
    self.owidth, self.oheight, self.odepth = target.owidth, target.oheight, target.odepth
  else
    local whole = type(target) == "number" and target >= 1 and target % 1 == 0
    self.scale_factor = check.that(self, whole, "a whole scale of at least 1", target)
  end
end

---`nn.SpatialUpSamplingBilinear(scale)` or `({oheight = , owidth = })` interpolates between pixels,
---with the corners of input and output aligned.
---@class nn.SpatialUpSamplingBilinear: nn.Module
local Bilinear = define("nn.SpatialUpSamplingBilinear", "nn.Module", "SpatialUpSamplingBilinear")
Bilinear.__init = Nearest.__init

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
  Nearest.__init(self, target)
  self.mode = MODES[(mode or "nearest"):lower()]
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

---`nn.PixelShuffle(r)` turns each `r * r` channels into one that is `r` times as high and as wide.
---@class nn.PixelShuffle: nn.Module
local Shuffle = define("nn.PixelShuffle", "nn.Module")

---@param factor integer
function Shuffle:__init(factor)
  Module.__init(self)
  self.upscaleFactor = factor
end

---@param self table
---@param input torch.Tensor
---@return integer factor, integer height, integer width
local function geometry(self, input)
  local r, dim = self.upscaleFactor, window.check_input(self, input, 3) and 2 or 1
  check.that(self, input:size(dim) % (r * r) == 0, "channels in multiples of " .. r * r, input)
  return r, input:size(dim + 1), input:size(dim + 2)
end

---@param input torch.Tensor
---@return torch.Tensor
function Shuffle:updateOutput(input)
  local r, height, width = geometry(self, input)
  local sizes, last = input:size(), input:dim()
  sizes[last - 2], sizes[last - 1], sizes[last] = sizes[last - 2] / (r * r), height * r, width * r
  local phases = input:contiguous():view(-1, r, r, height, width)
  return self.output:resize(sizes):copy(phases:permute(1, 4, 2, 5, 3))
end

---@param input torch.Tensor
---@param gradOutput torch.Tensor
---@return torch.Tensor
function Shuffle:updateGradInput(input, gradOutput)
  local r, height, width = geometry(self, input)
  local cells =
    gradOutput:contiguous():view(input:nElement() / (r * r * height * width), height, r, width, r)
  return self.gradInput:resizeAs(input):copy(cells:permute(1, 3, 5, 2, 4))
end
