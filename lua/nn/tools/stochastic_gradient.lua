local check = require("nn.check")
local define = require("nn.define")
local torch = require("torch")

---Trains a module by gradient descent, one example at a time.
---@class nn.StochasticGradient
---@field hookExample? fun(trainer: nn.StochasticGradient, example: table)
---@field hookIteration? fun(trainer: nn.StochasticGradient, iteration: integer, loss: number)
local StochasticGradient = define("nn.StochasticGradient")

---@param module nn.Module
---@param criterion nn.Criterion
function StochasticGradient:__init(module, criterion)
  self.module, self.criterion = module, criterion
  self.learningRate, self.learningRateDecay, self.maxIteration = 0.01, 0, 25
  self.shuffleIndices, self.verbose = true, true
end

---One pass over the examples.
---@param self nn.StochasticGradient
---@param dataset any
---@param order integer[]
---@param rate number
---@return number loss their mean
local function sweep(self, dataset, order, rate)
  local sum = 0
  for _, position in ipairs(order) do
    local example = dataset[position]
    check.that(self, example, "{input, target} as example " .. position, example)
    local input, target = example[1], example[2]
    local output = self.module:forward(input)
    sum = sum + self.criterion:forward(output, target)
    local gradient = self.criterion:updateGradInput(output, target)
    self.module:updateGradInput(input, gradient)
    self.module:accUpdateGradParameters(input, gradient, rate)
    if self.hookExample then self:hookExample(example) end
  end
  return sum / #order
end

---Makes `maxIteration` passes, all in one order; with 0 or less, it never stops.
---@param dataset any has `size()`, and `{input, target}` at each position
function StochasticGradient:train(dataset)
  check.that(self, dataset and dataset.size, "a dataset with a size method", dataset)
  local count = dataset:size()
  check.that(self, count >= 1, "at least one example", count)
  -- Drawn even when unused, so that a seed gives the numbers that it gave in Torch7.
  local order = torch.LongTensor():randperm(count):totable()
  if not self.shuffleIndices then table.sort(order) end

  print("# StochasticGradient: training")
  local iteration = 0
  local loss
  repeat
    iteration = iteration + 1
    local slowing = iteration == 1 and 1 or 1 + iteration * self.learningRateDecay
    loss = sweep(self, dataset, order, self.learningRate / slowing)
    if self.hookIteration then self:hookIteration(iteration, loss) end
    if self.verbose then print("# current error = " .. loss) end
  until self.maxIteration > 0 and iteration >= self.maxIteration
  print("# StochasticGradient: you have reached the maximum number of iterations")
  print("# training error = " .. loss)
end
