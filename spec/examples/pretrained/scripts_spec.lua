-- The scripts on small models in local folders, which need no download.
local checkpoints = require("spec.support.checkpoints")
local cjson = require("cjson")
local files = require("spec.support.files")
local image = require("image")
local paths = require("paths")
local pretrained = require("rekindle.pretrained")
local safetensors = require("safetensors")
local shell = require("spec.support.shell")
local torch = require("torch")

local EXAMPLES = paths.thisfile("../../../examples/pretrained") .. "/"

local folder

local function run(script, words)
  return files.shell("cd %s && %s %s " .. words, folder, shell.th, EXAMPLES .. script)
end

-- Four tokens and no layers. Each position's embedding points at the token that is to follow it.
local function write_language_model()
  local config = { model_type = "gpt2", n_layer = 0, n_embd = 4, vocab_size = 4, n_positions = 4 }
  config.layer_norm_epsilon, config.eos_token_id = 1e-5, 3
  files.write(folder .. "/config.json", cjson.encode(config))
  files.write(folder .. "/vocab.json", '\239\187\191{"a":0,"Ġ":1,"Ġa":2,"<|endoftext|>":3}')
  files.write(folder .. "/merges.txt", "#version: 0.2\r\nĠ a\r\n")
  safetensors.save(folder .. "/model.safetensors", {
    ["wte.weight"] = torch.eye(4),
    ["wpe.weight"] = torch.eye(4):index(1, torch.LongTensor({ 3, 1, 3, 4 })):mul(10),
    ["ln_f.weight"] = torch.ones(4),
    ["ln_f.bias"] = torch.zeros(4),
  })
end

describe("the pretrained examples", function()
  before_each(function()
    folder = files.new_folder()
  end)
  after_each(function()
    files.remove_folder(folder)
  end)

  it("fine-tune a ResNet on a folder, and classify with the result", function()
    torch.manualSeed(1)
    local start = pretrained.load(checkpoints.write("resnet-classes", folder))
    start.model:training()
    start.model:apply(function(module)
      module.momentum = 1 -- A pretrained network has statistics that suit its weights.
    end)
    start.model:forward(torch.randn(16, 3, 1, 1):float():expand(16, 3, 16, 16))
    start:save(folder .. "/start")
    for channel, class in ipairs({ "red", "green" }) do
      paths.mkdir(folder .. "/set/" .. class)
      for i = 1, 10 do
        local picture = torch.rand(3, 20, 20 + i):mul(0.2)
        picture[channel]:add(0.7)
        image.save(("%s/set/%s/%d.png"):format(folder, class, i), picture)
      end
    end
    local said =
      run("finetune.lua", "set --model start --out tuned --epochs 20 --rate 0.01 --batch 8")
    assert.matches("validation accuracy 100.0%", said, 1, true)
    assert.matches(
      "^[ %d.]+%%  red\n.*green\n$",
      run("classify.lua", "set/red/1.png --model tuned")
    )
    files.write(folder .. "/names", "\239\187\191vert\r\nrouge\r\n\r\n")
    said = run("classify.lua", "set/green/1.png --model tuned --labels names --top 1")
    assert.matches("^[ %d.]+%%  vert\n$", said)
  end)

  it("generate until the end of the text, or the number of tokens", function()
    write_language_model()
    assert.equal("a aa a\n", run("generate.lua", "a --model . --tokens 4 --top 1"))
    assert.equal("a aa\n", run("generate.lua", "'a a' --model . --tokens 1 --temperature 0"))
  end)

  it("refuse text that is too long or not UTF-8", function()
    write_language_model()
    assert.matches("at most 4 tokens", run("generate.lua", "a --model . --tokens 5"))
    assert.matches("not valid UTF%-8", run("generate.lua", "'a\255' --model ."))
  end)

  it("refuse a model that is neither a folder nor a name", function()
    assert.matches("neither a folder nor", run("generate.lua", "a --model ../no/such"))
  end)
end)
