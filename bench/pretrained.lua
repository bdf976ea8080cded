---Times inference at batch 1 with the pretrained examples, on their real weights.
---usage: th pretrained.lua [--compile] [--seconds S] [resnet18 | gpt2-prompt | gpt2-token ...]
---Prints `workload<TAB>mode<TAB>milliseconds`. gpt2-prompt is the time to the first token after a
---prompt of 32, and gpt2-token that of each further one, from the cache.
local nn = require("nn")
local paths = require("paths")
local torch = require("torch")

local gpt2 = paths.dofile("../examples/pretrained/gpt2.lua")
local milliseconds = paths.dofile("timing.lua")
local resnet = paths.dofile("../examples/pretrained/resnet.lua")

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

local PROMPT, LONGEST = torch.range(1000, 1031):totable(), 256
local language_model

---@param is_cached boolean
---@return function
local function gpt2_step(is_cached)
  language_model = language_model or prepared((gpt2.load("distilbert/distilgpt2")))
  local seen = LONGEST
  return function()
    if is_cached and seen < LONGEST then
      gpt2.feed(language_model, { 1000 }, seen)
      seen = seen + 1
    else
      gpt2.feed(language_model:forget(), PROMPT, 0)
      seen = #PROMPT
    end
  end
end

---@param name string
---@return function
local function make_step(name)
  if name == "gpt2-prompt" or name == "gpt2-token" then return gpt2_step(name == "gpt2-token") end
  assert(name == "resnet18", "no such workload: " .. name)
  local net, x = prepared((resnet.load("timm/resnet18.a1_in1k"))), torch.randn(1, 3, 224, 224)
  return function()
    net:forward(x)
  end
end

for _, name in ipairs(#names > 0 and names or { "resnet18", "gpt2-prompt", "gpt2-token" }) do
  print(("%s\t%s\t%.4f"):format(name, mode, milliseconds(make_step(name), seconds)))
end
