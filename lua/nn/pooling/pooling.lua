---Pooling by the largest value or the average of each window.
local compiled = require("nn.compile.layers")
local define = require("nn.define")
local export = require("nn.convolution.export")
local nn = require("nn.package")
local stored = require("nn.stored")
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

local joined, setting = export.joined, export.setting

---The arguments of a pooling. Runtimes disagree on rounding up, so the last window is made to fit
---by more padding at the end.
---@param self table
---@param call onnx.Call
---@param x string
---@param padded boolean whether `x` has the module's own padding already
---@return table arguments
local function onnx_arguments(self, call, x, padded)
  local sizes, steps, pads = setting(self, "k"), setting(self, "d", 1), setting(self, "pad", 0)
  local before, after = {}, {}
  for a, dilation in ipairs(setting(self, "dilation", 1)) do
    local dim = call.input:dim() - #sizes + a - (self.kH and 0 or 1)
    local span = (sizes[a] - 1) * dilation + 1
    local room, count = call.input:size(dim) + 2 * pads[a] - span, call.output:size(dim)
    before[a] = padded and 0 or pads[a]
    local overhang = self.ceil_mode and (count - 1) * steps[a] - room or 0
    if self.ceil_mode and not call.is_fixed(dim) then
      -- This holds for any size: the last window may hang over by less than a step, but must start
      -- before the padding.
      local most = math.min(steps[a], span - pads[a]) - 1
      if math.floor((room + most) / steps[a]) + 1 == count then overhang = most end
    end
    after[a] = before[a] + math.max(overhang, 0)
  end
  return { x, kernel_shape = sizes, strides = steps, pads = joined(before, after) }
end

---Runtimes refuse padding as wide as the window, which a dilated one may need. It is added first.
local export_max = export.batched(function(self, call, x)
  local arguments = onnx_arguments(self, call, x, false)
  local pads, axes = arguments.pads, #arguments.kernel_shape
  arguments.dilations = setting(self, "dilation", 1)
  if math.max(unpack(pads)) >= math.min(unpack(arguments.kernel_shape)) then
    local all = joined({ 0, 0, unpack(pads, 1, axes) }, { 0, 0, unpack(pads, axes + 1) })
    arguments[1], arguments.pads = call.graph:add("Pad", { x, all, -math.huge }), nil
  end
  call.graph.notes[self] = arguments[1] == x and arguments or nil -- for unpooling
  return call.graph:add("MaxPool", arguments)
end)

local export_average = export.batched(function(self, call, x)
  local graph = call.graph
  local pads, counted = joined({ 0, 0 }, setting(self, "pad", 0)), self.count_include_pad ~= false
  if counted and math.max(unpack(pads)) > 0 then
    -- Two steps, so that no runtime merges this padding, which counts, with the one that does not.
    x = graph:add("Mul", { graph:add("Pad", { x, joined(pads, pads) }), 1 })
  end
  x = graph:add("AveragePool", onnx_arguments(self, call, x, counted))
  if self.divide ~= false then return x end
  return graph:add("Mul", { x, torch.Tensor(setting(self, "k")):prod() })
end)

---Reduces each of `count` cells along an axis, whatever its size.
---@param graph onnx.Graph
---@param op string
---@param x string
---@param axis integer
---@param count integer
---@return string
local function reduce_cells(graph, op, x, axis, count)
  local size, cells = graph:sizes(x, axis), { axis = axis }
  local function bound(i, rounding)
    local scaled = graph:add("Add", { graph:add("Mul", { size, { i } }), { rounding } })
    return graph:add("Div", { scaled, { count } })
  end
  for i = 1, count do
    local cell = graph:add("Slice", { x, bound(i - 1, 0), bound(i, count - 1), { axis } })
    cells[i] = graph:reduce(op, cell, { axis }, true)
  end
  return graph:add("Concat", cells)
end

---@param op string
---@param reduction string
---@return onnx.Converter
local function export_adaptive(op, reduction)
  return export.batched(function(self, call, x)
    local graph, last = call.graph, call.input:dim()
    if self.H * self.W == 1 then return graph:add("Global" .. op, { x }) end
    local cell = { call.input:size(last - 1) / self.H, call.input:size(last) / self.W }
    if call.is_fixed(last - 1) and call.is_fixed(last) and cell[1] % 1 + cell[2] % 1 == 0 then
      return graph:add(op, { x, kernel_shape = cell, strides = cell })
    end
    return reduce_cells(graph, reduction, reduce_cells(graph, reduction, x, 2, self.H), 3, self.W)
  end)
end

---@param after_planes integer how many dimensions follow that of the planes
---@return autograd.LayerRule
local function functional_max(after_planes)
  return function(self, F, x)
    return F.pool(self, x, after_planes)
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
  class.__compile = compiled.emit -- A plan leaves out the poolings whose fields are read.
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
  class.__is_linear, class.__onnx = true, export_average
  class.setCountIncludePad = setter("count_include_pad", true)
  class.setCountExcludePad = setter("count_include_pad", false)

  function class:__from_cudnn()
    if self.divide == nil then self.divide = true end
    if self.count_include_pad == nil then
      self.count_include_pad = self.mode ~= "CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING"
    end
  end
end

---`nn.SpatialMaxPooling(kW, kH, [dW = kW, dH = kH, padW = 0, padH = 0])` takes the largest value of
---each window. After `:ceil()` a last window may hang over the edge.
---Shapes: `[N x] C x H x W` -> `[N x] C x H' x W'`
---@class nn.SpatialMaxPooling: nn.Module
local SpatialMax = define("nn.SpatialMaxPooling", "nn.Module", "SpatialMaxPooling")
SpatialMax.__functional, SpatialMax.__onnx = functional_max(2), export_max
pools(SpatialMax, SPATIAL, PLAIN)
remembers_size(SpatialMax, { "iwidth", "iheight" })

---`nn.SpatialDilatedMaxPooling(kW, kH, [dW = kW, dH = kH, padW = 0, padH = 0, dilationW = 1,
---dilationH = 1])` is SpatialMaxPooling with gaps between a window's elements.
---Shapes: `[N x] C x H x W` -> `[N x] C x H' x W'`
---@class nn.SpatialDilatedMaxPooling: nn.SpatialMaxPooling
local SpatialDilated = define("nn.SpatialDilatedMaxPooling", "nn.SpatialMaxPooling")
pools(SpatialDilated, SPATIAL, DILATED)

---`nn.VolumetricMaxPooling(kT, kW, kH, [dT = kT, dW = kW, dH = kH, padT = 0, padW = 0, padH = 0])`
---is SpatialMaxPooling over time, width and height.
---Shapes: `[N x] C x T x H x W` -> `[N x] C x T' x H' x W'`
---@class nn.VolumetricMaxPooling: nn.Module
local VolumetricMax = define("nn.VolumetricMaxPooling", "nn.Module", "VolumetricMaxPooling")
VolumetricMax.__functional, VolumetricMax.__onnx = functional_max(3), export_max
pools(VolumetricMax, VOLUMETRIC, PLAIN)
remembers_size(VolumetricMax, { "iwidth", "iheight", "itime" })

---`nn.VolumetricDilatedMaxPooling(kT, kW, kH, [dT = kT, dW = kW, dH = kH, padT = 0, padW = 0, padH
---= 0, dilationT = 1, dilationW = 1, dilationH = 1])` is VolumetricMaxPooling with gaps between a
---window's elements.
---Shapes: `[N x] C x T x H x W` -> `[N x] C x T' x H' x W'`
---@class nn.VolumetricDilatedMaxPooling: nn.VolumetricMaxPooling
local VolumetricDilated = define("nn.VolumetricDilatedMaxPooling", "nn.VolumetricMaxPooling")
pools(VolumetricDilated, VOLUMETRIC, DILATED)

---`nn.TemporalMaxPooling(kW, [dW = kW])` takes each feature's largest value in `kW` frames of
---`[batch x] time x features`.
---Shapes: `[N x] T x D` -> `[N x] T' x D`
---@class nn.TemporalMaxPooling: nn.Module
local TemporalMax = define("nn.TemporalMaxPooling", "nn.Module", "TemporalMaxPooling")
TemporalMax.__functional, TemporalMax.__onnx = functional_max(0), export_max
pools(TemporalMax, window.TEMPORAL, { SIZE, STEP })
TemporalMax.__tostring__ = nil

---`nn.SpatialAveragePooling(kW, kH, [dW = 1, dH = 1, padW = 0, padH = 0])` averages each window.
---Padding counts as zeros, unless `:setCountExcludePad()` is called.
---Shapes: `[N x] C x H x W` -> `[N x] C x H' x W'`
---@class nn.SpatialAveragePooling: nn.Module
local SpatialAverage = define("nn.SpatialAveragePooling", "nn.Module", "SpatialAveragePooling")
SpatialAverage.__upgrade = stored.off_if_missing("divide")
averages(SpatialAverage, SPATIAL, { SIZE, { "d", default = 1 }, PAD })

---`nn.VolumetricAveragePooling(kT, kW, kH, [dT = kT, dW = kW, dH = kH, padT = 0, padW = 0, padH =
---0])` averages each window.
---Shapes: `[N x] C x T x H x W` -> `[N x] C x T' x H' x W'`
---@class nn.VolumetricAveragePooling: nn.Module
local VolumetricAverage =
  define("nn.VolumetricAveragePooling", "nn.Module", "VolumetricAveragePooling")
averages(VolumetricAverage, VOLUMETRIC, PLAIN)

---`nn.SpatialAdaptiveMaxPooling(W, H)` takes the largest value of each cell in a `W` by `H` grid
---over an image of any size.
---Shapes: `[N x] C x height x width` -> `[N x] C x H x W`
---@class nn.SpatialAdaptiveMaxPooling: nn.Module
local AdaptiveMax = define("nn.SpatialAdaptiveMaxPooling", "nn.Module", "SpatialAdaptiveMaxPooling")
AdaptiveMax.__functional, AdaptiveMax.__onnx =
  functional_max(2), export_adaptive("MaxPool", "ReduceMax")

---`nn.SpatialAdaptiveAveragePooling(W, H)` averages each cell in a `W` by `H` grid over an image of
---any size.
---Shapes: `[N x] C x height x width` -> `[N x] C x H x W`
---@class nn.SpatialAdaptiveAveragePooling: nn.Module
local AdaptiveAverage =
  define("nn.SpatialAdaptiveAveragePooling", "nn.Module", "SpatialAdaptiveAveragePooling")
AdaptiveAverage.__onnx = export_adaptive("AveragePool", "ReduceMean")
AdaptiveAverage.__is_linear = true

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

---`nn.SpatialLPPooling(nInputPlane, p, kW, kH, [dW = kW, dH = kH])` takes the p-norm of each
---window.
---Shapes: `[N x] C x H x W` -> `[N x] C x H' x W'`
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
