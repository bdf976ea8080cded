-- A tiny checkpoint of each family and head, against what transformers and timm recorded.
local checkpoints = require("spec.support.checkpoints")
local files = require("spec.support.files")
local gpu = require("spec.support.gpu")
local image = require("image")
local nn = require("nn")
local pretrained = require("rekindle.pretrained")
local safetensors = require("safetensors")
local sorted_keys = require("torch.support.sorted_keys")
local torch = require("torch")

local agree, shared = checkpoints.agree, checkpoints.shared

-- The output without its rows for padding.
local function unpadded(output, input)
  if output:dim() < 3 or torch.isTensor(input) then return output end
  return output:maskedSelect(input.mask:view(output:size(1), -1, 1):expandAs(output))
end

local function distance(a, b)
  return (a:float() - b:float()):abs():max()
end

for _, name in ipairs(sorted_keys(checkpoints.cases)) do
  local case = checkpoints.cases[name]

  describe("the tiny checkpoint " .. name, function()
    local root, folder, loaded, items, input
    lazy_setup(function()
      root = files.new_folder()
      folder = checkpoints.write(name, root)
      loaded, items = pretrained.load(folder), shared.texts
      if case.pixels then
        items = { root .. "/picture.png" }
        image.save(items[1], checkpoints.picture())
        input = nn.utils.addSingletonDimension((loaded:transform()(items[1])))
      else
        input = loaded.tokenizer:encodeBatch(items)
      end
    end)
    lazy_teardown(function()
      files.remove_folder(root)
    end)

    it("gives the recorded results", function()
      if case.pixels then agree(case.pixels, input:select(4, 1), 1e-5) end
      agree(case.embed, loaded:embed(items))
      if case.forward then
        agree(case.forward, unpadded(loaded.model:forward(input), input))
        agree(case.forward, unpadded(nn.compile(loaded.model):forward(input), input))
      end
      if name:find("classes") or name == "timm" then agree(case.forward, loaded:classify(items)) end
      if case.pair then agree(case.pair, loaded:classify({ { items[1], items[2] } })) end
      if case.greedy then
        assert.equal(case.greedy, loaded:generate(shared.prompt, { maxTokens = 12 }))
        local settings = { maxTokens = 12, repetitionPenalty = 1.5 }
        assert.equal(case.penalized, loaded:generate(shared.prompt, settings))
      end
    end)

    it("is saved as it was read", function()
      loaded:save(root .. "/saved")
      local before, after = safetensors.load(folder), safetensors.load(root .. "/saved")
      for key, tensor in pairs(before) do
        assert.is_true(tensor:equal(after[key]), key)
        after[key] = nil
      end
      assert.same({}, after)
      local again = pretrained.load(root .. "/saved")
      assert.same(loaded.config, again.config)
      agree(case.embed, again:embed(items))
    end)

    if name == "timm" or name == "sentences" then return end -- large, and BERT again

    it("stays close in bf16 and int8", function()
      local expected = loaded.model:forward(input)
      for _, format in ipairs({ "bf16", "int8" }) do
        local off =
          distance(expected, pretrained.load(folder, { weights = format }).model:forward(input))
        assert.is_true(off > 0 and off < 0.05 * math.max(expected:clone():abs():max(), 1), format)
      end
    end)

    it("has the gradients of its output", function()
      torch.manualSeed(1)
      local model = torch.deserialize(torch.serialize(loaded)).model:double()
      local x = torch.isTensor(input) and input:double() or input
      local weights, gradients = model:getParameters()
      local direction, mix = torch.randn(weights:size()), torch.randn(model:forward(x):size())
      if mix:dim() == 3 and x.mask then mix:cmul(x.mask:double():view(3, -1, 1):expandAs(mix)) end
      model:backward(x, mix)
      local function score_after(step)
        weights:add(step, direction)
        return model:forward(x):dot(mix)
      end
      local slope = (score_after(1e-7) - score_after(-2e-7)) / 2e-7
      assert.near(slope, gradients:dot(direction), 1e-4 * math.abs(slope))
    end)
  end)
end

gpu.describe("a pretrained model", function()
  it("gives the recorded results", function()
    local root = files.new_folder()
    for name, case in pairs(checkpoints.cases) do
      local loaded = pretrained.load(checkpoints.write(name, root))
      local items = case.pixels and checkpoints.picture() or shared.texts
      loaded.model:cuda()
      agree(case.embed, loaded:embed(items), 1e-2)
      if name:find("classes") then agree(case.forward, loaded:classify(items), 1e-2) end
      if case.greedy then
        assert.equal(case.greedy, loaded:generate(shared.prompt, { maxTokens = 12 }))
      end
    end
    files.remove_folder(root)
  end)
end)
