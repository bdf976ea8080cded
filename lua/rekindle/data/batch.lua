---Stacking samples into one batch, on any thread.
local math_random = require("rekindle.data.math_random")
local random = require("rekindle.data.random")
local torch = require("torch")
local tree = require("torch.support.tree")

---@class rekindle.Recipe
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
local function outline(sample)
  if torch.isTensor(sample) then return table.concat(sample:size():totable(), "x") end
  if type(sample) ~= "table" then return sample == nil and "nothing" or "a " .. type(sample) end
  local parts = {}
  for key, item in pairs(sample) do
    parts[#parts + 1] = ("%s = %s"):format(key, outline(item))
  end
  table.sort(parts)
  return "{" .. table.concat(parts, ", ") .. "}"
end

---@param a any
---@param b any
---@return boolean
local function alike(a, b)
  if type(a) ~= type(b) then return false end
  if torch.isTensor(a) then return torch.isTensor(b) and a:isSameSizeAs(b) end
  return type(a) ~= "table" or outline(a) == outline(b)
end

---Room for `count` samples like this one.
---@param recipe rekindle.Recipe
---@param spare any an earlier result, whose memory it uses
---@param sample any
---@param count integer
---@return nn.Value
local function make_room(recipe, spare, sample, count)
  if sample == nil then return nil end
  if torch.type(sample) == "table" then
    local rooms = {}
    for key, item in pairs(sample) do
      rooms[key] = make_room(recipe, type(spare) == "table" and spare[key], item, count)
    end
    return rooms
  end
  if type(sample) ~= "number" and not (torch.isTensor(sample) and sample:dim() > 0) then
    local message = "expected numbers, tensors with elements or tables of them, got %s"
    error(message:format(torch.type(sample)), 0)
  end
  local name = recipe.element .. "Tensor"
  if torch.type(spare) ~= "torch." .. name then
    spare = recipe.pinned and require("cutorch")["createCudaHost" .. name]() or torch[name]()
  end
  return spare:resize(count, unpack(type(sample) == "number" and {} or sample:size():totable()))
end

---For each tensor of a batch, the samples of whole numbers that its type cannot hold, by place.
---@alias rekindle.Misfits table<torch.Tensor, table<integer, number|torch.Tensor>>

local WIDE_INTEGERS = { ["torch.LongTensor"] = true, ["torch.IntTensor"] = true }

---@param room nn.Value
---@param place integer
---@param sample any
---@param misfits rekindle.Misfits
local function store(room, place, sample, misfits)
  local misfit
  if type(sample) == "number" then
    room[place] = sample
    misfit = sample % 1 == 0 and math.abs(sample) < 2 ^ 63 and room[place] ~= sample and sample
  elseif type(sample) == "table" then
    for key, item in pairs(sample) do
      store(room[key], place, item, misfits)
    end
  elseif sample then
    local stored = room:select(1, place):copy(sample)
    misfit = WIDE_INTEGERS[torch.type(sample)]
      and not stored:typeAs(sample):equal(sample)
      and sample:clone()
  end
  if not misfit then return end
  misfits[room] = misfits[room] or {}
  misfits[room][place] = misfit
end

---A LongTensor with the samples' own values, unless the other samples hold fractions.
---@param room torch.Tensor
---@param misfits table<integer, number|torch.Tensor>
---@return torch.Tensor
local function widen(room, misfits)
  local others = room:double():clone()
  for place in pairs(misfits) do
    others[place] = 0
  end
  local wide = others:long()
  if not wide:double():equal(others) then return room end
  for place, sample in pairs(misfits) do
    wide[place] = sample
  end
  return wide
end

---Each sample has random streams of its own, so it is the same whoever reads it, in any batch.
---The thread's own streams are left as they were.
---@param recipe rekindle.Recipe
---@param epoch integer
---@param indices torch.Tensor
---@param spare? rekindle.Batch one that is no longer needed
---@return rekindle.Batch
function batch.assemble(recipe, epoch, indices, spare)
  local source, count, result = recipe.source, indices:size(1), spare or {}
  local streams = source.draws and { torch = torch.getRNGState(), math = math_random.get() }
  local misfits, index = {}, indices[1]
  local first_input, first_target

  local function check(role, sample, first)
    if alike(sample, first) then return end
    local message = "its %s is %s, but that of %s is %s; scale, crop or pad them to one size"
    error(message:format(role, outline(sample), source.name(indices[1]), outline(first)), 0)
  end

  local ok, problem = pcall(function()
    for place = 1, count do
      index = indices[place]
      if streams then
        local seed = random.mix(recipe.seed, epoch, index)
        torch.manualSeed(seed)
        math.randomseed(seed + random.mix(seed, index) / 2 ^ 32)
      end
      local input, target = source.get(index)
      if input == nil then error("it has no input", 0) end
      if place == 1 then
        first_input, first_target = input, target
        result.input = make_room(recipe, result.input, input, count)
        result.target = make_room(recipe, result.target, target, count)
      end
      check("input", input, first_input)
      check("target", target, first_target)
      store(result.input, place, input, misfits)
      store(result.target, place, target, misfits)
    end
  end)
  if streams then
    torch.setRNGState(streams.torch)
    math_random.set(streams.math)
  end
  if not ok then return { problem = ("%s: %s"):format(source.name(index), problem) } end
  if not next(misfits) then return result end
  return tree.map(function(room)
    return misfits[room] and widen(room, misfits[room]) or room
  end, result)
end

return batch
