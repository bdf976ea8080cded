---A meter accumulates means over the parts of a batch, over ranks or over an epoch. It keeps a sum
---and a divisor for each, so that the result does not depend on how the samples were grouped.
local torch = require("torch")
local world = require("rekindle.distributed.world")

---@alias rekindle.Meter { sum: number, divisor: number }[]

local meter = {}

---The meter of a loss. A term that is a sum is reported for one sample.
---@param terms nn.LossTerm[]
---@param samples integer 0 for a batch that only keeps a rank in step with the others
---@return rekindle.Meter
function meter.of_loss(terms, samples)
  local entries = {}
  for i, term in ipairs(terms) do
    entries[i] = samples == 0 and { sum = 0, divisor = 0 }
      or { sum = term.loss * (term.divisor or 1), divisor = term.divisor or samples }
  end
  return entries
end

---@param total rekindle.Meter
---@param part rekindle.Meter
function meter.add(total, part)
  for i, entry in ipairs(part) do
    local before = total[i] or { sum = 0, divisor = 0 }
    total[i] = { sum = before.sum + entry.sum, divisor = before.divisor + entry.divisor }
  end
end

---The sum of every rank's meter, which all have the same length.
---@param own rekindle.Meter
---@return rekindle.Meter
function meter.over_ranks(own)
  if world.size == 1 then return own end
  local rows, total = torch.DoubleTensor(#own, 2), {}
  for i, entry in ipairs(own) do
    rows[i][1], rows[i][2] = entry.sum, entry.divisor
  end
  world.all_reduce(rows)
  for i = 1, #own do
    total[i] = { sum = rows[i][1], divisor = rows[i][2] }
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

return meter
