local files = require("spec.support.files")
local json = require("cjson")
local lora = require("rekindle.lora")
local nn = require("nn")
local safetensors = require("safetensors")
local sorted_keys = require("torch.support.sorted_keys")
local torch = require("torch")
require("nngraph")

local function chain()
  torch.manualSeed(1)
  local body =
    nn.Sequential(nn.Linear(3, 4):setName("up"), nn.Tanh(), nn.Linear(4, 3):setName("down"))
  return nn.Sequential(body:setName("body"), nn.Linear(3, 2):setName("head"))
end

local MODELS = {
  Sequential = chain,
  DAG = function()
    return chain():toDAG()
  end,
  gModule = function()
    local parts, x = chain().modules, nn.Identity()()
    return nn.gModule({ x }, { parts[2](parts[1](x)) })
  end,
  ["model that repeats a block"] = function()
    local model = chain()
    return model:insert(nn.Reuse(model:get(1)), 2):insert(nn.Reuse(model:get(1)), 2)
  end,
  ["compiled model"] = function()
    return nn.compile(chain())
  end,
}

local INPUT = torch.range(1, 15):view(5, 3):sin()

local function output_of(model)
  return model:forward(INPUT:type(model:type())):clone()
end

-- Adds adapters, and moves all that learns, as training would.
local function adapted(model, options)
  lora.add(model, options):getParameters():uniform(-1, 1)
  return model
end

describe("rekindle.lora", function()
  local folder

  files.scratch(function(scratch)
    folder = scratch
  end)

  for kind, make in pairs(MODELS) do
    it("adapts, saves, loads and merges a " .. kind, function()
      local model, names = make(), sorted_keys(make():stateDict())
      local before = output_of(model)
      lora.add(model, { targets = "body", rank = 2, alpha = 6, train = "head" })
      assert.near(0, output_of(model):dist(before), 1e-12)
      local weights = model:getParameters():uniform(-1, 1)
      assert.equal(2 * 2 * (3 + 4) + 3 * 2 + 2, weights:nElement())
      local after = output_of(model)
      assert.is_true(after:dist(before) > 0.1)
      lora.save(model, folder)
      local loaded = lora.load(make(), folder)
      assert.near(0, output_of(loaded):dist(after), 1e-12)
      assert.equal(weights:nElement(), loaded:getParameters():nElement())
      assert.near(0, output_of(lora.merge(model)):dist(after), 1e-12)
      assert.same(names, sorted_keys(model:stateDict()))
    end)
  end

  it("has the gradients of W x + alpha / rank B A x", function()
    local model = adapted(nn.Sequential(nn.Linear(3, 2)), { rank = 2, alpha = 6 })
    local a, b = model:get("1.lora_A"), model:get("1.lora_B")
    local gradient = output_of(model):cos()
    model:backwardParameters(INPUT, gradient)
    assert.near(0, b.gradWeight:dist(gradient:t() * INPUT * a.weight:t() * 3), 1e-12)
    assert.near(0, a.gradWeight:dist(b.weight:t() * gradient:t() * INPUT * 3), 1e-12)
  end)

  it("writes PEFT's names and settings, with a pattern for each other rank", function()
    local model = lora.add(chain(), { targets = "down", rank = 1 })
    model:get("head").storedTransposed = true
    adapted(model, { targets = "up", rank = 2, alpha = 4, train = "head" })
    lora.save(model, folder)
    local config = json.decode(files.read(folder .. "/adapter_config.json"))
    assert.same({ "body.up", "body.down" }, config.target_modules)
    assert.same({ { "head" }, 2, 4 }, { config.modules_to_save, config.r, config.lora_alpha })
    assert.same({ ["^body.down"] = 1 }, config.rank_pattern)
    local tensors = safetensors.load(folder .. "/adapter_model.safetensors")
    assert.same({ 2, 3 }, tensors["base_model.model.body.up.lora_A.weight"]:size():totable())
    assert.is_true(tensors["base_model.model.head.weight"]:equal(model:get("head").weight:t()))
    local fresh = chain()
    fresh:get("head").storedTransposed = true
    assert.near(0, output_of(lora.load(fresh, folder)):dist(output_of(model)), 1e-12)
  end)

  it("leaves a tied layer out by default, and its embedding alone when merging", function()
    local function tied()
      local words = nn.LookupTable(5, 3):setName("words")
      return nn.Sequential(words, nn.Linear(3, 3), nn.Linear(3, 5):tie(words):setName("head"))
    end
    assert.equal(1, #lora.add(tied()):findModules("nn.LoRA"))
    local model, ids = adapted(tied(), { targets = "head" }), torch.LongTensor({ 1, 4 })
    local expected = model:forward(ids):clone()
    assert.near(0, lora.merge(model):forward(ids):dist(expected), 1e-12)
  end)

  it("adapts weights in 16 bits, and merges them without rounding", function()
    local model = adapted(chain():storeParametersAs("torch.BFloat16Tensor"), { dropout = 0.5 })
    model:evaluate()
    local expected = output_of(model:clone())
    assert.near(0, output_of(lora.merge(model)):dist(expected) / expected:norm(), 1e-5)
  end)

  it("refuses targets that have no Linear layer", function()
    local model = chain():add(nn.LayerNorm(2):setName("norm"))
    files.refuses('"norm" has no nn.Linear', lora.add, model, { targets = { "up", "norm" } })
    files.refuses("no option 'r'", lora.add, model, { r = 4 })
    files.refuses("has no adapters", lora.merge, model)
    files.refuses("has no adapters", lora.save, model, folder)
  end)

  it("refuses an adapter that it would get wrong, and leaves the model as it was", function()
    lora.save(adapted(chain(), { rank = 4 }), folder)
    local path, model = folder .. "/adapter_config.json", chain()
    local text = files.read(path)
    local function load_with(key, value, into)
      local config = json.decode(text)
      config[key] = value
      files.write(path, json.encode(config))
      return lora.load(into or model, folder)
    end
    files.refuses("use_dora = true is not supported", load_with, "use_dora", true)
    files.refuses('init_lora_weights = "pissa"', load_with, "init_lora_weights", "pissa")
    files.refuses("peft_type", load_with, "peft_type", "IA3")
    files.refuses("lora_alpha must be a number", load_with, "lora_alpha", "8")
    files.refuses("not a plain name", load_with, "alpha_pattern", { ["u.*"] = 1 })
    files.refuses("no place for head", load_with, "r", 4, nn.Sequential(model:get(1)))
    local wider = nn.Sequential(model:get(1), nn.Linear(3, 9):setName("head"))
    files.refuses("head.lora_B is 2x4, but the model needs 9x4", load_with, "r", 4, wider)
    assert.same(sorted_keys(chain():stateDict()), sorted_keys(model:stateDict()))
    assert.equal(4 * 2, load_with("use_rslora", true):get("head").alpha)
  end)
end)
