---Runs the shape pass at several values of the free sizes. A file must hold for any of them, so
---each node must convert to the same operators in all these probes.
local Graph = require("onnx.Graph")
local convert = require("onnx.convert")
local differs_when_smallest = require("onnx.smallest")
local nn = require("nn")
local shape_pass = require("nn.shapes.pass")
local tree = require("torch.support.tree")

local probes = {}

---@class onnx.Probe
---@field pass nn.ShapePass
---@field graph onnx.Graph
---@field sizes table<string, integer> of each free size
---@field names table<integer, string> of the values of the pass, in the ONNX graph
---@field searches? boolean in the first probe, whether a size depends on the input's values

---Many numbers divide the first two of these, and the others leave remainders.
local LARGE = { 720, 1440, 1441, 1447 }

---A row gives the first free size, and how much larger each next one is. While one size is large
---the others take turns from these rows, since the time for attention grows with their product.
local MODERATE = { { 96, 96 }, { 288, 192 } }

---For a model that takes too few of those: all sizes large, multiples of 896, and then small ones.
local SPARE = {
  { { 720, 1440 }, { 1440, 2160 }, { 1441, 722 }, { 1447, 1451 } },
  { { 896, 1792 }, { 1792, 2688 } },
  { { 24, 48 }, { 48, 72 }, { 49, 26 } },
}

---In place of a shape, this stands for the layout of a padded batch.
probes.LENGTHS = "lengths"

---Trees whose leaves are lists of sizes, or LENGTHS.
probes.shapes = tree.with({
  is_branch = function(value)
    if value == probes.LENGTHS then return false end
    if type(value) ~= "table" then error("expected a list of sizes, got " .. tostring(value), 0) end
    return type(value[1]) ~= "number" and type(value[1]) ~= "string"
  end,
})

---@param shapes table
---@return string[] names of the free sizes
---@return boolean is_padded
local function free_sizes(shapes)
  local names, seen, is_padded = {}, {}, false
  for _, shape in ipairs(probes.shapes.leaves(shapes)) do
    is_padded = is_padded or shape == probes.LENGTHS
    for _, size in ipairs(shape == probes.LENGTHS and {} or shape) do
      if type(size) == "string" and not seen[size] then
        names[#names + 1], seen[size] = size, true
      end
    end
  end
  return names, is_padded
end

---The shapes of one probe.
---@param shapes table
---@param sizes table<string, integer>
---@param padding integer how many steps of each sequence are padding
---@return table
local function with_sizes(shapes, sizes, padding)
  local last
  return probes.shapes.map(function(shape)
    if shape ~= probes.LENGTHS then
      last = {}
      for d, size in ipairs(shape) do
        last[d] = sizes[size] or size
      end
      return last
    end
    if not (last and last[2]) then
      error('"lengths" must follow a shape of time x batch x ...', 0)
    end
    local lengths = {}
    for s = 1, last[2] do
      lengths[s] = math.max(last[1] - padding, 1)
    end
    return nn.SequenceLayout(lengths, last[1])
  end, shapes)
end

---@param found onnx.Probe[]
---@param names string[]
---@return boolean
local function each_varies(found, names)
  for _, name in ipairs(names) do
    local varies = false
    for _, probe in ipairs(found) do
      varies = varies or probe.sizes[name] ~= found[1].sizes[name]
    end
    if not varies then return false end
  end
  return true
end

---@param model table
---@param shapes table
---@return onnx.Probe[]
function probes.make(model, shapes)
  local found, failure, refusal = {}, nil, nil
  local names, is_padded = free_sizes(shapes)
  local function accept(module)
    refusal = convert.refusal(model, module)
    if refusal then error(refusal, 0) end
  end
  -- What a layer such as nn.NonZero finds is a free size too. No two of these counts are equal.
  local searches, tries = 0, 0
  local function count()
    searches = searches + 1
    return 60 * (6 + searches) + (tries % 3 == 0 and 1 or 0)
  end
  local function try(row, large, size)
    local sizes, words = {}, {}
    for k, name in ipairs(names) do
      sizes[name] = name == large and size or row[1] + (k - 1) * row[2]
      words[k] = ("%s = %d"):format(name, sizes[name])
    end
    local caller = words[1] and "cannot convert the model for " .. table.concat(words, ", ")
    local given = with_sizes(shapes, sizes, #found % 2)
    tries = tries + 1
    local how = { accept = accept, count = count }
    local ok, pass = pcall(shape_pass, caller or "onnx.export", model, given, how)
    if refusal then error(refusal, 0) end
    failure = failure or not ok and pass
    found[#found + 1] = ok and { pass = pass, graph = Graph.new(), sizes = sizes, names = {} }
      or nil
  end
  for _, name in ipairs(names) do
    for i, size in ipairs(LARGE) do
      try(MODERATE[1 + i % 2], name, size)
    end
  end
  for _ = 1, names[1] and 0 or is_padded and 2 or 1 do
    try({})
  end
  for _ = 1, searches > 0 and not names[1] and 2 or 0 do
    try({})
  end
  for _, rows in ipairs(SPARE) do
    for _, row in ipairs(each_varies(found, names) and {} or rows) do
      try(row)
    end
  end
  if failure and searches > 0 then
    failure = "cannot convert the model for every count of elements that it may find: " .. failure
  end
  if found[1] then found[1].searches = searches > 0 end
  return found[searches > 0 and 2 or 1] and each_varies(found, names) and found or error(failure, 0)
end

---The pass for the smallest size that the model takes, from `least` to `most`.
---@param model table
---@param shapes table
---@param sizes_for fun(size: integer): table<string, integer>
---@param least integer
---@param most integer
---@param count? integer of what each search finds; many by default
---@return nn.ShapePass?
---@return integer? size
local function smallest_pass(model, shapes, sizes_for, least, most, count)
  local how = {}
  function how.count()
    return count or LARGE[1]
  end
  for size = least, most do
    local given = with_sizes(shapes, sizes_for(size), 0)
    local ok, pass = pcall(shape_pass, "onnx.export", model, given, how)
    if ok then return pass, size end
  end
end

---Refuses a model whose file would be wrong when one of its free sizes is as small as it can be.
---@param model table
---@param shapes table
---@param usual onnx.Probe which has been converted
function probes.check_smallest(model, shapes, usual)
  local single = usual.searches
    and smallest_pass(model, shapes, function()
      return usual.sizes
    end, 1, 1, 1)
  local dropper = single
    and differs_when_smallest(model, usual.pass.graph, single.graph, function() end)
  if dropper then convert.refuse(dropper, "it drops a dimension when one element is found") end
  for _, name in ipairs((free_sizes(shapes))) do
    local small, least = smallest_pass(model, shapes, function(size)
      return setmetatable({ [name] = size }, { __index = usual.sizes })
    end, 1, usual.sizes[name])
    -- To run the model, the other sizes must be small too.
    local function runnable()
      return smallest_pass(model, shapes, function(size)
        local sizes = {}
        for other in pairs(usual.sizes) do
          sizes[other] = other == name and least or size
        end
        return sizes
      end, 3, LARGE[1])
    end
    local node = small and differs_when_smallest(model, usual.pass.graph, small.graph, runnable)
    if node then
      local reason = "for %s = %d it drops a dimension, which changes the result; use a fixed size "
        .. "in place of %s, or call setNumInputDims"
      convert.refuse(node, reason:format(name, least, name))
    end
  end
end

return probes
