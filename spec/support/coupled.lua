-- Training runs in which a sample's effect depends on the rest of its batch. Their last batches
-- have 1 or 3 samples, so that two ranks get unequal parts, or one gets none.
local data = require("rekindle.data")
local nn = require("nn")
local optim = require("optim")
local tablex = require("pl.tablex")
local torch = require("torch")
local training = require("spec.support.training")

local coupled = {}

local function chain(...)
  local model = nn.Sequential()
  for _, module in ipairs({ ... }) do
    model:add(module)
  end
  return model
end

local function around(...)
  return chain(nn.Linear(4, 6), chain(...), nn.Tanh(), nn.Linear(6, 3))
end

local function images()
  local norm = nn.SpatialBatchNormalization(2)
  return around(nn.View(-1, 2, 3, 1), norm, nn.ReLU(true), nn.Reshape(6, true))
end

-- Each gives a model, and perhaps a criterion and what it makes of the inputs and the classes.
local RUNS = {}

function RUNS.ignored_and_weighted()
  return around(), nn.CrossEntropyCriterion(torch.Tensor({ 10, 1, 0 }), true, 2)
end

function RUNS.mean_and_sum()
  local criterion = nn.ParallelCriterion(true):add(nn.ClassNLLCriterion(nil, true, 1), 0.5)
  local summed = nn.ModuleCriterion(nn.CrossEntropyCriterion(nil, false), nn.Tanh())
  local heads = nn.ConcatTable():add(nn.LogSoftMax()):add(nn.Identity())
  return around():add(heads), criterion:add(summed, 0.1), { metrics = {} }
end

function RUNS.penalties()
  return around(nn.L1Penalty(0.01), nn.L1Penalty(0.5, true))
end

function RUNS.clipped()
  return around(nn.ClipGradient(0.05, "norm"), nn.ClipGradient(0.02))
end

function RUNS.statistics()
  return around(nn.BatchNormalization(6), nn.Tanh(), nn.BatchNormalization(6, 1e-3, 0.5, false))
end

RUNS.image_statistics = images

function RUNS.compiled_statistics()
  return nn.compile(images():add(nn.L1Penalty(0.5, true)))
end

function RUNS.embeddings()
  local function words(count)
    return data.tensors(torch.Tensor(count, 2):random(12), torch.Tensor(count):random(3))
  end
  local model = chain(nn.LookupTable(12, 3, 0, 0.3):scaleGradByFreq(), nn.Sum(2))
  return model, nil, { train = words(17), validation = words(9) }
end

-- The outcome of each run, by its name.
function coupled.outcomes(batch_size)
  local outcomes = {}
  for name, make in tablex.sort(RUNS) do -- in the same order on every rank
    for _, samples in ipairs({ 17, 19 }) do
      local options = training.options({ batchSize = batch_size, epochs = 2 }, true)
      local model, criterion, changes = make()
      options.model, options.criterion = model, criterion or options.criterion
      options.train, options.method = training.points(samples), optim.sgd
      options.config = { learningRate = 0.5 }
      tablex.update(options, changes or {})
      outcomes[name .. " of " .. samples] = training.outcome(options)
    end
  end
  return outcomes
end

return coupled
