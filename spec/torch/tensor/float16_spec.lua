local gpu = require("spec.support.gpu")
local safetensors = require("safetensors")
local torch = require("torch")

local INFINITY = math.huge

-- Each pair is a float and what it becomes.
-- stylua: ignore
local ROUNDING = {
  BFloat16 = {
    { 1 + 2 ^ -8, 1 }, { 1 + 3 * 2 ^ -8, 1 + 2 ^ -6 }, { 1 + 2 ^ -8 + 2 ^ -23, 1 + 2 ^ -7 },
    { 2 - 2 ^ -9, 2 }, { -257, -256 }, { 2 ^ -133, 2 ^ -133 }, { 2 ^ -134, 0 },
    { 2 ^ 127, 2 ^ 127 }, { 2 ^ 128 - 2 ^ 119, INFINITY }, { -INFINITY, -INFINITY },
  },
  Half = {
    { 1 + 2 ^ -11, 1 }, { 1 + 3 * 2 ^ -11, 1 + 2 ^ -9 }, { 1 + 2 ^ -11 + 2 ^ -23, 1 + 2 ^ -10 },
    { 2 - 2 ^ -12, 2 }, { -2049, -2048 }, { 2 ^ -25, 0 }, { 3 * 2 ^ -25, 2 ^ -23 },
    { 2 ^ -14 - 2 ^ -25, 2 ^ -14 }, { 65519, 65504 }, { 65520, INFINITY }, { -1e30, -INFINITY },
  },
}

for element, pairs_of_values in pairs(ROUNDING) do
  local name = "torch." .. element .. "Tensor"
  local Tensor = torch[element .. "Tensor"]
  local cases = torch.FloatTensor(pairs_of_values)
  local given, rounded = cases:select(2, 1), cases:select(2, 2):totable()

  describe(name, function()
    it("rounds to nearest, and a tie to even", function()
      assert.same(rounded, given[element:lower()](given):totable())
      for i, expected in ipairs(rounded) do
        local one = Tensor(1)
        one[1] = given[i]
        assert.equal(expected, one[1])
      end
    end)

    it("keeps each of its values through Float, and NaN as NaN", function()
      local bits = torch.range(-2 ^ 15, 2 ^ 15 - 1):short()
      local all = Tensor(torch[element .. "Storage"](2 ^ 16, tonumber(bits:data(true))))
      local floats = all:float()
      local is_number = floats:eq(floats)
      assert.equal(element == "Half" and 2046 or 254, 2 ^ 16 - is_number:sum())
      local before = bits[is_number]
      all:copy(floats)
      assert.is_true(bits[is_number]:equal(before))
      assert.is_true(all:eq(all):equal(is_number))
    end)

    it("computes in Float", function()
      local x = Tensor({ { 1, 2 }, { 3, 4 } })
      assert.equal(2, x:elementSize())
      assert.same({ { 2.5, 5 }, { 7.5, 10 } }, (x * 2 + x / 2):totable())
      assert.same({ { 7, 10 }, { 15, 22 } }, (x * x):totable())
      assert.equal(name, (x * x):type())
      assert.equal(5000, Tensor(5000):fill(1):sum())
      assert.same({ 4, 3 }, x[2]:sort(1, true):totable())
      local rows = torch.LongTensor({ 1, 1 })
      assert.same({ { 5, 8 }, { 3, 4 } }, x:clone():indexAdd(1, rows, x):totable())
      assert.same({ 1, 1.5, 2 }, Tensor():range(1, 2, 0.5):totable())
      assert.same(
        { 1, 4 },
        x[1]
          :apply(function(value)
            return value ^ 2
          end)
          :totable()
      )
    end)

    it("prints its values", function()
      local floats = torch.FloatTensor({ 1.5, -2 })
      assert.equal((tostring(floats):gsub("Float", element)), tostring(floats:type(name)))
    end)

    it("is saved and loaded in its own type", function()
      local x, path = given:type(name), os.tmpname()
      finally(function()
        os.remove(path)
      end)
      for _, format in ipairs({ "binary", "ascii" }) do
        local copy = torch.deserialize(torch.serialize(x, format), format)
        assert.same({ name, rounded }, { copy:type(), copy:totable() })
      end
      safetensors.save(path, { x = x })
      local kept, widened = safetensors.load(path, { keepTypes = true }).x, safetensors.load(path).x
      assert.same({ name, rounded }, { kept:type(), kept:totable() })
      assert.same({ "torch.FloatTensor", rounded }, { widened:type(), widened:totable() })
    end)
  end)

  gpu.describe("torch.Cuda" .. element .. "Tensor", function()
    it("rounds and computes as the host does", function()
      local on_gpu = given:cuda():type("torch.Cuda" .. element .. "Tensor")
      assert.same(rounded, on_gpu:cuda():float():totable())
      local x = Tensor({ { 1, 2 }, { 3, 4 } })
      x = x["cuda" .. element](x)
      assert.same({ { 8, 12 }, { 18, 26 } }, (x * x + x):float():totable())
    end)
  end)
end
