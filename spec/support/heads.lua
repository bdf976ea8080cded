-- The options of trainer.fit for a network with two inputs and two heads, the same at each call.
local data = require("rekindle.data")
local nn = require("nn")
local tablex = require("pl.tablex")
local torch = require("torch")
local trainer = require("rekindle.trainer")

local function mean_error(output, target)
  return (output - target):abs():mean()
end

return function(changes)
  torch.manualSeed(1)
  local shape, colour, join = nn.Linear(6, 8), nn.Linear(3, 8), nn.JoinTable(2)
  local class, size = nn.Sequential():add(nn.Tanh()):add(nn.Linear(16, 4)), nn.Linear(16, 1)
  local net = nn.DAG():connect(shape, join, class):connect(colour, join, size)
  net:setInput({ shape = shape, colour = colour }):setOutput({ class = class, size = size })
  local set = data.tensors(
    { shape = torch.randn(21, 6), colour = torch.rand(21, 3) },
    { class = torch.LongTensor(21):random(4), size = torch.rand(21, 1) }
  )
  return tablex.update({
    model = net:setLabel(class, "classifier"),
    criterion = nn.ParallelCriterion({
      class = nn.CrossEntropyCriterion(),
      size = { nn.MSECriterion(), 0.5 },
    }),
    train = set,
    validation = set,
    batchSize = 4,
    metrics = { class = { accuracy = trainer.accuracy }, size = { error = mean_error } },
    quiet = true,
  }, changes or {})
end
