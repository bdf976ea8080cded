local check = require("nn.check")
local define = require("nn.define")
local formula = require("nn.formula")
local parameters = require("nn.parameters")
local torch = require("torch")

---@param self nn.Kmeans
---@param input any
---@return torch.Tensor input
local function batch(self, input)
  return formula.rows(self, formula.tensor(self, input, 2, 2), self.weight:size(2))
end

---@param rows torch.Tensor
---@param centres torch.Tensor
---@return torch.Tensor squares the squared distance from each row to its nearest centre
---@return torch.Tensor indices of those centres
local function nearest(rows, centres)
  local squares, gaps = rows.new(centres:size(1), rows:size(1)), rows.new()
  for k = 1, centres:size(1) do
    squares[k]:copy(gaps:add(rows, -1, centres:narrow(1, k, 1):expandAs(rows)):pow(2):sum(2))
  end
  local least, indices = squares:min(1)
  return least[1], indices[1]
end

---Assigns each sample of a batch to the nearest of `k` centres, the rows of the weight. `loss` is
---the sum of the squared distances. A step of rate 1 moves each centre to the mean of its samples.
---Shapes: `N x dim` -> `N`
---@class nn.Kmeans: nn.Module
local Kmeans, Module = define("nn.Kmeans", "nn.Module")

---@param k integer
---@param dim integer the length of a sample
---@param scale? number replaces the scale of every backward pass
function Kmeans:__init(k, dim, scale)
  Module.__init(self)
  self.k, self.dim, self.scale, self.loss = k, dim, scale, 0
  self.weight, self.gradWeight = parameters.new(self, k, dim)
  self.clusterSampleCount = torch.zeros(k)
  self:reset()
end

---@param bound? number the centres are drawn from within this of 0; 1 by default
function Kmeans:reset(bound)
  self.weight:uniform(-(bound or 1), bound or 1)
end

---Puts the centres on samples drawn at random.
---@param input torch.Tensor
function Kmeans:initRandom(input)
  local count = batch(self, input):size(1)
  check.that(self, count >= self.k, "at least " .. self.k .. " samples", input)
  self.weight:copy(input:index(1, torch.LongTensor(self.k):random(1, count)))
end

---Puts each centre on a sample drawn from those farthest from the centres before it.
---@param input torch.Tensor
---@param p? number the share of the samples that are too near to be drawn; 0.95 by default
function Kmeans:initKmeansPlus(input, p)
  p = p or self.p or 0.95
  self.p = check.that(self, p >= 0 and p <= 1, "p from 0 to 1", p)
  local count = batch(self, input):size(1)
  local candidates = math.max(math.ceil((1 - p) * count), 1)
  local squares = input.new(count):fill(math.huge)
  self.weight[1]:copy(input[torch.random(count)])
  for k = 2, self.k do
    local _, farthest =
      squares:cmin((nearest(input, self.weight:narrow(1, k - 1, 1)))):sort(1, true)
    self.weight[k]:copy(input[farthest[torch.random(candidates)]])
  end
end

---@param input torch.Tensor
---@return torch.Tensor
function Kmeans:updateOutput(input)
  local squares, indices = nearest(batch(self, input), self.weight)
  self.loss = squares:sum()
  return self.output:resize(input:size(1)):copy(indices)
end

---@type onnx.Converter
function Kmeans:__onnx(call)
  local graph = call.graph
  local gaps = graph:add("Sub", { graph:unsqueeze(call.x, 1), self.weight })
  local squares = graph:reduce("ReduceSumSquare", gaps, { 2 })
  return graph:to_indices(graph:add("ArgMin", { squares, axis = 1, keepdims = 0 }))
end

---@param input torch.Tensor
---@return torch.Tensor?
function Kmeans:updateGradInput(input)
  return self.gradInput and self.gradInput:resizeAs(batch(self, input)):zero()
end

---@param input torch.Tensor
---@param _ any
---@param scale? number
function Kmeans:accGradParameters(input, _, scale)
  local count = batch(self, input):size(1)
  check.that(self, self.output:nElement() == count, "the input of the last forward pass", input)
  local indices, sizes = self.output:long(), self.clusterSampleCount
  sizes:zero():indexAdd(1, indices, input.new(count):fill(1))
  local gaps = self.weight:index(1, indices):add(-1, input)
  gaps:cdiv(formula.per_row(sizes:index(1, indices):add(1e-7), gaps))
  self.gradWeight:indexAdd(1, indices, gaps:mul(self.scale or scale or 1))
end

Kmeans.accUpdateGradParameters = Module.sharedAccUpdateGradParameters
Kmeans.__alters_gradient = true

---@param _ nn.Kmeans
---@param input any
---@return integer[]
function Kmeans.__output_sizes(_, input)
  return { input:size(1) }
end
