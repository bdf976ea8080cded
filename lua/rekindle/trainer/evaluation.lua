---Measuring a model on a dataset.
local nn = require("nn")
local options = require("rekindle.options")
local random = require("rekindle.data.random")
local sorted_keys = require("torch.support.sorted_keys")
local meter = require("rekindle.distributed.meter")
local whole_batch = require("rekindle.distributed.whole_batch")
local world = require("rekindle.distributed.world")

---Returns its mean over one batch and, if that is not over the samples, over how many items.
---@alias rekindle.Metric fun(output: nn.Value, target: nn.Value): number, number?

local evaluation = {}

---The seed of validation and test batches. Training never uses it, so generated samples differ.
evaluation.SEED = random.mix(0, 0)

---@param criterion nn.Criterion
---@param output nn.Value
---@param target nn.Value
---@return number fraction
---@return integer counted
local function accuracy_of(criterion, output, target)
  local predictions, labels = criterion:_guesses(output, target)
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

---@param name string
---@param metric rekindle.Metric
---@param criterion nn.Criterion
---@param output nn.Value
---@param target nn.Value
---@param count integer
---@return rekindle.Meter
local function measure(name, metric, criterion, output, target, count)
  if count == 0 then return { { sum = 0, divisor = 0 } } end
  local mean, items
  if metric == evaluation.accuracy then
    mean, items = accuracy_of(criterion, output, target)
  else
    mean, items = metric(output, target)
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
---@param metrics table<string, rekindle.Metric>
---@return number loss
---@return table<string, number> means
function evaluation.run(model, criterion, loader, metrics)
  local names, loss, meters, means = sorted_keys(metrics), {}, {}, {}
  world.agree("trainer", ("%d batches to measure %d metrics on"):format(loader:size(), #names))
  model:evaluate()
  for input, target, count in loader:epoch() do
    local output = whole_batch.during(model, count, false, function()
      return model:forward(input)
    end)
    meter.add(loss, meter.of_loss(criterion:_terms(output, target, count), count))
    for _, name in ipairs(names) do
      meters[name] = meters[name] or {}
      meter.add(meters[name], measure(name, metrics[name], criterion, output, target, count))
    end
  end
  for _, name in ipairs(names) do
    means[name] = meter.mean(meter.over_ranks(meters[name]))
  end
  return meter.mean(meter.over_ranks(loss)), means
end

return evaluation
