---Layers that normalise each element by its neighbours.
local check = require("nn.check")
local define = require("nn.define")
local export = require("nn.convolution.export")
local nn = require("nn.package")
local torch = require("torch")
local utils = require("nn.utils")
local values = require("nn.values")
local window = require("nn.convolution.window")

---Checks a gradOutput for a layer that keeps its input's sizes, and makes sure that `gradInput`
---does not share its memory.
---@param self table
---@param input torch.Tensor
---@param gradOutput any
---@return torch.Tensor gradOutput
local function open_backward(self, input, gradOutput)
  self.gradInput = values.apart(self.gradInput, gradOutput)
  return check.gradient(self, gradOutput, check.tensor(self, input):size():totable())
end

---`nn.SpatialCrossMapLRN(size, [alpha = 1e-4, beta = 0.75, k = 1])` divides each element by `(k +
---alpha * m) ^ beta`, where `m` is the mean square over the `size` nearest channels.
---Shapes: `[N x] C x H x W` -> the same
---@class nn.SpatialCrossMapLRN: nn.Module
local CrossMap, Module = define("nn.SpatialCrossMapLRN", "nn.Module")

---@param size integer
---@param alpha? number
---@param beta? number
---@param k? number
function CrossMap:__init(size, alpha, beta, k)
  Module.__init(self)
  local is_count = check.size(self, "size", size) >= 1 and size % 1 == 0
  check.that(self, is_count, "a whole size of at least 1", size)
  self.size, self.alpha, self.beta, self.k = size, alpha or 1e-4, beta or 0.75, k or 1
end

---Sums `terms` over the channels near each one, or with a `direction` of -1 takes the adjoint.
---@param self table
---@param result torch.Tensor
---@param terms torch.Tensor
---@param direction integer
---@return torch.Tensor result
local function sum_neighbours(self, result, terms, direction)
  local dim = window.check_input(self, terms, 3) and 2 or 1
  local before = math.floor((self.size - 1) / 2)
  result:resizeAs(terms):copy(terms)
  local reach = terms:size(dim) - 1
  for offset = math.max(-before, -reach), math.min(self.size - 1 - before, reach) do
    local shift, length = direction * offset, terms:size(dim) - math.abs(offset)
    if shift ~= 0 then
      local neighbours = terms:narrow(dim, 1 + math.max(0, shift), length)
      result:narrow(dim, 1 + math.max(0, -shift), length):add(neighbours)
    end
  end
  return result
end

---Sets `scale` to the base of the divisor, and returns one over the divisor, in `result`.
---@param self table
---@param result torch.Tensor
---@param input torch.Tensor
---@return torch.Tensor result
local function attenuation(self, result, input)
  self.scale = sum_neighbours(self, self.scale or input.new(), result:cmul(input, input), 1)
  return result:log(self.scale:mul(self.alpha / self.size):add(self.k)):mul(-self.beta):exp()
end

---@param input torch.Tensor
---@return torch.Tensor
function CrossMap:updateOutput(input)
  self.output = values.apart(self.output, check.tensor(self, input))
  return attenuation(self, self.output, input):cmul(input)
end

---@param input torch.Tensor
---@param gradOutput torch.Tensor
---@return torch.Tensor
function CrossMap:updateGradInput(input, gradOutput)
  gradOutput = open_backward(self, input, gradOutput)
  local direct = attenuation(self, self.gradInput, input):cmul(gradOutput)
  local shares =
    sum_neighbours(self, input.new(), self.scale:cdiv(direct, self.scale):cmul(input), -1)
  return direct:addcmul(-2 * self.alpha * self.beta / self.size, input, shares)
end

---@return table self
function CrossMap:clearState()
  utils.clear(self, "scale", "paddedRatio", "accumRatio")
  return Module.clearState(self)
end

CrossMap.__onnx = export.batched(function(self, call, x)
  local graph, size = call.graph, self.size
  if size % 2 == 1 and math.min(self.alpha, self.beta) > 0 then -- Runtimes take no other LRN.
    local alpha, beta, bias = { real = self.alpha }, { real = self.beta }, { real = self.k }
    return graph:add("LRN", { x, size = size, alpha = alpha, beta = beta, bias = bias })
  end
  local border = { math.floor((size - 1) / 2), math.floor(size / 2) }
  local squares = graph:windows(graph:pad(graph:add("Mul", { x, x }), 4, 1, border), 1, size, 1)
  local base = graph:affine(graph:reduce("ReduceMean", squares, { 2 }), self.alpha, self.k)
  return graph:add("Div", { x, graph:add("Pow", { base, self.beta }) })
end)

---@param self table
---@param planes? integer
---@param kernel? torch.Tensor
local function set_up(self, planes, kernel)
  Module.__init(self)
  self.nInputPlane, kernel = planes or 1, kernel or torch.ones(9, 9)
  local suits = check.tensor(self, kernel, "the kernel"):dim() <= 2 and kernel:nElement() % 2 == 1
  check.that(self, suits, "a kernel that is a vector or a matrix, of odd sizes", kernel)
  self.kernel = kernel / (kernel:sum() * self.nInputPlane)
end

---@param self table
---@return torch.Tensor weight 1 x planes x height x width
local function filter_of(self)
  local kernel = self.kernel:dim() == 1 and torch.ger(self.kernel, self.kernel) or self.kernel
  return kernel:expand(1, self.nInputPlane, kernel:size(1), kernel:size(2))
end

---A convolution that takes the kernel's weighted sum around each pixel, over all planes.
---@param self table
---@param input torch.Tensor
---@return table convolution
---@return torch.Tensor coverage its result on an image of ones, which is less near the border
local function neighbourhood(self, input)
  window.check_input(self, input, 3, self.nInputPlane)
  local filter = filter_of(self)
  local height, width = filter:size(3), filter:size(4)
  local convolution = torch.setmetatable({
    weight = filter:typeAs(input):contiguous(),
    kH = height,
    kW = width,
    padH = (height - 1) / 2,
    padW = (width - 1) / 2,
    output = input.new(),
    gradInput = input.new(),
  }, "nn.SpatialConvolution")
  return convolution, convolution:updateOutput(input:clone():fill(1)):clone()
end

---The same in ONNX.
---@param self table
---@param graph onnx.Graph
---@param x string
---@return string sums
---@return string coverage
local function export_neighbourhood(self, graph, x)
  local filter = filter_of(self)
  local pads = { (filter:size(3) - 1) / 2, (filter:size(4) - 1) / 2 }
  local ones = graph:add("Expand", { 1, graph:sizes(x, 0, -1) })
  pads = export.joined(pads, pads)
  return graph:add("Conv", { x, filter, pads = pads }),
    graph:add("Conv", { ones, filter, pads = pads })
end

---@param terms torch.Tensor
---@return torch.Tensor
local function over_planes(terms)
  return terms:sum(terms:dim() - 2)
end

---`nn.SpatialSubtractiveNormalization([nInputPlane = 1, kernel = torch.ones(9, 9)])` subtracts the
---mean around each pixel, over all planes and weighted by the kernel. A vector stands for its outer
---product.
---Shapes: `[N x] C x H x W` -> the same
---@class nn.SpatialSubtractiveNormalization: nn.Module
local Subtractive = define("nn.SpatialSubtractiveNormalization", "nn.Module")
Subtractive.__init = set_up

---@param input torch.Tensor
---@return torch.Tensor
function Subtractive:updateOutput(input)
  local blur, coverage = neighbourhood(self, input)
  return self.output:add(input, -1, blur:updateOutput(input):cdiv(coverage):expandAs(input))
end

---@param input torch.Tensor
---@param gradOutput torch.Tensor
---@return torch.Tensor
function Subtractive:updateGradInput(input, gradOutput)
  gradOutput = open_backward(self, input, gradOutput)
  local blur, coverage = neighbourhood(self, input)
  local through_mean = blur:updateGradInput(input, over_planes(gradOutput):cdiv(coverage))
  return self.gradInput:add(gradOutput, -1, through_mean)
end

Subtractive.__onnx = export.batched(function(self, call, x)
  local graph = call.graph
  return graph:add("Sub", { x, graph:add("Div", { export_neighbourhood(self, graph, x) }) })
end)

---`nn.SpatialDivisiveNormalization([nInputPlane = 1, kernel = torch.ones(9, 9), threshold = 1e-4,
---thresval = threshold])` divides by the root mean square around each pixel, or by `thresval` where
---that is not above `threshold`.
---Shapes: `[N x] C x H x W` -> the same
---@class nn.SpatialDivisiveNormalization: nn.Module
local Divisive = define("nn.SpatialDivisiveNormalization", "nn.Module")

---@param self table
---@param planes? integer
---@param kernel? torch.Tensor
---@param threshold? number
---@param thresval? number
local function set_up_divisive(self, planes, kernel, threshold, thresval)
  set_up(self, planes, kernel)
  -- A vector is applied twice, so each time it takes the root of a plane's share.
  if self.kernel:dim() == 1 then self.kernel:mul(math.sqrt(self.nInputPlane)) end
  self.threshold, self.thresval = threshold or 1e-4, thresval or threshold or 1e-4
end

Divisive.__init = set_up_divisive

---@param self table
---@param input torch.Tensor
---@return torch.Tensor divisor
---@return torch.Tensor replaced a mask of where it is `thresval`
---@return table blur whose output is the weighted sum of squares
local function local_deviation(self, input)
  local blur, coverage = neighbourhood(self, input)
  local deviation = torch.sqrt(blur:updateOutput(torch.cmul(input, input))):cdiv(coverage)
  local replaced = deviation:le(self.threshold)
  return deviation:maskedFill(replaced, self.thresval), replaced, blur
end

---@param input torch.Tensor
---@return torch.Tensor
function Divisive:updateOutput(input)
  return self.output:cdiv(input, local_deviation(self, input):expandAs(input))
end

---@param input torch.Tensor
---@param gradOutput torch.Tensor
---@return torch.Tensor
function Divisive:updateGradInput(input, gradOutput)
  gradOutput = open_backward(self, input, gradOutput)
  local divisor, replaced, blur = local_deviation(self, input)
  self.gradInput:cdiv(gradOutput, divisor:expandAs(input))
  local by_energy = over_planes(torch.cmul(self.gradInput, input)):cdiv(blur.output)
  local through_divisor = blur:updateGradInput(input, by_energy:maskedFill(replaced, 0))
  return self.gradInput:addcmul(-1, input, through_divisor)
end

Divisive.__onnx = export.batched(function(self, call, x)
  local graph = call.graph
  local sums, coverage = export_neighbourhood(self, graph, graph:add("Mul", { x, x }))
  local deviation = graph:add("Div", { graph:add("Sqrt", { sums }), coverage })
  local is_small = graph:add("LessOrEqual", { deviation, self.threshold })
  return graph:add("Div", { x, graph:add("Where", { is_small, self.thresval, deviation }) })
end)

---`nn.SpatialContrastiveNormalization([nInputPlane = 1, kernel = torch.ones(9, 9), threshold =
---1e-4, thresval = threshold])` is subtractive and then divisive normalisation.
---Shapes: `[N x] C x H x W` -> the same
---@class nn.SpatialContrastiveNormalization: nn.Module
local Contrastive = define("nn.SpatialContrastiveNormalization", "nn.Module")

---@param planes? integer
---@param kernel? torch.Tensor
---@param threshold? number
---@param thresval? number
function Contrastive:__init(planes, kernel, threshold, thresval)
  set_up_divisive(self, planes, kernel, threshold, thresval)
  self.normalizer = nn.Sequential()
    :add(nn.SpatialSubtractiveNormalization(planes, kernel))
    :add(nn.SpatialDivisiveNormalization(planes, kernel, threshold, thresval))
end

---@param input torch.Tensor
---@return torch.Tensor
function Contrastive:updateOutput(input)
  self.output = self.normalizer:forward(input)
  return self.output
end

---@param input torch.Tensor
---@param gradOutput torch.Tensor
---@return torch.Tensor
function Contrastive:updateGradInput(input, gradOutput)
  self.gradInput = self.normalizer:backward(input, gradOutput)
  return self.gradInput
end

---@type onnx.Converter
function Contrastive.__onnx(_, call)
  return (call.inner(call.x))
end

---@return table self
function Contrastive:clearState()
  self.normalizer:clearState()
  return Module.clearState(self)
end
