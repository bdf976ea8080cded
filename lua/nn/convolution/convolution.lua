---The convolutions that are one C layer each.
local arguments = require("nn.arguments")
local check = require("nn.check")
local compiled = require("nn.compile.layers")
local define = require("nn.define")
local export = require("nn.convolution.export")
local filters = require("nn.convolution.filters")
local stored = require("nn.stored")
local torch = require("torch")
local unsized = require("nn.shapes.unsized")
local window = require("nn.convolution.window")

local Module = require("nn.package").Module
local SPATIAL, VOLUMETRIC = window.SPATIAL, window.VOLUMETRIC

local SIZE, STEP = { "k" }, { "d", default = 1 }
local PAD, SAME_PAD = { "pad", default = 0 }, { "pad", default = 0, repeats = true }
local PLAIN = { SIZE, STEP, SAME_PAD }
local DILATED = { SIZE, STEP, SAME_PAD, { "dilation", default = 1 } }
local FULL = { SIZE, STEP, PAD, { "adj", default = 0 } }

local joined, setting = export.joined, export.setting

---@param module table
---@param x string
---@return table arguments
local function onnx_arguments(module, x)
  local sizes, pads, outputs =
    setting(module, "k"), setting(module, "pad", 0), module.weight:size(1)
  local weight = module.kH and module.weight:view(outputs, -1, unpack(sizes))
    or module.weight:view(outputs, module.kW, -1):transpose(2, 3)
  return {
    x,
    weight,
    module.bias,
    group = module.groups or 1,
    strides = setting(module, "d", 1),
    dilations = setting(module, "dilation", 1),
    pads = joined(pads, pads),
  }
end

---@param class table
---@param axes string[]
---@param is_full? boolean
local function set_traits(class, axes, is_full)
  local after_planes = axes == window.TEMPORAL and 0 or #axes
  class.__sized_by, class.__is_bilinear = -1 - after_planes, true

  ---@type autograd.LayerRule
  function class:__functional(F, x, given)
    return F.convolve(self, x, given[self.weight], given[self.bias], after_planes)
  end

  class.__onnx = export.batched(function(self, call, x)
    local inputs = onnx_arguments(self, x)
    inputs.output_padding = is_full and setting(self, "adj", 0) or nil
    return call.graph:add(is_full and "ConvTranspose" or "Conv", inputs)
  end)
end

---@param self table
---@param inputs integer
---@param outputs integer
---@param axes string[]
---@param settings nn.WindowSetting[]
---@param ... number?
local function set_up(self, inputs, outputs, axes, settings, ...)
  Module.__init(self)
  self.nInputPlane, self.nOutputPlane = inputs, outputs
  window.assign(self, axes, settings, ...)
end

---@param class table
---@param axes string[]
---@param settings nn.WindowSetting[]
local function convolves_planes(class, axes, settings)
  function class:__init(inputs, outputs, ...)
    if unsized.postpone(self, inputs, outputs, ...) then return end
    local count = #axes * #settings
    set_up(self, inputs, outputs, axes, settings, unpack({ ... }, 1, count))
    local sizes = { outputs, inputs, self.kH, self.kW }
    if settings == FULL then
      sizes[1], sizes[2] = inputs, outputs
    end
    local groups = select(count + 1, ...)
    arguments.expect_end(
      self,
      groups and "groups" or "its sizes",
      select(count + (groups and 2 or 1), ...)
    )
    if groups then sizes[2] = filters.split(self, groups, sizes[2]) end
    if axes == VOLUMETRIC then table.insert(sizes, 3, self.kT) end
    filters.create(self, sizes, { outputs })
  end
  filters.initialized_by(class, filters.window_fan_in)
  set_traits(class, axes, settings == FULL)

  ---Older files name the padding differently.
  function class:read(file, ...)
    Module.read(self, file, ...)
    for _, axis in ipairs(axes) do
      self["pad" .. axis] = self["pad" .. axis] or self["p" .. axis] or self.padding or 0
    end
  end

  class.__tostring__ = axes == SPATIAL and filters.describe_spatial
    or function(self)
      return filters.describe(self, axes)
    end
end

---Lets a full convolution take {input, tensor}, and adjust its output to that tensor's size.
---@param class table
---@param axes string[] from the last dimension back
local function takes_target_size(class, axes)
  local forward, propagate, accumulate =
    class.updateOutput, class.updateGradInput, class.accGradParameters
  class.__takes_target_size = true

  ---For subclasses. It does nothing, since old files are upgraded as they load.
  function class.backCompatibility() end

  ---@type nn.compile.Rule
  function class:__compile(to, input)
    return to.graph:is_tensor(input) and compiled.emit(self, to, input)
  end

  local export_plain = class.__onnx

  ---ONNX fixes the adjustments. So the file has the largest, and crops what the target leaves over.
  ---@type onnx.Converter
  function class:__onnx(call)
    if torch.isTensor(call.input) then return export_plain(self, call) end
    local graph, widest = call.graph, setmetatable({}, { __index = self })
    for _, axis in ipairs(axes) do
      widest["adj" .. axis] = self["d" .. axis] - 1
    end
    local first = setmetatable({ x = call.x[1], input = call.input[1] }, { __index = call })
    local y = export_plain(widest, first)
    for a, axis in ipairs(axes) do
      local step, margin = self["d" .. axis], 2 * self["pad" .. axis] - self["k" .. axis]
      local reach = graph:add("Add", { graph:sizes(call.x[2], -a), { margin % step } })
      local least = graph:add("Sub", { graph:sizes(y, -a), { step - 1 } })
      local size = graph:add("Add", { least, graph:add("Mod", { reach, { step } }) })
      y = graph:add("Slice", { y, { 0 }, size, { -a } })
    end
    return y
  end

  function class:updateOutput(input)
    if type(input) ~= "table" then return forward(self, input) end
    check.that(
      self,
      #input == 2 and torch.isTensor(input[2]),
      "a tensor or two as the input",
      input
    )
    for a, axis in ipairs(axes) do
      local wanted = input[2]:size(input[2]:dim() + 1 - a)
      local reach = wanted + 2 * self["pad" .. axis] - self["k" .. axis]
      self["adj" .. axis] = reach % self["d" .. axis]
    end
    return forward(self, input[1])
  end

  function class:updateGradInput(input, gradOutput)
    if type(self.gradInput) == "table" then
      self.gradInput = self.gradInput[1] or self.weight.new() -- clearState empties the table
    end
    if type(input) ~= "table" then return propagate(self, input, gradOutput) end
    if propagate(self, input[1], gradOutput) then
      local zero = input[2].new(1):zero()
      self.gradInput = { self.gradInput, zero:expandAs(input[2]) }
    end
    return self.gradInput
  end

  function class:accGradParameters(input, gradOutput, scale)
    return accumulate(self, type(input) == "table" and input[1] or input, gradOutput, scale)
  end
end

---`nn.SpatialConvolution(nInputPlane, nOutputPlane, kW, kH, [dW = 1, dH = 1, padW = 0, padH = padW,
---groups = 1])` slides filters over `[batch x] channels x height x width`. `groups` splits the
---channels into independent sets, for a weight of `nInputPlane / groups` planes.
---Shapes: `[N x] nInputPlane x H x W` -> `[N x] nOutputPlane x H' x W'`
---@class nn.SpatialConvolution: nn.Module
local Spatial = define("nn.SpatialConvolution", "nn.Module", "SpatialConvolution")
Spatial.__upgrade = filters.split_padding
convolves_planes(Spatial, SPATIAL, PLAIN)

---`nn.SpatialConvolutionMM(nInputPlane, nOutputPlane, kW, kH, [dW = 1, dH = 1, padW = 0, padH =
---padW])` is SpatialConvolution with its weight held as a matrix.
---Shapes: `[N x] nInputPlane x H x W` -> `[N x] nOutputPlane x H' x W'`
---@class nn.SpatialConvolutionMM: nn.Module
local AsMatrix = define("nn.SpatialConvolutionMM", "nn.Module", "SpatialConvolution")
AsMatrix.__upgrade = filters.split_padding
convolves_planes(AsMatrix, SPATIAL, PLAIN)

---@param inputs integer
---@param outputs integer
---@param ... number?
function AsMatrix:__init(inputs, outputs, ...)
  if unsized.postpone(self, inputs, outputs, ...) then return end
  set_up(self, inputs, outputs, SPATIAL, PLAIN, ...)
  filters.create(self, { outputs, filters.window_fan_in(self) }, { outputs })
end

---`nn.SpatialDilatedConvolution(nInputPlane, nOutputPlane, kW, kH, [dW = 1, dH = 1, padW = 0, padH
---= padW, dilationW = 1, dilationH = 1, groups = 1])` is SpatialConvolution with gaps between a
---filter's elements.
---Shapes: `[N x] nInputPlane x H x W` -> `[N x] nOutputPlane x H' x W'`
---@class nn.SpatialDilatedConvolution: nn.SpatialConvolution
local SpatialDilated = define("nn.SpatialDilatedConvolution", "nn.SpatialConvolution")
convolves_planes(SpatialDilated, SPATIAL, DILATED)

---`nn.SpatialFullConvolution(nInputPlane, nOutputPlane, kW, kH, [dW = 1, dH = 1, padW = 0, padH =
---0, adjW = 0, adjH = 0, groups = 1])` is the transpose of SpatialConvolution: it enlarges a width
---to `(width - 1) * dW - 2 * padW + kW + adjW`. Given `{input, tensor}`, it sets the adjustments to
---reach that tensor's size.
---Shapes: `[N x] nInputPlane x H x W` -> `[N x] nOutputPlane x H' x W'`
---@class nn.SpatialFullConvolution: nn.Module
local SpatialFull = define("nn.SpatialFullConvolution", "nn.Module", "SpatialFullConvolution")
convolves_planes(SpatialFull, SPATIAL, FULL)
takes_target_size(SpatialFull, { "W", "H" })

---`nn.VolumetricConvolution(nInputPlane, nOutputPlane, kT, kW, kH, [dT = 1, dW = 1, dH = 1, padT =
---0, padW = padT, padH = padW, groups = 1])` slides filters over `[batch x] channels x time x
---height x width`.
---Shapes: `[N x] nInputPlane x T x H x W` -> `[N x] nOutputPlane x T' x H' x W'`
---@class nn.VolumetricConvolution: nn.Module
local Volumetric = define("nn.VolumetricConvolution", "nn.Module", "VolumetricConvolution")
convolves_planes(Volumetric, VOLUMETRIC, PLAIN)

---`nn.VolumetricDilatedConvolution(nInputPlane, nOutputPlane, kT, kW, kH, [dT = 1, dW = 1, dH = 1,
---padT = 0, padW = padT, padH = padW, dilationT = 1, dilationW = 1, dilationH = 1, groups = 1])` is
---VolumetricConvolution with gaps between a filter's elements.
---Shapes: `[N x] nInputPlane x T x H x W` -> `[N x] nOutputPlane x T' x H' x W'`
---@class nn.VolumetricDilatedConvolution: nn.VolumetricConvolution
local VolumetricDilated = define("nn.VolumetricDilatedConvolution", "nn.VolumetricConvolution")
convolves_planes(VolumetricDilated, VOLUMETRIC, DILATED)

---`nn.VolumetricFullConvolution(nInputPlane, nOutputPlane, kT, kW, kH, [dT = 1, dW = 1, dH = 1,
---padT = 0, padW = 0, padH = 0, adjT = 0, adjW = 0, adjH = 0, groups = 1])` is the transpose of
---VolumetricConvolution.
---Shapes: `[N x] nInputPlane x T x H x W` -> `[N x] nOutputPlane x T' x H' x W'`
---@class nn.VolumetricFullConvolution: nn.Module
local VolumetricFull =
  define("nn.VolumetricFullConvolution", "nn.Module", "VolumetricFullConvolution")
VolumetricFull.__torch7_fields =
  { ones = stored.empty, finput = stored.empty, fgradInput = stored.empty }
convolves_planes(VolumetricFull, VOLUMETRIC, FULL)
takes_target_size(VolumetricFull, { "W", "H", "T" })

---Before there was an `adjW`, the output planes came first in the weight.
function VolumetricFull:__upgrade()
  if self.adjW then return end
  self.adjT, self.adjW, self.adjH = self.adjT or 0, 0, self.adjH or 0
  filters.change_weight(self, function(tensor)
    return tensor:transpose(1, 2):contiguous()
  end)
end

---`nn.TemporalConvolution(inputFrameSize, outputFrameSize, kW, [dW = 1])` slides filters of `kW`
---frames over `[batch x] time x features`.
---Shapes: `[N x] T x inputFrameSize` -> `[N x] T' x outputFrameSize`
---@class nn.TemporalConvolution: nn.Module
local Temporal = define("nn.TemporalConvolution", "nn.Module", "TemporalConvolution")
set_traits(Temporal, window.TEMPORAL)

---@param inputs integer
---@param outputs integer
---@param ... number?
function Temporal:__init(inputs, outputs, ...)
  if unsized.postpone(self, inputs, outputs, ...) then return end
  Module.__init(self)
  self.inputFrameSize, self.outputFrameSize = inputs, outputs
  window.assign(self, window.TEMPORAL, { SIZE, STEP }, ...)
  filters.create(self, { outputs, inputs * self.kW }, { outputs })
end

filters.initialized_by(Temporal, function(self)
  return self.kW * self.inputFrameSize
end)
