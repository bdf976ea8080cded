---Measuring a model on a dataset.
local describe = require("nn.describe")
local nn = require("nn")
local options = require("rekindle.options")
local random = require("rekindle.data.random")
local report = require("rekindle.trainer.report")
local sorted_keys = require("torch.support.sorted_keys")
local meter = require("rekindle.distributed.meter")
local torch = require("torch")
local whole_batch = require("rekindle.distributed.whole_batch")
local world = require("rekindle.distributed.world")

---Returns its mean over one batch and, if that is not over the samples, over how many items.
---@alias rekindle.Metric fun(output: nn.Value, target: nn.Value): number, number?

local evaluation = {}

local PARALLEL = "nn.ParallelCriterion"

---The seed of validation and test batches. Training never uses it, so generated samples differ.
evaluation.SEED = random.mix(0, 0)

---@param criterion nn.Criterion
---@param output nn.Value
---@param target nn.Value
---@return number fraction
---@return integer counted
local function accuracy_of(criterion, output, target)
  local predictions, labels = criterion:_predictions(output, target)
  local counted = labels:nElement()
  return counted > 0 and predictions:eq(labels):sum() / counted or 0, counted
end

---The fraction of the targets that the output predicts, by the criterion's rule and leaving out
---those that it ignores. With no criterion, the sizes of the two decide the rule.
---@param output nn.Value
---@param target nn.Value
---@param criterion? nn.Criterion
---@return number fraction
---@return integer? counted the number of targets that count, if a criterion is given
function evaluation.accuracy(output, target, criterion)
  if criterion then return accuracy_of(criterion, output, target) end
  return (accuracy_of(nn.Criterion(), output, target))
end

---The criterion of one output, within a ParallelCriterion or a sum that holds one.
---@param criterion table
---@param key string|integer
---@return nn.Criterion?
---@return boolean? has_whole_target
local function criterion_of(criterion, key)
  local is_parallel = torch.isTypeOf(criterion, PARALLEL)
  for i, part in ipairs(criterion.criterions or {}) do
    if is_parallel and (criterion.names and criterion.names[i] or i) == key then
      return part, criterion.repeatTarget
    elseif not is_parallel and criterion_of(part, key) then
      return criterion_of(part, key)
    end
  end
end

---The sorted names of the outputs that have a loss of their own.
---@param criterion table
---@return string[]
function evaluation.outputs(criterion)
  local names = {}
  local function visit(whole)
    for i, part in ipairs(whole.criterions or { whole.criterion }) do
      local name = whole.criterions and whole.names and whole.names[i]
      if name then
        names[tostring(name)] = true
      else
        visit(part)
      end
    end
  end
  visit(criterion)
  return sorted_keys(names)
end

---A metric, and what it is applied to.
---@class rekindle.Measure
---@field metric rekindle.Metric
---@field criterion? nn.Criterion
---@field output? string|integer the key of one of the model's outputs; all of them by default
---@field has_whole_target? boolean

---Checks the option `metrics`, and gives each its name in the records: "accuracy", or
---"class.accuracy" for one of the output "class".
---@param caller string
---@param metrics table
---@param criterion nn.Criterion
---@return table<string, rekindle.Measure>
function evaluation.measures(caller, metrics, criterion)
  local measures = {}
  local function add(name, measure)
    options.expect(caller, "the name of a metric", name, options.string)
    local full_name = measure.output and measure.output .. "." .. name or name
    options.expect(caller, "the metric " .. full_name, measure.metric, options.callback)
    if measures[full_name] or report.is_reserved(full_name) then
      options.fail(caller, "the log uses the name '%s' itself: give the metric another", full_name)
    end
    if measure.metric == evaluation.accuracy and not measure.criterion then
      local message = "%s needs the criterion of that output: give a metric of your own"
      options.fail(caller, message, full_name)
    elseif measure.metric == evaluation.accuracy and torch.type(measure.criterion) == PARALLEL then
      local message =
        "accuracy is of one output: write metrics = {OUTPUT = {%s = trainer.accuracy}}"
      options.fail(caller, message, name)
    end
    measures[full_name] = measure
  end
  for key, entry in pairs(metrics) do
    if type(entry) ~= "table" then add(key, { metric = entry, criterion = criterion }) end
    for name, metric in pairs(type(entry) == "table" and entry or {}) do
      local part, is_whole = criterion_of(criterion, key)
      add(name, { metric = metric, criterion = part, output = key, has_whole_target = is_whole })
    end
  end
  return measures
end

---Fails if a metric is for an output that the model does not give.
---@param measures table<string, rekindle.Measure>
---@param output nn.Value
function evaluation.check_outputs(measures, output)
  for _, name in ipairs(sorted_keys(measures)) do
    local key = measures[name].output
    if key and not (type(output) == "table" and output[key]) then
      local message = "the metric %s is for the output '%s', but the model gives %s"
      options.fail("trainer", message, name, key, describe.value(output))
    end
  end
end

---@param name string
---@param measure rekindle.Measure
---@param output nn.Value
---@param target nn.Value
---@param count integer
---@return rekindle.Meter
local function apply(name, measure, output, target, count)
  if count == 0 then return { { sum = 0, divisor = 0 } } end
  local key = measure.output
  local mean, items
  if key then output = output[key] end
  if key and type(target) == "table" and not measure.has_whole_target then target = target[key] end
  if measure.metric == evaluation.accuracy then
    mean, items = accuracy_of(assert(measure.criterion), output, target)
  else
    mean, items = measure.metric(output, target)
  end
  options.expect("trainer", name .. "'s result", mean, options.number)
  items = type(items) == "number" and items or count
  return { { sum = items > 0 and mean * items or 0, divisor = items } }
end

---The loss and the mean of each metric, over the batches of all ranks. It leaves the model in
---evaluation mode.
---@param model nn.Module
---@param criterion nn.Criterion
---@param loader rekindle.Loader
---@param measures table<string, rekindle.Measure>
---@return rekindle.Meter loss
---@return table<string, number> means
function evaluation.run(model, criterion, loader, measures)
  local names, loss, meters, means = sorted_keys(measures), {}, {}, {}
  world.agree("trainer", ("%d batches to measure %d metrics on"):format(loader:size(), #names))
  model:evaluate()
  for input, target, count in loader:epoch() do
    local output = whole_batch.during(model, count, false, function()
      return model:forward(input)
    end)
    evaluation.check_outputs(measures, output)
    meter.add(loss, meter.of_loss(criterion:_terms(output, target, count), count))
    for _, name in ipairs(names) do
      meters[name] = meters[name] or {}
      meter.add(meters[name], apply(name, measures[name], output, target, count))
    end
  end
  for _, name in ipairs(names) do
    means[name] = meter.mean(meter.over_ranks(meters[name]))
  end
  return meter.over_ranks(loss), means
end

---Puts a loss into a record under `name`, and that of each named output under "OUTPUT.name".
---@param record table
---@param name string
---@param loss rekindle.Meter
---@return table record
function evaluation.note_loss(record, name, loss)
  record[name] = meter.mean(loss)
  for output, mean in pairs(meter.by_output(loss)) do
    record[output .. "." .. name] = mean
  end
  return record
end

return evaluation
