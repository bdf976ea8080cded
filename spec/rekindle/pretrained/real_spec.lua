-- Published models, against what recorded/real.py printed. They are skipped without a connection.
local agree = require("spec.support.checkpoints").agree
local paths = require("paths")
local pretrained = require("rekindle.pretrained")
local sorted_keys = require("torch.support.sorted_keys")
local torch = require("torch")

local cases = pretrained.hub.open(paths.thisfile("recorded")):json("real.json")
local shared = cases.shared
cases.shared = nil

local function with_model(name, settings, check)
  local ok, loaded = pcall(pretrained.load, name, settings)
  if not ok and loaded:find("^cannot download") then return pending(loaded) end
  check(ok and loaded or error(loaded))
end

local function picture()
  local counts = torch.DoubleTensor():range(1, 3 * 300 * 401)
  return counts:div(7):floor():mul(3):remainder(256):byte():view(3, 300, 401)
end

describe("published models #pretrained", function()
  for _, name in ipairs(sorted_keys(cases)) do
    local case = cases[name]
    it(name .. " gives the recorded results", function()
      with_model(name, nil, function(loaded)
        local items = case.is_image and picture() or shared.texts
        if case.embed then agree(case.embed, loaded:embed(items)) end
        if case.classify then agree(case.classify, loaded:classify(items)) end
        if case.forward then
          agree(case.forward, loaded.model:forward(loaded.tokenizer:encodeBatch({ shared.prompt })))
        end
        if case.greedy then
          local prompt = loaded.tokenizer.chatTemplate and shared.messages or shared.prompt
          assert.equal(case.greedy, loaded:generate(prompt, { maxTokens = 24 }))
        end
      end)
    end)
  end

  it("a checkpoint in bf16 says the same when it is held so", function()
    local name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    with_model(name, { weights = "bf16" }, function(loaded)
      assert.equal(cases[name].greedy, loaded:generate(shared.messages, { maxTokens = 24 }))
    end)
  end)
end)
