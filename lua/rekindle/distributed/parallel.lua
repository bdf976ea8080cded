---Data parallelism: each rank has the whole model, and backward adds up their gradients.
---
---The flat gradient is cut into buckets from its end, where backward starts. A bucket's all-reduce
---starts once every module that writes to it has run, in the same order on all ranks.
local intercept = require("nn.intercept")
local meter = require("rekindle.distributed.meter")
local options = require("rekindle.options")
local overrides = require("nn.overrides")
local sorted_keys = require("torch.support.sorted_keys")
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
---@return nn.Value gradInput
local function backward_and_sum(self, input, gradOutput, share)
  local model, buckets, sent = self.model, self.buckets, 0
  if world.size == 1 then
    local gradInput = model:backward(input, gradOutput)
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
    return model:backward(input, gradOutput)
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
  local gradInput = backward_and_sum(self, input, gradOutput, share or (1 / world.size))
  if world.size > 1 then whole_batch.reconcile(self.model) end
  return gradInput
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
  local model, loss, whole = self.model, 0, {}
  self.gradients:zero()
  whole_batch.during(model, count, self.syncBatchNorm, function()
    local output = model:forward(input)
    local terms, factors = criterion:_terms(output, target, count), {}
    local own = meter.of_loss(terms, count)
    whole = meter.over_ranks(own)
    for i, term in ipairs(terms) do
      local is_mean = term.divisor and whole[i].divisor ~= 0
      factors[i] = is_mean and own[i].divisor / whole[i].divisor or 1
      loss = loss + whole[i].sum / (is_mean and whole[i].divisor or 1)
    end
    -- The criterion's gradient is scaled, and not the model's, to which layers may add penalties.
    local gradient = criterion:_scaledBackward(output, target, function()
      return table.remove(factors, 1)
    end)
    backward_and_sum(self, input, gradient, math.min(count, 1))
  end)
  return loss, whole
end

return Parallel
