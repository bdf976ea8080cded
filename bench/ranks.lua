-- Prints the samples per second of all ranks together, through the trainer. See bench/ranks.
-- usage: mpirun -n RANKS th ranks.lua WORKLOAD STEPS
local data = require("rekindle.data")
local nn = require("nn")
local optim = require("optim")
local paths = require("paths")
local torch = require("torch")
local trainer = require("rekindle.trainer")

local WARM_UP_STEPS = 3

torch.setdefaulttensortype("torch.FloatTensor")
local rank, size = require("rekindle.distributed").init()
local workload = paths.dofile("models.lua")[arg[1]] or error("no such workload: " .. arg[1], 0)
local build, shape, rows, classes = unpack(workload)
local steps = assert(tonumber(arg[2]), "the steps must be a number")
assert(rows == shape[1], "the workload must have one class for each sample")

local inputs, targets = torch.randn(unpack(shape)), torch.LongTensor(rows):random(classes)
local timer, seconds = torch.Timer(), 0
trainer.fit({
  model = build(),
  criterion = nn.CrossEntropyCriterion(),
  train = data.generate((WARM_UP_STEPS + steps) * rows * size, function(index)
    return inputs[index % rows + 1], targets[index % rows + 1]
  end),
  batchSize = rows,
  method = optim.sgd,
  config = { learningRate = 1e-3, momentum = 0.9 },
  syncBatchNorm = false,
  quiet = true,
  onStep = function(at)
    if at.step == WARM_UP_STEPS then timer:reset() end
    seconds = timer:time().real
  end,
})
if rank == 1 then print(steps * rows * size / seconds) end
