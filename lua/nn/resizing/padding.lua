---Layers that add a border to each image. A negative width crops.
local check = require("nn.check")
local define = require("nn.define")
local stored = require("nn.stored")
local torch = require("torch")
local window = require("nn.convolution.window")

local Module = require("nn.package").Module

---@param mode string of ONNX's Pad
---@param prefix string
---@param sides string[]
---@return onnx.Converter
local function export_as(mode, prefix, sides)
  return function(self, call)
    local dims, is_cropped = call.input:dim(), false
    local added, cropped = torch.zeros(2 * dims):totable(), torch.zeros(2 * dims):totable()
    for i, side in ipairs(sides) do
      local place, width = (2 - i % 2) * dims + 1 - math.ceil(i / 2), self[prefix .. side]
      added[place], cropped[place] = math.max(width, 0), math.min(width, 0)
      is_cropped = is_cropped or width < 0
    end
    -- A border may repeat pixels that the other side crops, so cropping comes last.
    local x = call.graph:add("Pad", { call.x, added, mode = mode })
    return is_cropped and call.graph:add("Pad", { x, cropped }) or x
  end
end

---@param class table
---@param mode string
---@param prefix string of the fields
---@param sides string[] in the order of the arguments; one left out is as wide as the first
local function pads(class, mode, prefix, sides)
  class.__is_linear, class.__onnx = true, export_as(mode, prefix, sides)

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

---`nn.SpatialZeroPadding(left, [right = left, top = left, bottom = left])` pads with zeros.
---Shapes: `[N x] C x H x W` -> `[N x] C x (top + H + bottom) x (left + W + right)`
---@class nn.SpatialZeroPadding: nn.Module
local Zero = define("nn.SpatialZeroPadding", "nn.Module", "SpatialZeroPadding")
pads(Zero, "constant", "pad_", SIDES)

---`nn.SpatialReflectionPadding(left, [right = left, top = left, bottom = left])` pads with the
---image mirrored about its outermost pixels.
---Shapes: `[N x] C x H x W` -> `[N x] C x (top + H + bottom) x (left + W + right)`
---@class nn.SpatialReflectionPadding: nn.Module
local Reflection = define("nn.SpatialReflectionPadding", "nn.Module", "SpatialReflectionPadding")
pads(Reflection, "reflect", "pad_", SIDES)

---`nn.SpatialReplicationPadding(left, [right = left, top = left, bottom = left])` repeats the
---outermost pixels.
---Shapes: `[N x] C x H x W` -> `[N x] C x (top + H + bottom) x (left + W + right)`
---@class nn.SpatialReplicationPadding: nn.Module
local Replication = define("nn.SpatialReplicationPadding", "nn.Module", "SpatialReplicationPadding")
pads(Replication, "edge", "pad_", SIDES)

---`nn.VolumetricReplicationPadding(left, [right = left, top = left, bottom = left, front = left,
---back = left])` pads a volume by repeating its outermost elements.
---Shapes: `[N x] C x T x H x W` -> the same, with T, H and W padded
---@class nn.VolumetricReplicationPadding: nn.Module
local Volumetric =
  define("nn.VolumetricReplicationPadding", "nn.Module", "VolumetricReplicationPadding")
pads(Volumetric, "edge", "p", { "left", "right", "top", "bottom", "front", "back" })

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

---@type onnx.Converter
function Padding:__onnx(call)
  local graph, dims, is_before = call.graph, call.input:dim(), self.pad < 0
  local is_batch = (self.nInputDim or 0) > 0 and self.nInputDim ~= dims and dims > 1
  local axis = check.dimension(self, call.input, self.dim, is_batch and dims - 1 or nil) - 1
  local border = { math.max(-self.pad, 0), math.max(self.pad, 0), value = self.value }
  local outer = (self.index or 1) - 1
  if outer == 0 then return graph:pad(call.x, dims, axis, border) end
  local cut = { is_before and outer or -outer }
  local head = graph:add("Slice", { call.x, { 0 }, cut, { axis } })
  local tail = graph:add("Slice", { call.x, cut, { 2 ^ 53 }, { axis } })
  local padded =
    graph:pad(is_before and head or tail, dims, axis, { border[2], border[1], value = self.value })
  return graph:add(
    "Concat",
    { is_before and padded or head, is_before and tail or padded, axis = axis }
  )
end
