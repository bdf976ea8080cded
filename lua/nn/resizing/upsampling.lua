---Layers that enlarge images.
local check = require("nn.check")
local define = require("nn.define")
local export = require("nn.convolution.export")
local options = require("rekindle.options")
local stored = require("nn.stored")
local torch = require("torch")
local values = require("nn.values")

---@param mode? "nearest"|"linear" the module's own by default
---@return onnx.Converter
local function export_resize(mode)
  return export.batched(function(self, call, x)
    local graph, sizes, how = call.graph, call.output:size():totable(), mode or self.mode
    local target, scale = { unpack(sizes, math.min(3, #sizes - 1)) }, self.scale_factor
    local shape = scale and graph:add("Mul", { graph:sizes(x, 2, -1), { scale } }) or target
    return graph:add("Resize", {
      x,
      "",
      "",
      graph:add("Concat", { graph:sizes(x, 0, 1), shape, axis = 0 }),
      mode = how,
      nearest_mode = "floor",
      coordinate_transformation_mode = how == "linear" and "align_corners" or "asymmetric",
    })
  end)
end

---`nn.SpatialUpSamplingNearest(scale)` repeats each pixel `scale` times in both directions.
---Shapes: `[N x] C x H x W` -> `[N x] C x (scale * H) x (scale * W)`
---@class nn.SpatialUpSamplingNearest: nn.Module
local Nearest, Module =
  define("nn.SpatialUpSamplingNearest", "nn.Module", "SpatialUpSamplingNearest")
Nearest.__onnx = export_resize("nearest")
Nearest.__is_linear = true
Nearest.__torch7_fields = { inputSize = stored.sizes(4), outputSize = stored.sizes(4) }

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

---`nn.SpatialUpSamplingBilinear(scale)` interpolates between pixels, with the corners of input and
---output aligned. `scale` may also be `{oheight = , owidth = }`.
---Shapes: `[N x] C x H x W` -> `[N x] C x (scale * H) x (scale * W)`
---@class nn.SpatialUpSamplingBilinear: nn.Module
local Bilinear = define("nn.SpatialUpSamplingBilinear", "nn.Module", "SpatialUpSamplingBilinear")
Bilinear.__onnx = export_resize("linear")
Bilinear.__is_linear = true
Bilinear.__torch7_fields = { inputSize = stored.sizes(4), outputSize = stored.sizes(4) }
Bilinear.__init = initialize

---@return string
function Bilinear:__tostring__()
  local target = self.scale_factor or ("%d, %d"):format(self.oheight, self.owidth)
  return ("%s(%s)"):format(torch.type(self), target)
end

---`nn.UpSampling(scale, [mode = "nearest"])` enlarges a batch of images or volumes. `scale` may
---also be `{odepth = , oheight = , owidth = }`, and the other mode is "linear".
---Shapes: `N x C x [T x] H x W` -> the same, with T, H and W scaled
---@class nn.UpSampling: nn.Module
local UpSampling = define("nn.UpSampling", "nn.Module", "SpatialUpSamplingNearest")
UpSampling.__onnx = export_resize()
UpSampling.__torch7_fields = { inputSize = stored.sizes(5), outputSize = stored.sizes(5) }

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

---Turns `C * r * r` channels of `H x W` into `C` channels of `H * r x W * r`.
---Shapes: `[N x] (C * r * r) x H x W` -> `[N x] C x (H * r) x (W * r)`
---@class nn.PixelShuffle: nn.Module
local PixelShuffle = define("nn.PixelShuffle", "nn.Module")

---@param upscaleFactor integer that `r`
function PixelShuffle:__init(upscaleFactor)
  Module.__init(self)
  self.upscaleFactor = check.number(self, "upscaleFactor", upscaleFactor)
  self.upscaleFactorSquared = upscaleFactor * upscaleFactor
end

---The channels of a contiguous image, in the order of the pixels that they become.
---@param image torch.Tensor
---@param r integer
---@return torch.Tensor
local function interleaved(image, r)
  local dims = image:dim()
  return image:view(-1, r, r, image:size(dims - 1), image:size(dims)):permute(1, 4, 2, 5, 3)
end

---@param input torch.Tensor
---@return torch.Tensor
function PixelShuffle:updateOutput(input)
  local sizes, r = check.tensor(self, input):size():totable(), self.upscaleFactor
  local c = #sizes - 2
  if c ~= 1 and c ~= 2 or sizes[c] % (r * r) ~= 0 then
    check.that(self, false, ("images with a multiple of %d channels"):format(r * r), input)
  end
  sizes[c], sizes[c + 1], sizes[c + 2] = sizes[c] / (r * r), sizes[c + 1] * r, sizes[c + 2] * r
  self.output = values.copy(values.apart(self.output, input), interleaved(input:contiguous(), r))
  return self.output:resize(unpack(sizes))
end

---@param input torch.Tensor
---@param gradOutput torch.Tensor
---@return torch.Tensor
function PixelShuffle:updateGradInput(input, gradOutput)
  if check.tensor(self, gradOutput, "gradOutput"):nElement() ~= input:nElement() then
    check.that(self, false, ("a gradOutput of %d elements"):format(input:nElement()), gradOutput)
  end
  self.gradInput = values.zeros(values.apart(self.gradInput, gradOutput), input)
  interleaved(self.gradInput, self.upscaleFactor):copy(gradOutput)
  return self.gradInput
end

PixelShuffle.__onnx = export.batched(function(self, call, x)
  return call.graph:add("DepthToSpace", { x, blocksize = self.upscaleFactor, mode = "CRD" })
end)
