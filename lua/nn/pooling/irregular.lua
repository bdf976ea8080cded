---Pooling whose windows are not a regular grid over an image. Each max pooling records in `indices`
---where in the flattened input each output element lies.
local check = require("nn.check")
local define = require("nn.define")
local formula = require("nn.formula")
local torch = require("torch")
local utils = require("nn.utils")
local window = require("nn.convolution.window")

local Module = require("nn.package").Module

---The indices from 0 to `count - 1`, as Longs on the device of `like`.
---@param like torch.Tensor
---@param count integer
---@return torch.Tensor
local function counting(like, count)
  return like.new():long():range(0, count - 1)
end

---@param class table
---@param choose fun(module: table, input: torch.Tensor): torch.Tensor gives the indices
local function selects(class, choose)
  function class:updateOutput(input)
    self.indices = choose(self, input)
    self.output:index(input:contiguous():view(-1), 1, self.indices:view(-1))
    return self.output:resizeAs(self.indices)
  end

  function class:updateGradInput(input, gradOutput)
    if not (self.indices and self.indices:nElement() == gradOutput:nElement()) then
      check.fail(self, "backward needs a forward pass on the same input")
    end
    self.gradInput:resizeAs(input):zero():view(-1):indexAdd(1, self.indices:view(-1), gradOutput)
    return self.gradInput
  end

  function class:clearState()
    utils.clear(self, "indices", "randomSamples")
    return Module.clearState(self)
  end
  class.empty = class.clearState
end

---`nn.TemporalDynamicKMaxPooling(minK, [factor = 0])` keeps, in order, each feature's `k` largest
---values in `[batch x] time x features`, where `k` is `factor` times the length, or `minK` if that
---is more.
---Shapes: `[N x] T x D` -> `[N x] k x D`
---@class nn.TemporalDynamicKMaxPooling: nn.Module
local KMax = define("nn.TemporalDynamicKMaxPooling", "nn.Module")

---@param minK integer
---@param factor? number
function KMax:__init(minK, factor)
  Module.__init(self)
  self.minK, self.factor = minK, factor or 0
end

selects(KMax, function(self, input)
  local time = window.check_input(self, input, 2) and 2 or 1
  local k = math.max(self.minK, math.ceil(self.factor * input:size(time)))
  local _, frames = input:topk(k, time, true)
  local numbered = counting(input, input:nElement()):add(1):view(input:size())
  return numbered:gather(time, (frames:long():sort(time)))
end)

---@type onnx.Converter
function KMax.__onnx(_, call)
  local graph, k = call.graph, { call.output:size(call.output:dim() - 1) }
  local _, frames = graph:add_with_indices("TopK", { call.x, k, axis = -2 })
  local ordered = graph:add_with_indices("TopK", { frames, k, axis = -2, largest = 0 })
  return graph:add("GatherElements", { call.x, ordered, axis = -2 })
end

---For each plane, where its windows start along one axis, from 0: evenly spaced but for a random
---phase, with the last one at the end.
---@param phases torch.Tensor planes x 1, in [0, 1)
---@param room integer the last start
---@param count integer
---@return torch.Tensor starts planes x count
local function window_starts(phases, room, count)
  local spacing = room / math.max(1, count - 1)
  local shifted = phases:expand(phases:size(1), count):clone():add(phases.new():range(0, count - 1))
  local starts = shifted:mul(spacing):floor():csub((phases * spacing):floor())
  starts:select(2, count):fill(room)
  return starts:long()
end

---For each row, every element of `a` plus every element of `b`.
---@param a torch.Tensor
---@param b torch.Tensor
---@return torch.Tensor
local function all_sums(a, b)
  local shape = torch.LongStorage({ a:size(1), a:size(2), b:size(2) })
  local first, second = a:view(shape[1], -1, 1), b:view(shape[1], 1, -1)
  return torch.add(first:expand(shape), second:expand(shape)):view(shape[1], -1)
end

---@param self table
---@param axes string[] in the order of the dimensions
---@param input torch.Tensor
---@return torch.Tensor
local function choose_fractionally(self, axes, input)
  local batch = window.check_input(self, input, #axes + 1) and input:size(1) or 1
  local lead, sizes = input:dim() - #axes, input:size()
  local planes = batch * input:size(lead)
  local drawn = self.randomSamples and self.randomSamples:nElement() == planes * #axes
  if not (drawn and self.newRandomPool) then -- Despite its name, it keeps the windows.
    self.randomSamples = input.new(batch, input:size(lead), #axes):uniform()
  end
  local phases = self.randomSamples:view(planes, #axes)
  phases = torch.type(phases) == "torch.DoubleTensor" and phases or phases:float()

  -- The first element of each window, and the way from there to the others, one axis at a time.
  local corners = counting(input, planes):view(planes, 1)
  local steps = counting(input, 1):view(1, 1)
  for a, axis in ipairs(axes) do
    local length, size = input:size(lead + a), self["poolSize" .. axis]
    local count = math.floor(self["out" .. axis] or length * self["ratio" .. axis])
    if count < 1 or count + size - 1 > length then
      check.fail(self, "%d windows of size %d do not fit in a size of %d", count, size, length)
    end
    local starts = window_starts(phases:narrow(2, self.phase_column[axis], 1), length - size, count)
    corners = all_sums(corners:mul(length), starts)
    steps = all_sums(steps:mul(length), counting(input, size):view(1, size))
    sizes[lead + a] = count
  end
  local candidates = all_sums(corners:add(1):view(1, -1), steps):view(-1)
  local _, best = input:contiguous():view(-1):index(1, candidates):view(-1, steps:size(2)):max(2)
  return corners:view(-1):add(steps[1]:index(1, best:long():view(-1))):view(sizes)
end

---@param class table
---@param given string[] the axes in the order of the constructor's arguments
---@param axes string[] in the order of the dimensions
local function pools_fractionally(class, given, axes)
  class.phase_column = {}
  for column, axis in ipairs(given) do
    class.phase_column[axis] = column
  end

  function class:__init(...)
    Module.__init(self)
    local is_ratio = (tonumber((select(#axes + 1, ...))) or 1) < 1
    window.assign(self, given, { { "poolSize" }, { is_ratio and "ratio" or "out" } }, ...)
    self.newRandomPool = false
  end

  ---Keeps the windows of the last forward pass, or with false draws new ones each time again.
  function class:fixPoolingRegions(fixed)
    self.newRandomPool = fixed ~= false
    return self
  end

  function class.__is_repeatable()
    return false
  end

  function class:__tostring__()
    local wanted = window.text(self, given, self.outW and "out" or "ratio", "x")
    local pool = window.text(self, given, "poolSize", ",")
    return ("%s(%s, %s)"):format(torch.type(self), wanted, pool)
  end

  selects(class, function(self, input)
    return choose_fractionally(self, axes, input)
  end)
end

---`nn.SpatialFractionalMaxPooling(poolSizeW, poolSizeH, outW, outH)` takes the largest value of
---windows that are placed at random, to give that output size. Numbers below 1 are ratios of the
---input's size.
---Shapes: `[N x] C x H x W` -> `[N x] C x outH x outW`
---@class nn.SpatialFractionalMaxPooling: nn.Module
local Spatial = define("nn.SpatialFractionalMaxPooling", "nn.Module")
pools_fractionally(Spatial, window.SPATIAL, { "H", "W" })

---`nn.VolumetricFractionalMaxPooling(poolSizeT, poolSizeW, poolSizeH, outT, outW, outH)` is
---SpatialFractionalMaxPooling over `[batch x] channels x height x width x time`.
---Shapes: `[N x] C x H x W x T` -> `[N x] C x outH x outW x outT`
---@class nn.VolumetricFractionalMaxPooling: nn.Module
local Volumetric = define("nn.VolumetricFractionalMaxPooling", "nn.Module")
pools_fractionally(Volumetric, window.VOLUMETRIC, { "H", "W", "T" })

---The windows over the features, along a new last dimension.
---@param self nn.FeatureLPPooling
---@param tensor torch.Tensor
---@return torch.Tensor
local function windows(self, tensor)
  return tensor:unfold(self.batch_mode and 2 or 1, self.width, self.stride)
end

---@param self nn.FeatureLPPooling
---@param input torch.Tensor
---@return torch.Tensor
local function pool(self, input)
  local last = input:dim() + 1
  return windows(self, torch.pow(input, self.power)):sum(last):select(last, 1):pow(1 / self.power)
end

---Pools neighbouring features: the root of the sum of their powers.
---Shapes: `[N x] D x *` -> `[N x] ((D - width) / stride + 1) x *`
---@class nn.FeatureLPPooling: nn.Module
local FeatureLPPooling = formula.define("nn.FeatureLPPooling", {
  operands = function(self, input)
    local dim = self.batch_mode and 2 or 1
    local sizes = formula.tensor(self, input, dim, dim + 2):size():totable()
    check.that(self, sizes[dim] >= self.width, "at least " .. self.width .. " features", input)
    sizes[dim] = math.floor((sizes[dim] - self.width) / self.stride) + 1
    return sizes, input
  end,
  forward = function(self, output, input)
    output:copy(pool(self, input))
  end,
  backward = function(self, grad, grad_input, input)
    local pooled, last = pool(self, input), input:dim() + 1
    pooled:maskedFill(pooled:eq(0), 1)
    local from, to, share = windows(self, input), windows(self, grad_input:zero()), input.new()
    for i = 1, self.width do
      to:select(last, i):addcmul(grad, share:cdiv(from:select(last, i), pooled):pow(self.power - 1))
    end
  end,
})

---@param width integer from 2 to 16
---@param stride integer from 1 to 4
---@param power number
---@param batch_mode? boolean whether the features are the second dimension, and not the first
function FeatureLPPooling:__init(width, stride, power, batch_mode)
  Module.__init(self)
  self.width, self.stride = check.number(self, "width", width), check.number(self, "stride", stride)
  check.that(self, width >= 2 and width <= 16, "a width from 2 to 16", width)
  check.that(self, stride >= 1 and stride <= 4, "a stride from 1 to 4", stride)
  self.power, self.batch_mode = check.number(self, "power", power), batch_mode
end

---@type onnx.Converter
function FeatureLPPooling:__onnx(call)
  local graph, axis = call.graph, self.batch_mode and 1 or 0
  local terms =
    graph:windows(graph:add("Pow", { call.x, self.power }), axis, self.width, self.stride)
  return graph:add("Pow", { graph:reduce("ReduceSum", terms, { axis + 1 }), 1 / self.power })
end
