---Collating samples into one batch, on any thread.
local random = require("rekindle.data.random")
local torch = require("torch")
local tree = require("torch.support.tree")

---What a thread needs to make batches.
---@class rekindle.BatchSpec
---@field source rekindle.Source
---@field seed integer
---@field element string "Float", "Double"...
---@field pinned boolean

---@class rekindle.Batch
---@field input? nn.Value
---@field target? nn.Value
---@field problem? string why there is no batch

local batch = {}

---The sizes and nesting of a sample, as text.
---@param sample any
---@return string
local function describe(sample)
  if torch.isTensor(sample) then return table.concat(sample:size():totable(), "x") end
  if type(sample) ~= "table" then return sample == nil and "nothing" or "a " .. type(sample) end
  local parts = {}
  for key, item in pairs(sample) do
    parts[#parts + 1] = ("%s = %s"):format(key, describe(item))
  end
  table.sort(parts)
  return "{" .. table.concat(parts, ", ") .. "}"
end

---@param a any
---@param b any
---@return boolean
local function have_one_size(a, b)
  if torch.isTensor(a) then return torch.isTensor(b) and a:isSameSizeAs(b) end
  return type(a) == type(b)
end

---A tensor for `count` numbers or tensors like this one.
---@param spec rekindle.BatchSpec
---@param spare any an earlier result, whose memory is reused
---@param sample any
---@param count integer
---@return torch.Tensor?
local function allocate(spec, spare, sample, count)
  if sample == nil then return nil end
  if type(sample) ~= "number" and not (torch.isTensor(sample) and sample:dim() > 0) then
    local message = "expected numbers, tensors with elements or tables of them, got %s"
    error(message:format(torch.type(sample)), 0)
  end
  local name = spec.element .. "Tensor"
  if torch.type(spare) ~= "torch." .. name then
    spare = spec.pinned and require("cutorch")["createCudaHost" .. name]() or torch[name]()
  end
  return spare:resize(count, unpack(type(sample) == "number" and {} or sample:size():totable()))
end

---For each tensor of a batch, the integer samples that its type would round, by their row.
---@alias rekindle.InexactSamples table<torch.Tensor, table<integer, number|torch.Tensor>>

local WIDE_INTEGERS = { ["torch.LongTensor"] = true, ["torch.IntTensor"] = true }

---@param buffer torch.Tensor
---@param row integer
---@param sample any
---@param inexact rekindle.InexactSamples
local function store(buffer, row, sample, inexact)
  local rounded
  if type(sample) == "number" then
    buffer[row] = sample
    rounded = sample % 1 == 0 and math.abs(sample) < 2 ^ 63 and buffer[row] ~= sample and sample
  elseif sample then
    local stored = buffer:select(1, row):copy(sample)
    rounded = WIDE_INTEGERS[torch.type(sample)]
      and not stored:typeAs(sample):equal(sample)
      and sample:clone()
  end
  if not rounded then return end
  inexact[buffer] = inexact[buffer] or {}
  inexact[buffer][row] = rounded
end

---The batch as a LongTensor with the exact values, unless its other samples hold fractions.
---@param buffer torch.Tensor
---@param inexact table<integer, number|torch.Tensor>
---@return torch.Tensor
local function widen(buffer, inexact)
  local others = buffer:double():clone()
  for row in pairs(inexact) do
    others[row] = 0
  end
  local wide = others:long()
  if not wide:double():equal(others) then return buffer end
  for row, sample in pairs(inexact) do
    wide[row] = sample
  end
  return wide
end

---Pads the tensors of samples at their ends, along their first dimension, to the longest of each.
---@param samples table[]
---@param padding any nested like a sample, with a number for each tensor that is padded
local function pad(samples, padding)
  for key, value in pairs(padding) do
    local items, longest = {}, 0
    for _, sample in ipairs(samples) do
      local item = sample[key]
      items[#items + 1] = type(item) == "table" and item or nil
      if torch.isTensor(item) then longest = math.max(longest, item:size(1)) end
    end
    if type(value) == "table" then pad(items, value) end
    for _, sample in ipairs(type(value) == "number" and samples or {}) do
      local item = sample[key]
      if torch.isTensor(item) and item:size(1) < longest then
        local sizes = item:size()
        sizes[1] = longest
        sample[key] = item.new():resize(sizes):fill(value)
        sample[key]:narrow(1, 1, item:size(1)):copy(item)
      end
    end
  end
end

---Reads samples and stacks them. The generators are seeded for each sample, so it is the same on
---any thread and in any batch. Their state is restored afterwards.
---@param spec rekindle.BatchSpec
---@param epoch integer
---@param indices torch.Tensor
---@param spare? rekindle.Batch one that is no longer needed
---@return rekindle.Batch
function batch.collate(spec, epoch, indices, spare)
  local source, count, result = spec.source, indices:size(1), spare or {}
  local rng_state = source.is_random and random.get_state()
  local inexact, index = {}, indices[1]
  local row, first_input, first_target

  local function allocate_leaf(sample, old)
    return allocate(spec, old, sample, count)
  end

  local function store_leaf(buffer, sample)
    store(buffer, row, sample, inexact)
  end

  local function check(role, sample, first)
    if tree.alike(have_one_size, sample, first) then return end
    local message = "its %s is %s, but that of %s is %s; scale, crop or pad them to one size"
    error(message:format(role, describe(sample), source.name(indices[1]), describe(first)), 0)
  end

  local function read(position)
    row, index = position, indices[position]
    if rng_state then
      local seed = random.mix(spec.seed, epoch, index)
      torch.manualSeed(seed)
      math.randomseed(seed + random.mix(seed, index) / 2 ^ 32)
    end
    local input, target = source.get(index)
    if input == nil then error("it has no input", 0) end
    return input, target
  end

  ---Reads all samples first, since their padding depends on the longest.
  local function read_padded()
    local samples = {}
    for i = 1, count do
      local input, target = read(i)
      samples[i] = { input = input, target = target }
    end
    pad(samples, source.padding)
    return function(position)
      row, index = position, indices[position]
      return samples[position].input, samples[position].target
    end
  end

  local ok, problem = pcall(function()
    local sample_at = source.padding and read_padded() or read
    for i = 1, count do
      local input, target = sample_at(i)
      if row == 1 then
        first_input, first_target = input, target
        result.input = tree.map(allocate_leaf, input, result.input)
        result.target = tree.map(allocate_leaf, target, result.target)
      end
      check("input", input, first_input)
      check("target", target, first_target)
      tree.each(store_leaf, result.input, input)
      tree.each(store_leaf, result.target, target)
    end
  end)
  if rng_state then random.set_state(rng_state) end
  if not ok then return { problem = ("%s: %s"):format(source.name(index), problem) } end
  if not next(inexact) then return result end
  return tree.map(function(buffer)
    return inexact[buffer] and widen(buffer, inexact[buffer]) or buffer
  end, result)
end

return batch
