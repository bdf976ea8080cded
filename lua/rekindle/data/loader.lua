---The batches of a dataset: their order, this process's share of each, and prefetching.
local batch = require("rekindle.data.batch")
local options = require("rekindle.options")
local random = require("rekindle.data.random")
local tensor_classes = require("torch.tensor.classes")
local torch = require("torch")
local tree = require("torch.support.tree")
local world = require("rekindle.distributed.world")

---@class rekindle.Loader
---@field package settings table<string, any>
---@field package spec rekindle.BatchSpec
---@field package workers? rekindle.Workers
---@field package spares rekindle.Batch[] pinned memory, which is slow to allocate
local Loader = {}
Loader.__index = Loader

local RULES = {
  size = { options.count, 32 },
  shuffle = { options.boolean, false },
  seed = { options.whole, 1 },
  dropLast = { options.boolean, false },
  byLength = { options.boolean, false },
  accumulate = { options.count, 1 },
  workers = { options.whole, 0 },
  type = { options.string },
  shard = { options.count },
  shards = { options.count },
}

---At most this many steps' samples are sorted together, so that batches still vary by epoch.
local MAX_POOL = 50

---The samples in one step of an optimiser.
---@param settings table<string, any>
---@return integer
local function step_size(settings)
  return settings.size * settings.shards * settings.accumulate
end

---@param source rekindle.Source
---@param given? table
---@return rekindle.Loader
function Loader.new(source, given)
  local caller = "dataset:batches"
  local settings = options.read(caller, given, RULES)
  if not (settings.shard or settings.shards) then
    settings.shard, settings.shards = world.rank, world.size
  elseif not (settings.shard and settings.shards and settings.shard <= settings.shards) then
    options.fail(caller, "give both shard and shards, with the first from 1 to the second")
  end
  settings.type = settings.type or torch.getdefaulttensortype()
  local class = settings.type:find("Tensor$") and torch.getconstructortable(settings.type)
  if not class then options.fail(caller, "there is no tensor type %s", settings.type) end
  local kind = tensor_classes.type_of(class())
  local spec =
    { source = source, seed = settings.seed, element = kind.dtype.name, pinned = not kind.on_host }
  local self = setmetatable({ settings = settings, spec = spec, spares = {} }, Loader)
  if self:size() == 0 then
    local message = "dropLast leaves nothing of %d samples in batches of %d"
    options.fail(caller, message, source.count, step_size(settings))
  end
  return self
end

---The number of batches in an epoch, which is the same for every shard.
---@return integer
function Loader:size()
  local settings = self.settings
  local count = self.spec.source.count
  if settings.dropLast then count = count - count % step_size(settings) end
  return math.ceil(count / (settings.size * settings.shards))
end

---Reorders the samples so that those of a step have similar lengths, and little padding. Pools of
---samples are sorted and cut into steps, which are then shuffled. A short last step stays as it is.
---@param self rekindle.Loader
---@param order torch.Tensor
---@param seed integer
---@return torch.Tensor order
local function group_by_length(self, order, seed)
  local size, length_of = step_size(self.settings), assert(self.spec.source.length)
  local steps = math.floor(order:size(1) / size)
  if steps == 0 then return order end
  local whole, keys = order:narrow(1, 1, steps * size), torch.DoubleTensor(steps * size)
  for i = 1, steps * size do
    keys[i] = length_of(whole[i]) + i / (steps * size + 1) -- The fraction breaks ties.
  end
  local pool = size * (self.settings.shuffle and math.min(math.ceil(steps / 4), MAX_POOL) or steps)
  for first = 1, steps * size, pool do
    local last = math.min(first + pool - 1, steps * size)
    local _, ranks = keys:sub(first, last):sort()
    whole:sub(first, last):copy(whole:sub(first, last):index(1, ranks))
  end
  if self.settings.shuffle then
    whole:copy(whole:view(steps, size):index(1, random.permutation(steps, random.mix(seed, 1))))
  end
  return order
end

---This shard's part of the batch `number`, which has `size * shards` samples in all. A shard that
---gets none repeats a sample with a count of 0, so that all shards take the same number of steps.
---@param self rekindle.Loader
---@param order? torch.Tensor
---@param number integer
---@return torch.Tensor indices
---@return integer count
---@return integer total of all the shards
local function shard_indices(self, order, number)
  local shard, shards = self.settings.shard, self.settings.shards
  local before = (number - 1) * self.settings.size * shards
  local total = math.min(self.settings.size * shards, self.spec.source.count - before)
  local skipped = math.ceil(total * (shard - 1) / shards)
  local count = math.ceil(total * shard / shards) - skipped
  local first = before + math.min(skipped + 1, total)
  local last = first + math.max(count, 1) - 1
  return order and order:sub(first, last) or torch.LongTensor():range(first, last), count, total
end

---A function that returns batch `number`, to be called with rising numbers.
---@param self rekindle.Loader
---@param epoch integer
---@param order? torch.Tensor
---@return fun(number: integer): rekindle.Batch
local function supplier(self, epoch, order)
  local function arguments(number)
    return epoch, (shard_indices(self, order, number)), (table.remove(self.spares))
  end
  if self.settings.workers == 0 then
    return function(number)
      return batch.collate(self.spec, arguments(number))
    end
  end
  self.workers = self.workers
    or require("rekindle.data.workers").new(self.spec, self.settings.workers)
  return self.workers:supplier(arguments, self:size())
end

---Copies a batch to the GPU, into the tensors of the one before.
---@param buffer any
---@param value any
---@param tensor_type string
---@return any
local function upload(buffer, value, tensor_type)
  return tree.map(function(tensor, old)
    local is_long = torch.type(tensor) == "torch.LongTensor"
    return require("nn.values").copy(old, tensor, is_long and "torch.CudaLongTensor" or tensor_type)
  end, value, buffer)
end

---An iterator over one epoch. It yields the input, the target, the number of samples in them, and
---that number summed over the shards.
---@param epoch? integer decides the order and the transforms' random numbers; 1 by default
---@param skip? integer the number of batches to leave out at the start
---@return fun(): nn.Value, nn.Value, integer?, integer?
function Loader:epoch(epoch, skip)
  local settings, spec = self.settings, self.spec
  epoch = options.expect("loader:epoch", "the epoch", epoch or 1, options.count)
  local number = options.expect("loader:epoch", "skip", skip or 0, options.whole)
  local seed = random.mix(settings.seed, epoch)
  local order = settings.shuffle and random.permutation(spec.source.count, seed) or nil
  if settings.byLength and spec.source.length then
    order = group_by_length(self, order or torch.LongTensor():range(1, spec.source.count), seed)
  end
  local supply, on_device = supplier(self, epoch, order), nil
  return function()
    if number >= self:size() then return nil end
    number = number + 1
    local result = supply(number)
    if result.problem then options.fail("rekindle.data", "%s", result.problem) end
    if spec.pinned then
      on_device = upload(on_device, result, settings.type)
      table.insert(self.spares, result)
      result = on_device
    end
    return result.input, result.target, select(2, shard_indices(self, order, number))
  end
end

---Ends the worker threads now, rather than when the loader is collected.
function Loader:close()
  local workers = self.workers
  self.workers = nil
  if workers then workers:close() end
end

return Loader
