---Datasets, and the ways to make one from others.
local Loader = require("rekindle.data.loader")
local alignment = require("rekindle.data.alignment")
local maps = require("rekindle.data.maps")
local options = require("rekindle.options")
local random = require("rekindle.data.random")
local sorted_keys = require("torch.support.sorted_keys")
local tablex = require("pl.tablex")
local torch = require("torch")
local tree = require("torch.support.tree")

---The part of a dataset that a loader needs. It is serialised for worker threads, so its functions
---must not have a dataset as an upvalue.
---@class rekindle.Source
---@field count integer
---@field get fun(index: integer): any, any the input and the target
---@field name? fun(index: integer): string what messages call a sample
---@field is_random? boolean whether `get` may draw random numbers
---@field length? fun(index: integer): integer of a sample that is a sequence
---@field padding? rekindle.Padding

---The number that pads each tensor of a sample to the longest in its batch, nested like the sample.
---@alias rekindle.Padding { input: any, target: any }

---@alias rekindle.Transform fun(input: any, target: any): any, any

---@alias rekindle.Names { classes: any[]?, columns: string[]?, own_classes: any[]? }

---@class rekindle.Dataset
---@field classes? any[] the name of each class
---@field columns? string[] the name of each input of a CSV file
---@field source rekindle.Source
---@field package own_classes? any[] the original `classes`, in case a script replaces them
---@field package rebuild? fun(names: rekindle.Names): rekindle.Dataset makes it again, aligned
local Dataset = {}
Dataset.__index = Dataset

local dataset = {}

dataset.kind = options.kind("a dataset of rekindle.data", function(value)
  return getmetatable(value) == Dataset
end)

---@param source rekindle.Source
---@param like? rekindle.Names whose class and column names it takes
---@param rebuild? fun(names: rekindle.Names): rekindle.Dataset for one that is made of others
---@return rekindle.Dataset
function dataset.new(source, like, rebuild)
  source.name = source.name or function(index)
    return "sample " .. index
  end
  like = like or {}
  return setmetatable({
    source = source,
    classes = like.classes,
    columns = like.columns,
    own_classes = like.own_classes or like.classes,
    rebuild = rebuild,
  }, Dataset)
end

---Gives a source the lengths and padding of the one that its samples come from.
---@param source rekindle.Source
---@param origin rekindle.Source
---@param indices? torch.Tensor the index there of each sample; by default the same
---@return rekindle.Source source
local function with_lengths(source, origin, indices)
  local length = origin.length
  source.padding, source.length = origin.padding, length
  if length and indices then
    function source.length(index)
      return length(indices[index])
    end
  end
  return source
end

---@param caller string
---@param index any
---@param count integer
local function check_index(caller, index, count)
  if options.count.accepts(index) and index <= count then return end
  options.fail(caller, "there is no sample %s among %d", index, count)
end

---@return integer
function Dataset:size()
  return self.source.count
end

---@param index integer
---@return any input
---@return any target
function Dataset:get(index)
  check_index("dataset:get", index, self.source.count)
  return self.source.get(index)
end

---The types whose values a float may not hold.
local WIDE =
  { ["torch.DoubleTensor"] = true, ["torch.LongTensor"] = true, ["torch.IntTensor"] = true }

---A Lua number, like a Double, holds every whole number below this.
local EXACT = 2 ^ 53

---@param largest number the magnitude of a Long, as a Lua number
local function check_exact(largest)
  if largest < EXACT then return end
  error(("the whole number %.0f is past 2^53, and would not stay exact"):format(largest), 0)
end

---@param tensor torch.Tensor
---@return number
local function magnitude(tensor)
  return tensor:dim() > 0 and math.max(tensor:max(), -tensor:min()) or 0
end

---A copy that a transform may overwrite, in Float or Double.
---@param value any
---@return any
local function writable_copy(value)
  return tree.map(function(leaf)
    if not torch.isTensor(leaf) then return leaf end
    if torch.type(leaf) == "torch.LongTensor" then check_exact(magnitude(leaf)) end
    local class = WIDE[torch.type(leaf)] and torch.DoubleTensor or torch.FloatTensor
    return class(leaf:size()):copy(leaf)
  end, value)
end

---Converts a transformed integer tensor back to Long, if it still holds integers and a float would
---round them.
---@param value any
---@param original any
---@return any
local function restore_whole(value, original)
  local was_whole = WIDE[torch.type(original)] and torch.type(original) ~= "torch.DoubleTensor"
  if not was_whole or torch.type(value) ~= "torch.DoubleTensor" then return value end
  return magnitude(value) > 2 ^ 24 and value:long():double():equal(value) and value:long() or value
end

---One transform from a table of them, each for the item of the input that has its key. Pictures
---that share a map must stay aligned with it, so they get the same random numbers, and the map is
---moved once.
---@param by_key table<string|integer, rekindle.Transform>
---@param what string
---@return rekindle.Transform
local function for_items(by_key, what)
  local keys, transforms = sorted_keys(by_key), tablex.copy(by_key)
  local moves_maps, is_shared, agree = {}, maps.is_shared, maps.agree
  for _, key in ipairs(keys) do
    options.expect("dataset:map", ("%s[%s]"):format(what, key), by_key[key], options.callback)
    moves_maps[key] = maps.movers[by_key[key]]
  end
  local has_several_movers = tablex.size(moves_maps) > 1
  return function(input, target)
    local first -- the first picture to be moved: its key, and what went in and came out
    for _, key in ipairs(keys) do
      if type(input) ~= "table" or input[key] == nil then
        error(("%s is for the input '%s', but there is none"):format(what, key), 0)
      end
      local item = input[key]
      local new_item, new_target
      if moves_maps[key] and first and is_shared(first.target, first.item, item) then
        local moved
        torch.setRNGState(first.random)
        new_item, moved = transforms[key](item, first.target)
        if not agree(first.moved, moved) then
          local message = "%s: the inputs '%s' and '%s' share a map, but move it differently"
          error(message:format(what, first.key, key), 0)
        end
      elseif moves_maps[key] and has_several_movers and not first then
        first = { key = key, item = item, target = target, random = torch.getRNGState() }
        new_item, new_target = transforms[key](item, target)
        first.moved = new_target
      else
        new_item, new_target = transforms[key](item, target)
      end
      if new_item == nil then error(("%s[%s] returned nothing"):format(what, key), 0) end
      input[key], target = new_item, new_target or target
    end
    return input, target
  end
end

---The dataset with each sample passed through these functions in turn, whenever it is read.
---@param ... rekindle.Transform|table<string|integer, rekindle.Transform>
---@return rekindle.Dataset
function Dataset:map(...)
  local source, transforms = self.source, { ... }
  for i = 1, select("#", ...) do
    local what = "transform " .. i
    if torch.type(transforms[i]) == "table" then
      transforms[i] = for_items(transforms[i] --[[@as table]], what)
    end
    options.expect("dataset:map", what, transforms[i], options.callback)
  end
  local function get(index)
    local first_input, first_target = source.get(index)
    local input, target = writable_copy(first_input), writable_copy(first_target)
    for i, transform in ipairs(transforms) do
      local new_input, new_target = transform(input, target)
      if new_input == nil then error(("transform %d returned nothing"):format(i), 0) end
      input, target = new_input, new_target or target
    end
    return tree.map(restore_whole, input, first_input),
      tree.map(restore_whole, target, first_target)
  end
  local mapped = { count = source.count, get = get, name = source.name, is_random = true }
  return dataset.new(with_lengths(mapped, source), self, function(names)
    return self:alignedWith(names):map(unpack(transforms))
  end)
end

---@param indices integer[]|torch.Tensor
---@return rekindle.Dataset
function Dataset:subset(indices)
  local source = self.source
  if type(indices) == "table" then indices = torch.LongTensor(indices) end
  if not torch.isTensor(indices) or indices:dim() ~= 1 then
    options.fail("dataset:subset", "expected the numbers of one or more samples")
  end
  local chosen = indices:long():clone()
  check_index("dataset:subset", chosen:min(), source.count)
  check_index("dataset:subset", chosen:max(), source.count)
  local subset = {
    count = chosen:size(1),
    is_random = source.is_random,
    get = function(index)
      return source.get(chosen[index])
    end,
    name = function(index)
      return source.name(chosen[index])
    end,
  }
  return dataset.new(with_lengths(subset, source, chosen), self, function(names)
    return self:alignedWith(names):subset(chosen)
  end)
end

---The names that `alignedWith` goes by, in a plain table that can be saved.
---@return rekindle.Names
function Dataset:names()
  return { classes = self.own_classes or self.classes, columns = self.columns }
end

---The same samples, with the classes numbered and the columns ordered as in another dataset. Its
---transforms get those numbers too.
---@param names rekindle.Names such as the training set
---@return rekindle.Dataset
function Dataset:alignedWith(names)
  options.expect("dataset:alignedWith", "the argument", names, options.table)
  local source, convert, new_names =
    self.source, alignment.converter(self:names(), Dataset.names(names))
  if not convert then return self end
  -- Align before the transforms, unless a script set `classes` only on the transformed dataset.
  if self.rebuild and (self.own_classes or not self.classes) then return self.rebuild(names) end
  local function get(index)
    return convert(source.get(index))
  end
  local aligned =
    { count = source.count, get = get, name = source.name, is_random = source.is_random }
  return dataset.new(with_lengths(aligned, source), new_names)
end

---Divides the samples at random, in the same way for the same seed.
---@param fraction number of the samples that go to the first part
---@param seed? integer 1 by default
---@return rekindle.Dataset
---@return rekindle.Dataset
function Dataset:split(fraction, seed)
  local count = self:size()
  options.expect("dataset:split", "the fraction", fraction, options.amount)
  options.expect("dataset:split", "the seed", seed or 1, options.whole)
  local first = math.floor(fraction * count + 0.5)
  if first < 1 or first >= count then
    options.fail("dataset:split", "%g of %d samples leaves one part empty", fraction, count)
  end
  local order = random.permutation(count, random.mix(seed or 1))
  return self:subset((order:sub(1, first):sort())), self:subset((order:sub(first + 1, -1):sort()))
end

---A loader, whose `epoch` iterates over batches.
---@param settings? table see docs/data.md
---@return rekindle.Loader
function Dataset:batches(settings)
  return Loader.new(self.source, settings)
end

---The samples of several datasets, end to end.
---@param ... rekindle.Dataset
---@return rekindle.Dataset
function dataset.concat(...)
  local parts, sources, count, is_random = { ... }, {}, 0, false
  for i = 1, math.max(select("#", ...), 1) do
    local part = options.expect("data.concat", "argument " .. i, parts[i], dataset.kind)
    local classes, first_classes = part.classes, parts[1].classes
    if classes and first_classes then
      if table.concat(classes, "\0") ~= table.concat(first_classes, "\0") then
        options.fail("data.concat", "datasets 1 and %d have different classes", i)
      end
    end
    if not tablex.deepcompare(part.source.padding, parts[1].source.padding) then
      options.fail("data.concat", "datasets 1 and %d are padded differently", i)
    end
    part = part:alignedWith({ columns = parts[1].columns })
    sources[i], count, is_random =
      part.source, count + part:size(), is_random or part.source.is_random or false
  end
  local function route(field)
    return function(index)
      for _, source in ipairs(sources) do
        if index <= source.count then return source[field](index) end
        index = index - source.count
      end
    end
  end
  local source = { count = count, get = route("get"), name = route("name"), is_random = is_random }
  source.padding, source.length = sources[1].padding, sources[1].length and route("length")
  return dataset.new(source, parts[1], function(names)
    return dataset.concat(unpack(tablex.imap(Dataset.alignedWith, parts, names)))
  end)
end

---@param tensor? torch.Tensor
---@param index integer
---@return any
local function sample_at(tensor, index)
  local sample = tensor and tensor[index]
  local is_long = type(sample) == "number" and torch.type(tensor) == "torch.LongTensor"
  if is_long then check_exact(math.abs(sample)) end
  return sample
end

---@param value any a tensor, or any nesting of tables of them
---@param index integer
---@return any
local function slice(value, index)
  if not tree.is_branch(value) then return sample_at(value, index) end
  return tree.map(function(tensor)
    return sample_at(tensor, index)
  end, value)
end

---@param value any
---@param count? integer that of the tensors seen so far
---@return integer? count
local function common_length(value, count)
  tree.map(function(leaf)
    if not torch.isTensor(leaf) or leaf:dim() == 0 then
      local shown = torch.isTensor(leaf) and "an empty one" or torch.type(leaf)
      local hint = type(leaf) == "number" and ": torch.Tensor(list) makes one of a list" or ""
      options.fail("rekindle.data", "expected a tensor of samples, got %s%s", shown, hint)
    end
    if count and leaf:size(1) ~= count then
      local message = "the inputs and targets differ in length: %d samples and %d"
      options.fail("rekindle.data", message, count, leaf:size(1))
    end
    count = leaf:size(1)
  end, value)
  return count
end

---Samples along the first dimension of tensors, which are not copied.
---@param inputs nn.Value
---@param targets? nn.Value
---@return rekindle.Dataset
function dataset.tensors(inputs, targets)
  local count = common_length(inputs) or options.fail("data.tensors", "there are no inputs")
  return dataset.new({
    count = targets and common_length(targets, count) or count,
    get = function(index)
      return slice(inputs, index), slice(targets, index)
    end,
  })
end

---Samples that a function makes when they are needed.
---@param count integer
---@param get fun(index: integer): any, any the input and the target
---@return rekindle.Dataset
function dataset.generate(count, get)
  options.expect("data.generate", "the count", count, options.count)
  options.expect("data.generate", "the second argument", get, options.callback)
  return dataset.new({ count = count, get = get, is_random = true })
end

return dataset
