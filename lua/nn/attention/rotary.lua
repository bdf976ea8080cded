---The frequencies of rotary position embedding, and the ways to scale them for longer contexts.
---Pair `i` of a head's features, from 0, turns by `base ^ (-2 i / size)` radians at each step.
local options = require("rekindle.options")
local sorted_keys = require("torch.support.sorted_keys")
local torch = require("torch")

local rotary = {}

local POSITIVE, REQUIRED = { options.positive }, { options.positive, required = true }

---@param x number
---@return number
local function clamp_to_unit(x)
  return math.min(math.max(x, 0), 1)
end

---@class nn.RotaryScaling
---@field rules table of its settings, beside `factor`
---@field slowed? fun(settings: table, pair: integer, frequency: number, shape: table): number how
---much of a frequency is divided by the factor, from 0 to 1
---@field apply? fun(settings: table, module: table) sets other fields

---By the names, and with the settings, of `rope_scaling` in Hugging Face's configurations.
---@type table<string, nn.RotaryScaling>
local SCALINGS = {}

SCALINGS.linear = {
  rules = {},
  slowed = function()
    return 1
  end,
}

-- The C layer raises the base, since that depends on the number of keys.
SCALINGS.dynamic = {
  rules = { original_max_position_embeddings = { options.count, required = true } },
  apply = function(settings, module)
    module.stretch, module.stretchAfter = settings.factor, settings.original_max_position_embeddings
  end,
}

-- Pairs that turn often within the original context stay as they are, and slow ones are scaled.
SCALINGS.llama3 = {
  rules = {
    original_max_position_embeddings = REQUIRED,
    low_freq_factor = REQUIRED,
    high_freq_factor = REQUIRED,
  },
  slowed = function(settings, _, frequency)
    local turns = settings.original_max_position_embeddings * frequency / (2 * math.pi)
    local few, many = settings.low_freq_factor, settings.high_freq_factor
    if turns >= many then return 0 end
    return turns <= few and 1 or (many - turns) / (many - few)
  end,
}

-- YaRN (Peng et al., 2023) does the same with a ramp over the pairs, and sharpens the scores.
SCALINGS.yarn = {
  rules = {
    original_max_position_embeddings = REQUIRED,
    beta_fast = { options.positive, 32 },
    beta_slow = { options.positive, 1 },
    truncate = { options.boolean, true },
    attention_factor = POSITIVE,
    mscale = POSITIVE,
    mscale_all_dim = POSITIVE,
  },
  slowed = function(settings, pair, _, shape)
    local function pair_that_turns(turns)
      local steps_a_radian = settings.original_max_position_embeddings / (2 * math.pi * turns)
      return shape.size / 2 * math.log(steps_a_radian) / math.log(shape.base)
    end
    local first, last = pair_that_turns(settings.beta_fast), pair_that_turns(settings.beta_slow)
    if settings.truncate then
      first, last = math.floor(first), math.ceil(last)
    end
    first, last = math.max(first, 0), math.min(last, shape.size - 1)
    return clamp_to_unit((pair - first) / (last == first and 0.001 or last - first))
  end,
  apply = function(settings, module)
    local growth = 0.1 * math.log(math.max(settings.factor, 1))
    local own, shared = settings.mscale, settings.mscale_all_dim
    module.rotaryGain = settings.attention_factor
      or own and shared and (1 + growth * own) / (1 + growth * shared)
      or 1 + growth
  end,
}

---@param caller string
---@param given? table
---@return nn.RotaryScaling
---@return table settings
local function read_scaling(caller, given)
  local kind = given and (given.rope_type or given.type) or "default"
  local rules = { rope_type = { options.string }, type = { options.string } }
  if kind == "default" then return { rules = rules }, options.read(caller, given, rules) end
  local scaling = SCALINGS[kind]
  if not scaling then
    local known = table.concat(sorted_keys(SCALINGS), ", ")
    options.fail(caller, "there is no scaling '%s'; there are %s", tostring(kind), known)
  end
  rules.factor = REQUIRED
  for name, rule in pairs(scaling.rules) do
    rules[name] = rule
  end
  return scaling, options.read(caller, given, rules)
end

local EVEN = options.kind("an even number from 2", function(size)
  return options.count.accepts(size) and size % 2 == 0
end)

local NUMBERS = options.kind("a list of numbers", function(list)
  for _, item in ipairs(torch.type(list) == "table" and list or {}) do
    if type(item) ~= "number" then return false end
  end
  return torch.type(list) == "table" and #list > 0
end)

---@class nn.RotaryOptions
---@field size? integer how many of a head's features are rotated
---@field base? number 10000 by default
---@field scaling? table
---@field frequencies? number[] one for each pair, in place of those three
---@field interleaved? boolean a pair is two neighbours, and not a feature of each half

---Sets the fields that the C layer reads.
---@param module table
---@param given nn.RotaryOptions
---@param head_size? integer the default of `size`
function rotary.set_up(module, given, head_size)
  local caller = torch.type(module) .. ", rotary"
  local rules = { interleaved = { options.boolean }, frequencies = { NUMBERS } }
  if not given.frequencies then
    rules.size = { EVEN, head_size, required = not head_size }
    rules.base, rules.scaling = { options.positive, 10000 }, { options.table }
  end
  local shape = options.read(caller, given, rules)
  local list = shape.frequencies or {}
  if not shape.frequencies then
    local scaling, settings = read_scaling(caller, shape.scaling)
    for pair = 0, options.expect(caller, "size", shape.size, EVEN) / 2 - 1 do
      local frequency = shape.base ^ (-2 * pair / shape.size)
      local slowed = scaling.slowed and scaling.slowed(settings, pair, frequency, shape) or 0
      list[pair + 1] = frequency * (1 - slowed + slowed / (settings.factor or 1))
    end
    if scaling.apply then scaling.apply(settings, module) end
  end
  module.frequencies, module.interleaved = torch.DoubleTensor(list), shape.interleaved
end

return rotary
