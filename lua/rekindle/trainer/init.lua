---A training loop for any model, criterion and method of optim. See docs/training.md.
local Run = require("rekindle.trainer.run")
local accumulation = require("rekindle.distributed.accumulation")
local dataset = require("rekindle.data.dataset")
local evaluation = require("rekindle.trainer.evaluation")
local method = require("optim.method")
local optim = require("optim")
local options = require("rekindle.options")
local report = require("rekindle.trainer.report")
local sorted_keys = require("torch.support.sorted_keys")
local tablex = require("pl.tablex")
local tensor_classes = require("torch.tensor.classes")
local torch = require("torch")

local trainer = {
  schedules = require("rekindle.trainer.schedules"),
  accuracy = evaluation.accuracy,
}

---@param class string
---@return rekindle.Kind
local function instance_of(class)
  return options.kind("an " .. class, function(value)
    return torch.isTypeOf(value, class)
  end)
end

local COMMON = {
  model = { instance_of("nn.Module"), required = true },
  criterion = { instance_of("nn.Criterion"), required = true },
  metrics = { options.table, {} },
  batchSize = { options.count, 32 },
  workers = { options.whole, 0 },
}

local EVALUATE = tablex.union(COMMON, { data = { dataset.kind, required = true } })

local FIT = tablex.union(COMMON, {
  train = { dataset.kind, required = true },
  validation = { dataset.kind },
  epochs = { options.count, 1 },
  accumulate = { options.count, 1 },
  byLength = { options.boolean, true },
  shuffle = { options.boolean, true },
  seed = { options.whole, 1 },
  dropLast = { options.boolean, false },
  method = { options.callback, optim.adam },
  config = { options.table, {} },
  schedule = { options.callback },
  clipNorm = { options.positive },
  clipValue = { options.positive },
  patience = { options.count },
  minimize = { options.string },
  maximize = { options.string },
  folder = { options.string },
  tensorboard = { options.either(options.boolean, options.string) },
  resume = { options.boolean, true },
  checkpointSeconds = { options.amount, 60 },
  checkpointSteps = { options.count },
  extra = { options.table },
  save = { options.string },
  progress = { options.boolean, true },
  bucketBytes = { options.count },
  syncBatchNorm = { options.boolean, true },
  quiet = { options.boolean, false },
  onStep = { options.callback },
  onEpoch = { options.callback },
})

---Trains a model, and leaves it in evaluation mode.
---@param given table see docs/training.md
---@return rekindle.Record[] history a record for each epoch
function trainer.fit(given)
  local caller = "trainer.fit"
  local settings = options.read(caller, given, FIT)
  settings.metrics = evaluation.measures(caller, settings.metrics, settings.criterion)
  if next(settings.metrics) and not settings.validation then
    options.fail(caller, "metrics need a validation set")
  end
  local known = method.settings_of[settings.method]
  if known then options.expect_known(caller .. "'s config", settings.config, known) end
  if settings.schedule then
    local rate = settings.config.learningRate
    options.expect(caller, "with a schedule, config.learningRate", rate, options.amount)
  end
  if settings.accumulate > 1 then accumulation.check(caller, settings.model, settings.criterion) end
  if settings.minimize and settings.maximize then
    options.fail(caller, "give minimize or maximize, not both")
  end
  local watched = settings.maximize or settings.minimize
  settings.figures = report.figures(
    evaluation.outputs(settings.criterion),
    sorted_keys(settings.metrics),
    settings.validation ~= nil
  )
  if not watched then
    settings.minimize = settings.validation and "validation" or "loss"
  elseif not tablex.find(settings.figures.all, watched) then
    local known_names = table.concat(settings.figures.all, ", ")
    options.fail(caller, "the run measures no '%s'; it measures %s", watched, known_names)
  end
  if settings.tensorboard == true then
    settings.tensorboard = settings.folder
      or options.fail(caller, "tensorboard = true needs a folder")
  end
  local names = settings.train:names()
  settings.model.trainedOn = next(names) and names or nil
  return Run.new(settings):complete()
end

---Measures a model on a dataset, in evaluation mode.
---@param given table see docs/training.md
---@return table<string, number> results `loss`, that of each named output, and each metric
function trainer.evaluate(given)
  local settings = options.read("trainer.evaluate", given, EVALUATE)
  local measures = evaluation.measures("trainer.evaluate", settings.metrics, settings.criterion)
  local model = settings.model
  local first = (model:parameters() or {})[1]
  local loader = settings.data:alignedWith(model.trainedOn or {}):batches({
    size = settings.batchSize,
    workers = settings.workers,
    seed = evaluation.SEED,
    byLength = true,
    type = first and tensor_classes.compute_type(first) or model:type(),
  })
  local loss, results = evaluation.run(model, settings.criterion, loader, measures)
  loader:close()
  return evaluation.note_loss(results, "loss", loss)
end

return trainer
