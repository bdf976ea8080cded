---Times inference at batch 1 with pretrained models.
---usage: th pretrained.lua [--compile] [--seconds S] [resnet18 | gpt2-prompt | gpt2-token ...]
---Prints `workload<TAB>mode<TAB>milliseconds`. gpt2-prompt is the time to the first token after a
---prompt of 32, and gpt2-token that of each further one, from the cache.
local nn = require("nn")
local paths = require("paths")
local pretrained = require("rekindle.pretrained")
local torch = require("torch")

local milliseconds = paths.dofile("timing.lua")

torch.setdefaulttensortype("torch.FloatTensor")

local seconds, mode, names = 2, "eager", {}
for i, word in ipairs(arg) do
  if arg[i - 1] == "--seconds" then
    seconds = assert(tonumber(word), "--seconds needs a number")
  elseif word == "--compile" then
    mode = "compile"
  elseif word ~= "--seconds" then
    names[#names + 1] = word
  end
end

---@param net nn.Module
---@return any
local function prepared(net)
  return mode == "compile" and nn.compile(net) or net
end

local PROMPT, LONGEST = torch.LongTensor():range(1001, 1032):view(1, -1), 256
local language_model

---DistilGPT2, with the logits of only the last token.
---@return nn.Module
local function load_gpt2()
  local model = pretrained.load("distilbert/distilgpt2").model
  model:insert(nn.Select(2, -1), "transformer.ln_f", "lm_head")
  return prepared(model:remember("eval", LONGEST))
end

---@param is_cached boolean
---@return function
local function gpt2_step(is_cached)
  language_model = language_model or load_gpt2()
  local prompt = { ids = PROMPT, mask = PROMPT:gt(0) }
  local token = { ids = PROMPT:narrow(2, 1, 1), mask = torch.ByteTensor({ { 1 } }) }
  local seen = LONGEST
  return function()
    if is_cached and seen < LONGEST then
      language_model:forward(token)
      seen = seen + 1
    else
      language_model:forget():forward(prompt)
      seen = PROMPT:size(2)
    end
  end
end

---@param name string
---@return function
local function make_step(name)
  if name == "gpt2-prompt" or name == "gpt2-token" then return gpt2_step(name == "gpt2-token") end
  assert(name == "resnet18", "no such workload: " .. name)
  local net, x =
    prepared(pretrained.load("timm/resnet18.a1_in1k").model), torch.randn(1, 3, 224, 224)
  return function()
    net:forward(x)
  end
end

for _, name in ipairs(#names > 0 and names or { "resnet18", "gpt2-prompt", "gpt2-token" }) do
  print(("%s\t%s\t%.4f"):format(name, mode, milliseconds(make_step(name), seconds)))
end
