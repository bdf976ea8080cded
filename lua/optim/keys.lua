-- Finds the keys of a config that were meant as settings, but that the method would never read.
-- Not every unknown key is one: a config is often the state too, and scripts add keys of their own.
local sorted_keys = require("torch.support.sorted_keys")
local spelling = require("torch.support.spelling")

local keys = {}

---Names that PyTorch or habit gives to a setting, and ours. False stands for one that we lack.
---@type table<string, string|false>
local FOREIGN = {
  lr = "learningRate",
  wd = "weightDecay",
  betas = "beta1",
  lambd = "lambda",
  etas = "etaminus",
  step_sizes = "stepsizemin",
  history_size = "nCorrection",
  tolerance_grad = "tolFun",
  tolerance_change = "tolX",
  line_search_fn = "lineSearch",
  amsgrad = false,
  centered = false,
  maximize = false,
  decoupled_weight_decay = false,
  initial_accumulator_value = false,
}

---Two names of one setting. Torch7's methods disagree, so each takes both.
keys.SYNONYMS = { eps = "epsilon", epsilon = "eps" }

---@type table<string, boolean>
local of_any_method = {}

---@class optim.Doubt
---@field meant string[] the method's own settings that the key resembles
---@field told? boolean

---What there is to say against a key, if anything.
---@param key any
---@param defaults optim.Defaults
---@return optim.Doubt|false
local function doubt_of(key, defaults)
  if type(key) ~= "string" or defaults[key] or defaults[keys.SYNONYMS[key]] then return false end
  local meant = defaults[FOREIGN[key]] and { FOREIGN[key] } or spelling.near(key, defaults)
  local is_setting = of_any_method[key] and key ~= "verbose" or FOREIGN[key] ~= nil
  return (meant[1] or is_setting) and { meant = meant } or false
end

---@param call optim.Call
---@param key string
---@param value any
---@param doubt optim.Doubt
---@param strict? boolean
local function judge(call, key, value, doubt, strict)
  for _, name in ipairs(doubt.meant) do
    -- Beside the real setting, a similar key is the script's own.
    if call:setting(name) ~= nil or value == call.defaults[name] then return end
  end
  if doubt.meant[1] then
    call:fail("there is no setting '%s'; did you mean '%s'?", key, doubt.meant[1])
  end
  if doubt.told or not value or value == 0 then return end
  if strict or FOREIGN[key] == false then
    local names = table.concat(sorted_keys(call.defaults), ", ")
    call:fail("there is no setting '%s'; there are %s", key, names)
  end
  doubt.told = true
  local note = "optim.%s has no setting '%s', which is left for other methods\n"
  io.stderr:write(note:format(call.name, key))
end

---Makes the check of one method's configs. It refuses misspelt and foreign settings. Another
---method's setting is only reported, once, as Torch7's programs fill one table for all methods.
---@param defaults optim.Defaults
---@param strict? boolean whether to refuse those too, in a method that Torch7 never had
---@return fun(call: optim.Call)
function keys.checker(defaults, strict)
  for name in pairs(defaults) do
    of_any_method[name] = true
  end
  local doubts = {}
  return function(call)
    for key, value in pairs(call.config) do
      if doubts[key] == nil then doubts[key] = doubt_of(key, defaults) end
      if doubts[key] then judge(call, key, value, doubts[key], strict) end
    end
  end
end

return keys
