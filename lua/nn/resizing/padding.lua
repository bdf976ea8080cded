---Layers that add a border to each image. A negative width crops.
local define = require("nn.define")
local export = require("nn.convolution.export")
local stored = require("nn.stored")
local torch = require("torch")
local window = require("nn.convolution.window")

local Module = require("nn.package").Module

---@param class table
---@param prefix string of the fields
---@param sides string[] in the order of the arguments; one left out is as wide as the first
local function pads(class, prefix, sides)
  class.__is_linear = true

  function class:__init(first, ...)
    Module.__init(self)
    window.assign(self, sides, { { prefix, default = first } }, first, ...)
  end

  function class:__tostring__()
    local widths = {}
    for i, side in ipairs(sides) do
      widths[i] = ("%s=%d"):format(side, self[prefix .. side])
    end
    return ("%s(%s)"):format(torch.type(self), table.concat(widths, ", "))
  end
end

local SIDES = { "l", "r", "t", "b" }

---@param mode string of ONNX's Pad
---@return onnx.Converter
local function export_as(mode)
  return export.batched(function(self, call, x)
    local widths = { 0, 0, self.pad_t, self.pad_l, 0, 0, self.pad_b, self.pad_r }
    local added, cropped = {}, {}
    for i, width in ipairs(widths) do
      added[i], cropped[i] = math.max(width, 0), math.min(width, 0)
    end
    -- A border may repeat pixels that the other side crops, so cropping comes last.
    x = call.graph:add("Pad", { x, added, mode = mode })
    return math.min(unpack(widths)) < 0 and call.graph:add("Pad", { x, cropped }) or x
  end)
end

---`nn.SpatialZeroPadding(left, [right = left, top = left, bottom = left])` pads with zeros.
---Shapes: `[N x] C x H x W` -> `[N x] C x (top + H + bottom) x (left + W + right)`
---@class nn.SpatialZeroPadding: nn.Module
local Zero = define("nn.SpatialZeroPadding", "nn.Module", "SpatialZeroPadding")
Zero.__onnx = export_as("constant")
pads(Zero, "pad_", SIDES)

---`nn.SpatialReflectionPadding(left, [right = left, top = left, bottom = left])` pads with the
---image mirrored about its outermost pixels.
---Shapes: `[N x] C x H x W` -> `[N x] C x (top + H + bottom) x (left + W + right)`
---@class nn.SpatialReflectionPadding: nn.Module
local Reflection = define("nn.SpatialReflectionPadding", "nn.Module", "SpatialReflectionPadding")
Reflection.__onnx = export_as("reflect")
pads(Reflection, "pad_", SIDES)

---`nn.SpatialReplicationPadding(left, [right = left, top = left, bottom = left])` repeats the
---outermost pixels.
---Shapes: `[N x] C x H x W` -> `[N x] C x (top + H + bottom) x (left + W + right)`
---@class nn.SpatialReplicationPadding: nn.Module
local Replication = define("nn.SpatialReplicationPadding", "nn.Module", "SpatialReplicationPadding")
Replication.__onnx = export_as("edge")
pads(Replication, "pad_", SIDES)

---`nn.VolumetricReplicationPadding(left, [right = left, top = left, bottom = left, front = left,
---back = left])` pads a volume by repeating its outermost elements.
---Shapes: `[N x] C x T x H x W` -> the same, with T, H and W padded
---@class nn.VolumetricReplicationPadding: nn.Module
local Volumetric =
  define("nn.VolumetricReplicationPadding", "nn.Module", "VolumetricReplicationPadding")
pads(Volumetric, "p", { "left", "right", "top", "bottom", "front", "back" })

---Pads one dimension with a constant.
---Shapes: `*` -> the same, longer along `dim`
---@class nn.Padding: nn.Module
local Padding = define("nn.Padding", "nn.Module", "Padding")
Padding.__torch7_fields = { outputSize = stored.sizes() }

---@param dim integer
---@param pad integer how many slices: at the end if positive, at the start if negative
---@param nInputDim? integer the dimensions of one sample
---@param value? number 0 by default
---@param index? integer how far in from that side the padding goes; 1 by default
function Padding:__init(dim, pad, nInputDim, value, index)
  Module.__init(self)
  self.dim, self.pad, self.nInputDim = dim, pad, nInputDim
  self.value, self.index = value or 0, index or 1
end
