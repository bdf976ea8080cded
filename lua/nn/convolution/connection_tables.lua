---Convolutions that join only the listed pairs of planes, and the tables that list them: one row
---{input plane, output plane} for each filter.
local define = require("nn.define")
local draw = require("nn.draw")
local filters = require("nn.convolution.filters")
local nn = require("nn.package")
local tie = require("nn.convolution.tie")
local torch = require("torch")
local window = require("nn.convolution.window")

local Module = nn.Module
nn.tables = {}

---Every input plane to every output plane.
---@param inputs integer
---@param outputs integer
---@return torch.Tensor
function nn.tables.full(inputs, outputs)
  local rows = torch.Tensor(outputs, inputs, 2)
  rows:select(3, 1):copy(torch.range(1, inputs):expand(outputs, inputs))
  rows:select(3, 2):copy(torch.range(1, outputs):view(-1, 1):expand(outputs, inputs))
  return rows:view(-1, 2)
end

---Each input plane to the output plane of its number.
---@param planes integer
---@return torch.Tensor
function nn.tables.oneToOne(planes)
  return torch.range(1, planes):view(-1, 1):expand(planes, 2):contiguous()
end

---`fan_in` different input planes to each output plane, dealt from one shuffle after another.
---@param inputs integer
---@param outputs integer
---@param fan_in integer
---@return torch.Tensor
function nn.tables.random(inputs, outputs, fan_in)
  local rows, hands = nn.tables.full(fan_in, outputs), math.floor(inputs / fan_in)
  if hands < 1 then
    error(("nn.tables.random: cannot choose %d of %d planes"):format(fan_in, inputs), 2)
  end
  local sources = rows:select(2, 1):split(hands * fan_in)
  for _, dealt in ipairs(sources) do
    dealt:copy(torch.randperm(inputs):narrow(1, 1, dealt:size(1)))
  end
  return rows
end

---@param class table
---@param convolution string
---@param outer integer the column of the table that the convolution's weight has first
local function follows_table(class, convolution, outer)
  function class:__init(connections, ...)
    Module.__init(self)
    self.connTable = connections
    self.nInputPlane = connections:select(2, 1):max()
    self.nOutputPlane = connections:select(2, 2):max()
    window.assign(self, window.SPATIAL, { { "k" }, { "d", default = 1 } }, ...)
    filters.create(self, { connections:size(1), self.kH, self.kW }, { self.nOutputPlane })
  end

  function class:reset(deviation)
    local targets, fan_in = self.connTable:select(2, 2):totable(), {}
    for _, plane in ipairs(targets) do
      fan_in[plane] = (fan_in[plane] or 0) + self.kW * self.kH
    end
    for row, plane in ipairs(targets) do
      draw(self.weight[row], deviation, fan_in[plane])
    end
    for plane = 1, self.nOutputPlane do
      draw(self.bias:narrow(1, plane, 1), deviation, fan_in[plane] or 1)
    end
  end

  ---Where each filter lies among all pairs of planes, and how many planes there are on each side.
  local function places(module)
    local counts, rows = { module.nInputPlane, module.nOutputPlane }, module.connTable:long()
    local inner = 3 - outer
    local flat = (rows:select(2, outer) - 1):mul(counts[inner]):add(rows:select(2, inner))
    return flat, counts[outer], counts[inner]
  end

  tie(class, {
    convolution = convolution,
    to_filters = function(self)
      local flat, first, second = places(self)
      local dense = self.weight.new(first * second, self.kH, self.kW):zero()
      return dense:indexAdd(1, flat, self.weight):view(first, -1)
    end,
    from_filters = function(self, gradient)
      return gradient:view(-1, self.kH, self.kW):index(1, (places(self)))
    end,
  })
end

---`nn.SpatialConvolutionMap(connections, kW, kH, [dW = 1, dH = 1])` is SpatialConvolution between
---the pairs of planes in a table from `nn.tables`.
---Shapes: `[N x] C x H x W` -> `[N x] C' x H' x W'`
---@class nn.SpatialConvolutionMap: nn.Module
local Map = define("nn.SpatialConvolutionMap", "nn.Module")
Map.__is_bilinear = true
follows_table(Map, "nn.SpatialConvolution", 2)

---@param decay number the share of each parameter to remove
function Map:decayParameters(decay)
  self.weight:mul(1 - decay)
  self.bias:mul(1 - decay)
end

---`nn.SpatialFullConvolutionMap(connections, kW, kH, [dW = 1, dH = 1])` is SpatialFullConvolution
---between the pairs of planes in a table from `nn.tables`.
---Shapes: `[N x] C x H x W` -> `[N x] C' x H' x W'`
---@class nn.SpatialFullConvolutionMap: nn.Module
local FullMap = define("nn.SpatialFullConvolutionMap", "nn.Module")
FullMap.__is_bilinear = true
follows_table(FullMap, "nn.SpatialFullConvolution", 1)
