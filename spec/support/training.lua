-- A small training run with every kind of state, for the specs that kill or distribute one.
local data = require("rekindle.data")
local nn = require("nn")
local optim = require("optim")
local tablex = require("pl.tablex")
local torch = require("torch")
local trainer = require("rekindle.trainer")
local tree = require("torch.support.tree")

local training = {}

-- Points in three classes: the place of the largest of the first three coordinates.
function training.points(count)
  local inputs = torch.DoubleTensor(count, 4):normal()
  local _, classes = inputs:narrow(2, 1, 3):max(2)
  return data.tensors(inputs, classes:view(-1))
end

-- Options for trainer.fit, always the same but for `changes`. A plain model and its data draw no
-- random numbers, and it keeps no statistics.
function training.options(changes, is_plain)
  torch.manualSeed(7)
  local model, train = nn.Sequential():add(nn.Linear(4, 12)), training.points(65)
  if not is_plain then
    model:add(nn.BatchNormalization(12)):add(nn.Dropout(0.2))
    train = training.points(62):map(function(input)
      return input:add(torch.normal(0, 0.1))
    end)
  end
  return tablex.update({
    model = model:add(nn.Tanh()):add(nn.Linear(12, 3)):double(),
    criterion = nn.CrossEntropyCriterion():double(),
    train = train,
    validation = training.points(21),
    metrics = { accuracy = trainer.accuracy },
    batchSize = 8,
    epochs = 3,
    method = optim.adam,
    config = { learningRate = 0.03 },
    schedule = trainer.schedules.cosine(0.1),
    quiet = true,
  }, changes or {})
end

local function weighted()
  return nn.CrossEntropyCriterion(torch.DoubleTensor({ 0, 1, 5 })):double()
end

-- Changes to the options, each of which gradient accumulation must weigh in another way.
training.ACCUMULATED = {
  ["class weights"] = function(options)
    return tablex.update(options, { criterion = weighted(), dropLast = true })
  end,
  ["a loss that is a sum"] = function(options)
    return tablex.update(options, { criterion = nn.CrossEntropyCriterion(nil, false) })
  end,
  ["terms that have different divisors"] = function(options)
    local criterion = nn.MultiCriterion():add(weighted()):add(nn.MultiMarginCriterion(), 0.5)
    return tablex.update(options, { criterion = criterion })
  end,
  ["a penalty in the model"] = function(options)
    options.model:insert(nn.L1Penalty(0.01), 2)
    return tablex.update(options, { criterion = weighted() })
  end,
  ["a frozen start"] = function(options)
    options.model:freeze("1")
    return options
  end,
}

-- Trains, and returns all that a run must reproduce.
function training.outcome(options)
  local history = trainer.fit(options)
  local state = {}
  for name, tensor in pairs(options.model:stateDict()) do
    state[name] = tensor:double():totable()
  end
  for _, record in ipairs(history) do
    record.seconds = nil
  end
  return { state = state, history = history }
end

-- The largest difference between the numbers of two such outcomes.
function training.gap(a, b)
  local gap = 0
  tree.each(function(x, y)
    local own = x == y and 0 or math.abs(x - y)
    if own ~= own or own > gap then gap = own end
  end, a, b)
  return gap
end

function training.kill_self()
  require("ffi").cdef("int raise(int signal);")
  require("ffi").C.raise(9)
end

return training
