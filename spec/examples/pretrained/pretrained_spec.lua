-- The real models against recorded.json, which record.py wrote from timm and transformers.
local hub = require("rekindle.pretrained.hub")
local paths = require("paths")
local torch = require("torch")

local EXAMPLES = paths.thisfile("../../../examples/pretrained") .. "/"
local RESNET, GPT2 = "timm/resnet18.a1_in1k", "distilbert/distilgpt2"

local recorded = hub.open(paths.thisfile(".")):json("recorded.json")

local unavailable = {}

-- Why the model's files are neither cached nor to be downloaded, if so.
local function lack_of(model, ...)
  local files = hub.open(model)
  for _, file in ipairs({ "config.json", ... }) do
    if not unavailable[model] then
      local ok, cause = pcall(files.path, files, file)
      if not ok and not cause:find("^cannot download") then error(cause) end
      unavailable[model] = not ok and cause
    end
  end
  return unavailable[model]
end

local function it_with(model, needed, name, body)
  it(name, function()
    local cause = lack_of(model, unpack(needed))
    if cause then return pending(cause) end
    body()
  end)
end

local function from_one(ids)
  return torch.LongTensor(ids):add(1):totable()
end

local function agree(expected, logits)
  for i, value in ipairs(expected.values) do
    assert.near(value, logits[1 + (i - 1) * expected.step], 1e-3)
  end
  assert.equal(expected.best + 1, select(2, logits:max(1))[1])
end

describe("pretrained models #pretrained", function()
  local default_type = torch.getdefaulttensortype()
  before_each(function()
    torch.setdefaulttensortype("torch.FloatTensor")
  end)
  after_each(function()
    torch.setdefaulttensortype(default_type)
  end)

  it_with(RESNET, { "model.safetensors" }, "resnet18 gives timm's logits", function()
    local waves = torch.DoubleTensor():range(1, 3 * 224 * 224):pow(1.5):mul(1e-3):sin()
    local net = dofile(EXAMPLES .. "resnet.lua").load(RESNET)
    agree(recorded.resnet18, net:forward(waves:float():view(1, 3, 224, 224))[1])
  end)

  it_with(GPT2, { "tokenizer.json" }, "GPT-2's tokens are Hugging Face's", function()
    local tokenizer = require("rekindle.pretrained").tokenizer(GPT2)
    for _, case in ipairs(recorded.tokens) do
      assert.same(from_one(case[2]), tokenizer:encode(case[1]))
      assert.equal(case[1], tokenizer:decode(from_one(case[2]), { skipSpecialTokens = false }))
    end
  end)

  it_with(GPT2, { "model.safetensors" }, "distilgpt2 gives transformers' logits", function()
    local gpt2 = dofile(EXAMPLES .. "gpt2.lua")
    local net, ids = gpt2.load(GPT2), from_one(recorded.greedy)
    local logits = gpt2.feed(net, { unpack(ids, 1, 5) }, 0)
    agree(recorded.after_prompt, logits)
    for i = 6, #ids do
      assert.equal(ids[i], select(2, logits:max(1))[1])
      logits = gpt2.feed(net, { ids[i] }, i - 1)
    end
    agree(recorded.after_greedy, logits)
    agree(recorded.after_greedy, gpt2.feed(net:forget(), ids, 0))
  end)
end)
