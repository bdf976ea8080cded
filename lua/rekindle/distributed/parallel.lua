---Data parallelism: each rank has the whole model, and backward adds up their gradients.
---
---The flat gradient is cut into buckets from its end, where backward starts. A bucket's all-reduce
---starts once every module that writes to it has run, in the same order on all ranks.
local accumulation = require("rekindle.distributed.accumulation")
local intercept = require("nn.intercept")
local meter = require("rekindle.distributed.meter")
local options = require("rekindle.options")
local overrides = require("nn.overrides")
local rates = require("nn.rates")
local sorted_keys = require("torch.support.sorted_keys")
local tablex = require("pl.tablex")
local torch = require("torch")
local traits = require("nn.traits")
local whole_batch = require("rekindle.distributed.whole_batch")
local world = require("rekindle.distributed.world")

---@class rekindle.Parallel
---@field weights torch.Tensor
---@field gradients torch.Tensor
---@field package model nn.Module
---@field package syncBatchNorm boolean
---@field package buckets torch.Tensor[]
---@field package writes integer[] how many calls write to each bucket
---@field package writers nn.Module[]
---@field package targets table<nn.Module, integer[]> the buckets that each writes to
local Parallel = {}
Parallel.__index = Parallel

local DEFAULT_BUCKETS, MAX_BUCKETS = 8, 512
local MIN_BUCKET_BYTES, MAX_BUCKET_BYTES = 2 ^ 16, 25 * 2 ^ 20
local RULES = { bucketBytes = { options.count }, syncBatchNorm = { options.boolean, true } }
local BACKWARD_METHODS = { "backward", "accGradParameters" }

---A container that touches the gradients of its modules, or repeats one, counts as one module.
---@param self rekindle.Parallel
---@param module nn.Module
---@param length integer of a bucket
local function register_writers(self, module, length)
  if traits.find(module, "__runs_each_once", overrides.PASSES) then
    for _, inner in ipairs(module.modules) do
      register_writers(self, inner, length)
    end
    return
  end
  local targets, last = {}, self.gradients:storageOffset() + self.gradients:nElement() - 1
  for _, gradient in ipairs(select(2, module:parameters()) or {}) do
    local to_end = last - gradient:storageOffset()
    local first = math.floor(math.max(to_end + 1 - gradient:nElement(), 0) / length) + 1
    for bucket = first, gradient:dim() > 0 and math.floor(to_end / length) + 1 or 0 do
      targets[#targets + 1] = bucket
      self.writes[bucket] = self.writes[bucket] + 1
    end
  end
  if #targets > 0 and not self.targets[module] then
    self.targets[module] = targets
    table.insert(self.writers, module)
  end
end

---Flattens the model's parameters, and gives every rank those of the first.
---@param model nn.Module
---@param settings? { bucketBytes: integer?, syncBatchNorm: boolean? }
---@return rekindle.Parallel
function Parallel.new(model, settings)
  local caller = "distributed.parallel"
  settings = options.read(caller, settings, RULES)
  if not torch.isTypeOf(model, "nn.Module") then
    options.fail(caller, "expected a module, got %s", torch.type(model))
  end
  local self = { model = model, buckets = {}, writes = {}, writers = {}, targets = {} }
  self.weights, self.gradients = model:getParameters()
  self.syncBatchNorm = settings.syncBatchNorm
  setmetatable(self, Parallel)
  if world.size == 1 then return self end

  local count, width = self.gradients:nElement(), self.gradients:elementSize()
  local bytes = settings.bucketBytes
    or math.min(math.max(count * width / DEFAULT_BUCKETS, MIN_BUCKET_BYTES), MAX_BUCKET_BYTES)
  local length = math.ceil(math.max(bytes / width, count / MAX_BUCKETS))
  world.agree(caller, ("%d parameters in buckets of %d"):format(count, length))
  for last = count, 1, -length do
    table.insert(self.buckets, self.gradients:sub(math.max(last - length + 1, 1), last))
    table.insert(self.writes, 0)
  end
  register_writers(self, model, length)
  world.broadcast(self.weights)
  local is_in_vector = tablex.makeset((rates.unfrozen_parameters(model)))
  for _, weight in ipairs(model:parameters() or {}) do
    if not is_in_vector[weight] then world.broadcast(weight) end
  end
  self:shareBuffers()
  return self
end

---Gives every rank the first one's buffers, such as running statistics, as before an evaluation.
function Parallel:shareBuffers()
  local buffers = world.size > 1 and self.model:namedBuffers() or {}
  for _, name in ipairs(sorted_keys(buffers)) do
    world.broadcast(buffers[name])
  end
end

---@param self rekindle.Parallel
---@param input nn.Value
---@param gradOutput nn.Value
---@param share number
---@param method "backward"|"backwardParameters"
---@return nn.Value gradInput
local function backward_and_sum(self, input, gradOutput, share, method)
  local model, buckets, sent = self.model, self.buckets, 0
  if world.size == 1 then
    local gradInput = model[method](model, input, gradOutput)
    if share ~= 1 then self.gradients:mul(share) end
    return gradInput
  end
  local writes = table.move(self.writes, 1, #buckets, 1, {})

  local function send_next()
    sent = sent + 1
    if share ~= 1 then buckets[sent]:mul(share) end
    world.start_all_reduce(buckets[sent])
  end

  local function after(call)
    for _, bucket in ipairs(self.targets[call.module]) do
      writes[bucket] = writes[bucket] - 1
    end
    while writes[sent + 1] == 0 do
      send_next()
    end
    world.mpi.advance()
  end

  local gradInput = intercept.during(self.writers, BACKWARD_METHODS, { after = after }, function()
    return model[method](model, input, gradOutput)
  end)
  while sent < #buckets do
    send_next()
  end
  world.finish()
  return gradInput
end

---The model's `backward`, after which every rank holds the sum of each one's gradients times its
---`share`. That is their mean by default.
---@param input nn.Value
---@param gradOutput nn.Value
---@param share? number
---@return nn.Value gradInput this rank's own
function Parallel:backward(input, gradOutput, share)
  local gradInput = backward_and_sum(self, input, gradOutput, share or (1 / world.size), "backward")
  if world.size > 1 then whole_batch.reconcile(self.model) end
  return gradInput
end

---This rank's part of a batch, as the loader gives it.
---@class rekindle.Part
---@field input nn.Value
---@field target nn.Value
---@field count integer of samples

---Runs forward and backward on one part, and adds to this rank's gradients.
---@param self rekindle.Parallel
---@param criterion nn.Criterion
---@param part rekindle.Part
---@param whole_of fun(own: rekindle.Meter): rekindle.Meter gives the divisors of the whole batch
---@param backward fun(gradOutput: nn.Value, method: "backward"|"backwardParameters")
---@return nn.LossTerm[]
local function differentiate(self, criterion, part, whole_of, backward)
  local model = self.model
  return whole_batch.during(model, part.count, self.syncBatchNorm, function()
    local output = model:forward(part.input)
    local terms, factors = criterion:_terms(output, part.target, part.count), {}
    local own = meter.of_loss(terms, part.count)
    local whole = whole_of(own)
    for i, term in ipairs(terms) do
      factors[i] = term.divisor and whole[i].divisor ~= 0 and own[i].divisor / whole[i].divisor or 1
    end
    -- The criterion's gradient is scaled, and not the model's, to which layers may add penalties.
    local gradient = criterion:_scaledBackward(output, part.target, function()
      return table.remove(factors, 1)
    end)
    -- Scripts may read the model's gradInput, so it is left out only where that saves much.
    backward(gradient, rates.has_frozen(model) and "backwardParameters" or "backward")
    return terms
  end)
end

---@param terms nn.LossTerm[] of any part
---@param whole rekindle.Meter
---@return number
local function loss_of(terms, whole)
  local loss = 0
  for i, term in ipairs(terms) do
    loss = loss + whole[i].sum / (term.divisor and whole[i].divisor ~= 0 and whole[i].divisor or 1)
  end
  return loss
end

---Runs forward and backward on this rank's part of a batch. Afterwards `gradients` holds, on every
---rank, what one process would compute from the whole batch.
---@param criterion nn.Criterion
---@param input nn.Value
---@param target nn.Value
---@param count integer the samples in this part, as the loader gives it
---@return number loss of the whole batch
---@return rekindle.Meter parts the same, as sums and divisors
function Parallel:computeGradients(criterion, input, target, count)
  options.expect("parallel:computeGradients", "the count of samples", count, options.whole)
  local part, whole = { input = input, target = target, count = count }, {}
  self.gradients:zero()
  local terms = differentiate(self, criterion, part, function(own)
    whole = meter.over_ranks(own)
    return whole
  end, function(gradient, method)
    backward_and_sum(self, input, gradient, math.min(count, 1), method)
  end)
  return loss_of(terms, whole), whole
end

---Like `computeGradients`, for a batch that each rank takes in several parts, one after another.
---The ranks add up their gradients once, at the end.
---
---Each part's weight is its share of the divisors, which are known only after the last part. Where
---one factor can put that right afterwards, the parts are weighed by an estimate. Otherwise a
---forward pass over all of them finds the divisors first.
---@param criterion nn.Criterion
---@param parts rekindle.Part[]
---@return number loss of the whole batch
---@return rekindle.Meter meter the same, as sums and divisors
function Parallel:accumulateGradients(criterion, parts)
  local model, gradients, sums, terms = self.model, self.gradients:zero(), {}, {}
  local is_estimated = accumulation.can_rescale(model, criterion)
  local assumed = not is_estimated
    and accumulation.measure(model, criterion, parts, self.syncBatchNorm)
  for _, part in ipairs(parts) do
    local earlier = part.count == 0 and gradients:clone() -- Such a part only keeps a rank in step.
    terms = differentiate(self, criterion, part, function(own)
      meter.add(sums, own)
      assumed = assumed
        or { { sum = 0, divisor = math.max(own[1].divisor, 1) * #parts * world.size } }
      return assumed
    end, function(gradient, method)
      model[method](model, part.input, gradient)
    end)
    if earlier then gradients:copy(earlier) end
  end
  local whole = meter.over_ranks(sums)
  if is_estimated and terms[1].divisor and whole[1].divisor ~= 0 then
    local factor = assert(assumed)[1].divisor / whole[1].divisor
    if factor ~= 1 then gradients:mul(factor) end
  end
  if world.size > 1 then world.all_reduce(gradients) end
  return loss_of(terms, whole), whole
end

return Parallel
