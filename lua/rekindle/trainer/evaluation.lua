---Measuring a model on a dataset.
local collectives = require("rekindle.distributed.collectives")
local nn = require("nn")
local options = require("rekindle.options")
local random = require("rekindle.data.random")
local sorted_keys = require("torch.support.sorted_keys")
local tally = require("rekindle.distributed.tally")
local whole_batch = require("rekindle.distributed.whole_batch")

---Returns its mean over one batch and, if that is not over the samples, over how many items.
---@alias rekindle.Metric fun(output: nn.Value, target: nn.Value): number, number?

local evaluation = {}

---For the batches that are measured, so that generated samples are not those of the training set.
evaluation.SEED = random.mix(0, 0)

---@param criterion nn.Criterion
---@param output nn.Value
---@param target nn.Value
---@return number share
---@return integer counted
local function share_right(criterion, output, target)
  local guesses, truths = criterion:_guesses(output, target)
  local counted = truths:nElement()
  return counted > 0 and guesses:eq(truths):sum() / counted or 0, counted
end

---The share of the targets that the output predicts, by the rule of the criterion and leaving out
---those that it ignores. With no criterion, the sizes of the two decide the rule.
---@param output nn.Value
---@param target nn.Value
---@param criterion? nn.Criterion
---@return number share
---@return integer? counted how many targets that is a share of, if a criterion is given
function evaluation.accuracy(output, target, criterion)
  if criterion then return share_right(criterion, output, target) end
  return (share_right(nn.Criterion(), output, target))
end

---@param name string
---@param metric rekindle.Metric
---@param criterion nn.Criterion
---@param output nn.Value
---@param target nn.Value
---@param count integer
---@return rekindle.Tally
local function measure(name, metric, criterion, output, target, count)
  if count == 0 then return { { sum = 0, divisor = 0 } } end
  local mean, items
  if metric == evaluation.accuracy then
    mean, items = share_right(criterion, output, target)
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
  local names, loss, tallies, means = sorted_keys(metrics), {}, {}, {}
  collectives.agree(
    "trainer",
    ("%d batches to measure %d metrics on"):format(loader:size(), #names)
  )
  model:evaluate()
  for input, target, count in loader:epoch() do
    local output = whole_batch.during(model, count, false, function()
      return model:forward(input)
    end)
    tally.add(loss, tally.of_loss(criterion:_terms(output, target, count), count))
    for _, name in ipairs(names) do
      tallies[name] = tallies[name] or {}
      tally.add(tallies[name], measure(name, metrics[name], criterion, output, target, count))
    end
  end
  for _, name in ipairs(names) do
    means[name] = tally.mean(tally.over_ranks(tallies[name]))
  end
  return tally.mean(tally.over_ranks(loss)), means
end

return evaluation
