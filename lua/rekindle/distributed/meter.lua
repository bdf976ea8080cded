---A meter accumulates means over the parts of a batch, over ranks or over an epoch. It keeps a sum
---and a divisor for each, so that the result does not depend on how the samples were grouped.
local torch = require("torch")
local world = require("rekindle.distributed.world")

---@class rekindle.Mean
---@field sum number
---@field divisor number
---@field output? string the model's output, if this is part of the loss on one that has a name
---@field unweighted? number the sum before that output's weight

---@alias rekindle.Meter rekindle.Mean[]

local meter = {}

---The meter of a loss. A term that is a sum is reported for one sample.
---@param terms nn.LossTerm[]
---@param samples integer 0 for a batch that only keeps a rank in step with the others
---@return rekindle.Meter
function meter.of_loss(terms, samples)
  local entries = {}
  for i, term in ipairs(terms) do
    local entry, factor = { sum = 0, divisor = 0, output = term.output }, term.divisor or 1
    if samples > 0 then
      entry.sum, entry.divisor = term.loss * factor, term.divisor or samples
      entry.unweighted = term.unweighted and term.unweighted * factor
    end
    entries[i] = entry
  end
  return entries
end

---@param total rekindle.Meter
---@param part rekindle.Meter
function meter.add(total, part)
  for i, entry in ipairs(part) do
    local before = total[i] or { sum = 0, divisor = 0 }
    total[i] = {
      sum = before.sum + entry.sum,
      divisor = before.divisor + entry.divisor,
      output = entry.output,
      unweighted = entry.output and (before.unweighted or 0) + (entry.unweighted or 0),
    }
  end
end

---The sum of every rank's meter, which all have the same length.
---@param own rekindle.Meter
---@return rekindle.Meter
function meter.over_ranks(own)
  if world.size == 1 then return own end
  local rows, total = torch.DoubleTensor(#own, 3), {}
  for i, entry in ipairs(own) do
    rows[i][1], rows[i][2], rows[i][3] = entry.sum, entry.divisor, entry.unweighted or 0
  end
  world.all_reduce(rows)
  for i, entry in ipairs(own) do
    local row = rows[i]
    total[i] = { sum = row[1], divisor = row[2], output = entry.output, unweighted = row[3] }
  end
  return total
end

---The sum of the entries' means. A mean over nothing is 0.
---@param entries rekindle.Meter
---@return number
function meter.mean(entries)
  local mean = 0
  for _, entry in ipairs(entries) do
    mean = mean + entry.sum / (entry.divisor ~= 0 and entry.divisor or 1)
  end
  return mean
end

---The loss of each named output, before its weight.
---@param entries rekindle.Meter
---@return table<string, number>
function meter.by_output(entries)
  local means = {}
  for _, entry in ipairs(entries) do
    local name, divisor = entry.output, entry.divisor ~= 0 and entry.divisor or 1
    if name then means[name] = (means[name] or 0) + (entry.unweighted or 0) / divisor end
  end
  return means
end

return meter
