---Normalisation by the statistics of each sample alone, the same in training and in evaluation.
local check = require("nn.check")
local define = require("nn.define")
local frames = require("nn.recurrent.frames")
local nn = require("nn.package")
local sequences = require("nn.sequences.export")
local torch = require("torch")

---@param self table
---@param size integer|integer[]|torch.Storage of the parameters
---@param eps? number
---@param affine? boolean
---@param shifts boolean whether an affine layer has a bias
---@return torch.Storage size
local function set_up(self, size, eps, affine, shifts)
  nn.Module.__init(self)
  local sizes = check.sizes(self, unpack(type(size) == "table" and size or { size }))
  for _, each in ipairs(sizes:totable()) do
    check.that(self, each >= 1, "sizes of at least 1", each)
  end
  self.eps = check.that(self, check.number(self, "eps", eps or 1e-5) >= 0, "eps >= 0", eps or 1e-5)
  if affine ~= nil and not check.flag(self, "affine", affine) then return sizes end
  self.weight, self.gradWeight = torch.ones(sizes), torch.zeros(sizes)
  if shifts then
    self.bias, self.gradBias = torch.zeros(sizes), torch.zeros(sizes)
  end
  return sizes
end

---@param self table
---@return nn.Module self
local function reset(self)
  if self.weight then self.weight:fill(1) end
  if self.bias then self.bias:zero() end
  return self
end

---@param class table
---@param shifts boolean
local function normalizes_last_sizes(class, shifts)
  frames.adapt(class, {})
  class.reset, class.__arguments = reset, { kinds = { size = "any" } }

  ---@param size integer|integer[]|torch.Storage the last size or sizes of the input
  ---@param eps? number added to the mean square; 1e-5 by default
  ---@param affine? boolean whether it has parameters; true by default
  function class:__init(size, eps, affine)
    self.size = set_up(self, size, eps, affine, shifts)
  end

  ---@return string
  function class:__tostring__()
    return ("%s(%s)"):format(torch.type(self), table.concat(self.size:totable(), "x"))
  end
end

---`nn.LayerNorm(size, [eps, affine])` brings the last dimensions of a tensor or a padded batch to
---mean 0 and variance 1, then scales and shifts each of their elements.
---Shapes: `* x size` -> the same
---@class nn.LayerNorm: nn.Module
local LayerNorm = define("nn.LayerNorm", "nn.Module", "LayerNorm")
normalizes_last_sizes(LayerNorm, true)

LayerNorm.__onnx = sequences.framewise(function(self, call)
  local scale, epsilon = self.weight or torch.ones(self.size), { real = self.eps }
  return call.graph:add(
    "LayerNormalization",
    { call.x, scale, self.bias, axis = -#self.size, epsilon = epsilon }
  )
end)

---`nn.RMSNorm(size, [eps, affine])` divides the last dimensions of a tensor or a padded batch by
---their root mean square, then scales each of their elements.
---Shapes: `* x size` -> the same
---@class nn.RMSNorm: nn.Module
local RMSNorm = define("nn.RMSNorm", "nn.Module", "RMSNorm")
normalizes_last_sizes(RMSNorm, false)

RMSNorm.__onnx = sequences.framewise(function(self, call)
  local graph, axes = call.graph, torch.range(-#self.size, -1):totable()
  local squares = graph:reduce("ReduceMean", graph:add("Pow", { call.x, 2 }), axes, true)
  local root = graph:add("Sqrt", { graph:add("Add", { squares, self.eps }) })
  return graph:affine(graph:add("Div", { call.x, root }), self.weight)
end)

---Brings each group of channels in each sample of `batch x channels x ...` to mean 0 and variance
---1, then scales and shifts each channel.
---Shapes: `N x channels x *` -> the same
---@class nn.GroupNorm: nn.Module
local GroupNorm = define("nn.GroupNorm", "nn.Module", "GroupNorm")
GroupNorm.reset = reset

---@param groups integer
---@param channels integer
---@param eps? number added to the variance; 1e-5 by default
---@param affine? boolean whether it learns `weight` and `bias`; true by default
function GroupNorm:__init(groups, channels, eps, affine)
  set_up(self, check.number(self, "channels", channels), eps, affine, true)
  local divides = check.number(self, "groups", groups) >= 1 and channels % groups == 0
  self.groups = check.that(self, divides, ("groups that divide %d"):format(channels), groups)
  self.channels = channels
end

---@type onnx.Converter
function GroupNorm:__onnx(call)
  local graph, groups = call.graph, self.groups
  local grouped = graph:reshape(call.x, { 0, groups, -1 })
  local arguments =
    { grouped, torch.ones(groups), torch.zeros(groups), epsilon = { real = self.eps } }
  local y = graph:reshape(graph:add("InstanceNormalization", arguments), { 0, self.channels, -1 })
  y = graph:affine(y, self.weight and self.weight:view(-1, 1), self.bias and self.bias:view(-1, 1))
  return call.reshape(y)
end

---@return string
function GroupNorm:__tostring__()
  return ("%s(%d in %d groups)"):format(torch.type(self), self.channels, self.groups)
end

---Brings each sample to a mean of 0 and a variance of 1, then applies a learned gain and bias.
---Shapes: `[N x] nOutput` -> the same
---@class nn.LayerNormalization: nn.Sequential
local LayerNormalization, Sequential = define("nn.LayerNormalization", "nn.Sequential")

---@param nOutput integer the length of a sample
---@param initialBias? number 0 by default
---@param eps? number 1e-10 by default
---@param affine? boolean whether it learns a gain and a bias; true by default
function LayerNormalization:__init(nOutput, initialBias, eps, affine)
  Sequential.__init(self)
  local length = check.number(self, "nOutput", nOutput)
  local mean = nn.Sequential():add(nn.Mean(1, 1)):add(nn.Replicate(length, 1, 1))
  self:add(nn.ConcatTable():add(nn.Identity()):add(mean)):add(nn.CSubTable())
  self:add(nn.Normalize(2, eps or 1e-10)):add(nn.MulConstant(math.sqrt(length)))
  if affine == false then return end
  local shift, gain = nn.Add(length, false), nn.CMul(length)
  shift.bias:fill(initialBias or 0)
  gain.weight:fill(1)
  self:add(gain):add(shift)
end
