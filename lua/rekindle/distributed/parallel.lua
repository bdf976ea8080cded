---Data parallelism: each rank has the whole model, and backward averages their gradients.
---
---The flat gradient is cut into buckets from its end, where backward starts. A bucket leaves once
---every module that writes to it has run, and all ranks send them in the same order.
local collectives = require("rekindle.distributed.collectives")
local hooks = require("rekindle.hooks")
local options = require("rekindle.options")
local overrides = require("nn.overrides")
local sorted_keys = require("torch.support.sorted_keys")
local torch = require("torch")
local world = require("rekindle.distributed.world")

---@class rekindle.Parallel
---@field weights torch.Tensor
---@field gradients torch.Tensor
---@field package model nn.Module
---@field package buckets torch.Tensor[]
---@field package writes integer[] how many calls write to each bucket
---@field package writers nn.Module[]
---@field package targets table<nn.Module, integer[]> the buckets that each writes to
local Parallel = {}
Parallel.__index = Parallel

local USUAL_BUCKETS, MOST_BUCKETS = 8, 512
local SMALLEST_BUCKET, LARGEST_BUCKET = 2 ^ 16, 25 * 2 ^ 20
local BACKWARD_METHODS = { "backward", "accGradParameters" }

---Containers that run each module once, and never touch its gradients. Any other counts as one
---module, which is done when it returns.
local TRANSPARENT = {
  ["nn.Sequential"] = true,
  ["nn.DAG"] = true,
  ["nn.gModule"] = true,
  ["nn.Concat"] = true,
  ["nn.ConcatTable"] = true,
  ["nn.DepthConcat"] = true,
  ["nn.Parallel"] = true,
  ["nn.ParallelTable"] = true,
}

---@param self rekindle.Parallel
---@param module nn.Module
---@param length integer of a bucket
local function enlist(self, module, length)
  if overrides.lookup(TRANSPARENT, module, overrides.PASSES) then
    for _, inner in ipairs(module.modules) do
      enlist(self, inner, length)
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
---@param settings? { bucketBytes: integer? }
---@return rekindle.Parallel
function Parallel.new(model, settings)
  local caller = "distributed.parallel"
  local bytes = options.read(caller, settings, { bucketBytes = { options.count } }).bucketBytes
  if not torch.isTypeOf(model, "nn.Module") then
    options.fail(caller, "expected a module, got %s", torch.type(model))
  end
  local self = { model = model, buckets = {}, writes = {}, writers = {}, targets = {} }
  self.weights, self.gradients = model:getParameters()
  setmetatable(self, Parallel)
  if world.size == 1 then return self end

  local count, width = self.gradients:nElement(), self.gradients:elementSize()
  bytes = bytes
    or math.min(math.max(count * width / USUAL_BUCKETS, SMALLEST_BUCKET), LARGEST_BUCKET)
  local length = math.ceil(math.max(bytes / width, count / MOST_BUCKETS))
  collectives.agree(caller, ("%d parameters in buckets of %d"):format(count, length))
  for last = count, 1, -length do
    table.insert(self.buckets, self.gradients:sub(math.max(last - length + 1, 1), last))
    table.insert(self.writes, 0)
  end
  enlist(self, model, length)
  collectives.broadcast(self.weights)
  self:shareBuffers()
  return self
end

---Gives every rank the first one's buffers, such as running statistics, as before an evaluation.
function Parallel:shareBuffers()
  local buffers = world.size > 1 and self.model:namedBuffers() or {}
  for _, name in ipairs(sorted_keys(buffers)) do
    collectives.broadcast(buffers[name])
  end
end

---The model's `backward`, after which every rank holds the sum of each one's gradients times its
---`share`. That is their mean by default.
---@param input nn.Value
---@param gradOutput nn.Value
---@param share? number
---@return nn.Value gradInput this rank's own
function Parallel:backward(input, gradOutput, share)
  local model, buckets, sent = self.model, self.buckets, 0
  if world.size == 1 then
    local gradInput = model:backward(input, gradOutput)
    if share and share ~= 1 then self.gradients:mul(share) end
    return gradInput
  end
  local writes = table.move(self.writes, 1, #buckets, 1, {})

  local function send_next()
    sent = sent + 1
    collectives.start_sum(buckets[sent]:mul(share or (1 / world.size)))
  end

  local gradInput = hooks.during(self.writers, BACKWARD_METHODS, function(module)
    for _, bucket in ipairs(self.targets[module]) do
      writes[bucket] = writes[bucket] - 1
    end
    while writes[sent + 1] == 0 do
      send_next()
    end
    world.mpi.advance()
  end, function()
    return model:backward(input, gradOutput)
  end)
  while sent < #buckets do
    send_next()
  end
  collectives.finish()
  return gradInput
end

return Parallel
