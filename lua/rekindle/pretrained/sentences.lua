---One vector for each text, as the files of sentence-transformers say. Without them, it is the mean
---of the tokens' vectors.
local config = require("rekindle.pretrained.config")
local nn = require("nn")
local options = require("rekindle.options")
local safetensors = require("safetensors")
local tokens = require("rekindle.tokens")
local torch = require("torch")

local sentences = {}

local STRIP = tokens.pipeline({ { kind = "strip", left = true, right = true } })
local LOWERCASE = tokens.pipeline({ { kind = "rule", rule = "lowercase" } })

---@class pretrained.SentenceSteps
---@field modes string[] the poolings, whose results are joined
---@field after nn.Sequential what follows them
---@field max_length? integer
---@field lowercases? boolean
---@field prompt string comes before each text

---@param x torch.Tensor time x size
---@return torch.Tensor
local function weighted_mean(x)
  local weights = torch.FloatTensor():range(1, x:size(1))
  return torch.mv(x:t(), weights:div(weights:sum()))
end

---Of the time x size vectors of one text, in the order in which their results are joined.
-- stylua: ignore
local POOLINGS = {
  { "cls_token", function(x) return x[1] end },
  { "max_tokens", function(x) return x:max(1)[1] end },
  { "mean_tokens", function(x) return x:mean(1)[1] end },
  { "mean_sqrt_len_tokens", function(x) return x:sum(1)[1]:div(math.sqrt(x:size(1))) end },
  { "weightedmean_tokens", weighted_mean },
  { "lasttoken", function(x) return x[x:size(1)] end },
}

local POOLING_RULES = { include_prompt = config.flag(true) }
---One pooling may also be named by `pooling_mode`.
local BY_NAME = {
  cls = "cls_token",
  max = "max_tokens",
  mean = "mean_tokens",
  mean_sqrt_len_tokens = "mean_sqrt_len_tokens",
  weightedmean = "weightedmean_tokens",
  lasttoken = "lasttoken",
}
POOLING_RULES.pooling_mode = { config.key_of(BY_NAME)[1] }
for _, pooling in ipairs(POOLINGS) do
  POOLING_RULES["pooling_mode_" .. pooling[1]] = config.flag(pooling[1] == "mean_tokens")
end

local ACTIVATIONS = {
  ["torch.nn.modules.activation.Tanh"] = nn.Tanh,
  ["torch.nn.modules.activation.ReLU"] = nn.ReLU,
  ["torch.nn.modules.activation.GELU"] = nn.GELU,
  ["torch.nn.modules.linear.Identity"] = nn.Identity,
}
local DENSE_RULES =
  { activation_function = config.key_of(ACTIVATIONS, "torch.nn.modules.activation.Tanh") }
local MODULE_RULES =
  { type = { options.string, required = true }, path = { options.string, required = true } }

---Adds a module of modules.json to the steps. `read` gives the settings in a JSON file.
---@type table<string, fun(steps: table, folder: string, read: function, keep: function)>
local MODULES = {}

function MODULES.Pooling(steps, folder, read)
  local given = read(folder .. "/config.json", POOLING_RULES)
  steps.modes = {}
  for _, pooling in ipairs(POOLINGS) do
    if given["pooling_mode_" .. pooling[1]] then table.insert(steps.modes, pooling[1]) end
  end
  steps.modes = given.pooling_mode and { BY_NAME[given.pooling_mode] } or steps.modes
  if not steps.modes[1] then options.fail(folder .. "/config.json", "it names no pooling") end
  if not given.include_prompt and steps.prompt ~= "" then
    options.fail(
      folder .. "/config.json",
      "leaving the prompt out, by include_prompt, is not supported"
    )
  end
end

function MODULES.Normalize(steps)
  steps.after:add(nn.Normalize(2, 1e-24))
end

function MODULES.Dense(steps, folder, read, keep)
  local given = read(folder .. "/config.json", DENSE_RULES)
  local tensors = safetensors.load(keep(folder .. "/model.safetensors"))
  local weight = tensors["linear.weight"]
  if not weight or weight:dim() ~= 2 then
    options.fail(folder, "there is no matrix linear.weight")
  end
  local linear = nn.Linear(weight:size(2), weight:size(1), tensors["linear.bias"] ~= nil)
  nn.Sequential():add(linear:setName("linear")):loadStateDict(tensors)
  steps.after:add(linear):add(ACTIVATIONS[given.activation_function]())
end

---@param files pretrained.Repository
---@param keep fun(name: string): string notes a file for saving, and gives its path
---@return pretrained.SentenceSteps
function sentences.read(files, keep)
  local steps =
    { modes = { "mean_tokens" }, after = nn.Sequential():add(nn.Identity()), prompt = "" }
  if not files:find("modules.json") then return steps end
  local function read(name, rules, is_optional)
    if is_optional and not files:find(name) then return config.read(name, {}, rules) end
    keep(name)
    return config.read(name, files:json(name), rules)
  end

  local rules = { max_seq_length = config.size(), do_lower_case = config.flag(false) }
  local given = read("sentence_bert_config.json", rules, true)
  steps.max_length, steps.lowercases = given.max_seq_length, given.do_lower_case
  local name = "config_sentence_transformers.json"
  rules = { prompts = { options.table, {} }, default_prompt_name = { options.string } }
  rules.truncate_dim = config.absent
  given = read(name, rules, true)
  if given.default_prompt_name then
    local prompt = given.prompts[given.default_prompt_name]
    steps.prompt = options.expect(name, "the default prompt", prompt, options.string)
  end

  keep("modules.json")
  for i, entry in ipairs(files:json("modules.json")) do
    local module = config.read("modules.json", entry, MODULE_RULES)
    local kind = module.type:match("^sentence_transformers%..*%.(%w+)$")
    if i == 1 and kind == "Transformer" and module.path == "" then
      kind = nil
    elseif i == 1 or not MODULES[kind] or (i == 2) ~= (kind == "Pooling") then
      local message = "module %d, a %s in '%s', is not supported there"
      options.fail("modules.json", message, i, module.type, module.path)
    end
    if kind then MODULES[kind](steps, module.path, read, keep) end
  end
  return steps
end

---A text as the tokenizer is to see it.
---@param steps pretrained.SentenceSteps
---@param text string
---@return string
function sentences.prepare(steps, text)
  text = STRIP:rewrite(steps.prompt .. text)
  return steps.lowercases and LOWERCASE:rewrite(text) or text
end

---@param steps pretrained.SentenceSteps
---@param hidden torch.Tensor batch x time x size floats, padded on the right
---@param lengths torch.Tensor
---@return torch.Tensor batch x width
function sentences.pool(steps, hidden, lengths)
  local pooled = torch.FloatTensor(hidden:size(1), #steps.modes, hidden:size(3))
  for i = 1, hidden:size(1) do
    local vectors, place = hidden[i]:narrow(1, 1, lengths[i]), 1
    for _, pooling in ipairs(POOLINGS) do
      if pooling[1] == steps.modes[place] then
        pooled[i][place], place = pooling[2](vectors), place + 1
      end
    end
  end
  return steps.after:float():forward(pooled:view(hidden:size(1), -1))
end

return sentences
