-- Saved data, which every later version must open. The samples are never written again.
require("optim")
local files = require("spec.support.files")
local image = require("image")
local safetensors = require("safetensors")
local torch = require("torch")

local SAMPLES = "spec/promises/samples/"
local ELEMENTS = { "Byte", "Char", "Short", "Int", "Long", "Half", "Float", "Double" }
local MATRIX = { { 1, 2, 3 }, { 10, 13, 127 } }
local SECOND_DRAW = 236996814 -- after the seed 5

local function described(object)
  return { torch.type(object), object:totable() }
end

for _, file in ipairs({ "values.t7", "values_ascii.t7" }) do
  describe("the saved sample " .. file, function()
    local saved

    before_each(function()
      saved = torch.load(SAMPLES .. file, { safe = true })
    end)

    it("has a tensor and a storage of each type", function()
      for _, element in ipairs(ELEMENTS) do
        local class = "torch." .. element
        assert.same({ class .. "Tensor", MATRIX }, described(saved.tensors[element]))
        assert.same({ class .. "Storage", { 4, 5 } }, described(saved.storages[element]))
      end
      assert.equal(0, saved.empty:dim())
    end)

    it("has a view of another tensor, and a cycle", function()
      saved.tensors.Double[2][3] = 7
      assert.same({ 3, 7 }, saved.column:totable())
      assert.equal(saved, saved.itself)
    end)

    it("has awkward numbers, text and keys", function()
      assert.same({ 0.1, -2 ^ 53, 1e-320, math.huge, -math.huge }, saved.numbers)
      assert.is_true(saved.nan ~= saved.nan)
      assert.equal("two\r\nlines \0 é", saved.text)
      assert.same({ [true] = false, [0.5] = "half" }, saved.keys)
    end)

    it("has random streams that go on where they were", function()
      torch.setRNGState(saved.rng)
      assert.same({ SECOND_DRAW, SECOND_DRAW }, { torch.random(), torch.random(saved.generator) })
    end)

    it("has a confusion matrix that goes on counting", function()
      saved.confusion:add(1, 1)
      assert.matches("class: dog.*global correct: 50%%", tostring(saved.confusion))
    end)
  end)
end

describe("the saved sample", function()
  local folder
  files.scratch(function(new)
    folder = new
  end)

  for _, file in ipairs({ "checksum.t7", "checksum_ascii.t7" }) do
    it(file .. " matches its checksum, until it is changed", function()
      local saved = torch.load(SAMPLES .. file)
      assert.same({ 3, 21 }, { saved.itself.epoch, saved.weights:sum() })
      files.write(folder .. "/changed", (files.read(SAMPLES .. file):gsub("epoch", "Epoch")))
      files.refuses("checksum", torch.load, folder .. "/changed")
    end)
  end

  it("functions.t7 has a function that its author's key trusts, and an inert one", function()
    local path = SAMPLES .. "functions.t7"
    local code = ("t = torch.load(%q) print(t.signed(), pcall(t.inert))"):format(path)
    files.shell("install -D -m 600 %s %s", SAMPLES .. "functions.key", folder .. "/rekindle/key")
    local output = files.shell("XDG_CONFIG_HOME=%s /proc/$PPID/exe -e %s", folder, code)
    assert.matches("^5%s+false%s+a function stored in <theirs.t7>", output)
    files.refuses("{trust = true}", torch.load(path).signed)
    assert.equal(7, torch.load(path, { trust = true }).inert())
  end)

  it("types.safetensors has a tensor of each type", function()
    local tensors = safetensors.load(SAMPLES .. "types.safetensors")
    for _, element in ipairs(ELEMENTS) do
      local class = ("torch.%sTensor"):format(element == "Half" and "Float" or element)
      assert.same({ class, MATRIX }, described(tensors[element]))
    end
  end)

  for file, tolerance in pairs({ ["picture.png"] = 0, ["picture.ppm"] = 0, ["picture.jpg"] = 2 }) do
    it(file .. " has its colour", function()
      local picture = image.load(SAMPLES .. file, nil, "byte")
      assert.same({ 3, 2, 4 }, picture:size():totable())
      for channel, level in ipairs({ 200, 100, 50 }) do
        assert.near(level, picture[channel]:mean(), tolerance)
      end
    end)
  end
end)
