local torch = require("torch")

local T = torch.Tensor

describe("elementwise arithmetic", function()
  it("makes a new result, fills a given one, or works in place", function()
    local x, given = T({ 1, 4 }), T(5)
    assert.same({ 1, 2 }, torch.sqrt(x):totable())
    assert.equal(given, torch.sqrt(given, x))
    assert.same({ 1, 2 }, given:totable())
    assert.same({ 1, 4 }, x:totable())
    assert.equal(x, x:sqrt())
    assert.same({ 1, 2 }, x:totable())
  end)

  it("works on plain numbers", function()
    assert.same({ 3, 8, 2 }, { torch.round(2.5), torch.pow(2, 3), torch.lerp(1, 5, 0.25) })
  end)

  it("has operators with the number on either side", function()
    local x = T({ 2, -3 })
    assert.same({ 8, 13 }, (10 - x):totable())
    assert.same({ 3, -2 }, (1 + x):totable())
    assert.same({ -2, 3 }, (2 * -x / 2):totable())
    assert.same({ 2, 1 }, (x % 4):totable())
  end)

  it("pairs equal counts, broadcasts one side, and refuses the rest", function()
    assert.same({ { 4 }, { 6 } }, (T({ { 1 }, { 2 } }) + T({ { 3, 4 } })):totable())
    assert.same({ { 2, 3 }, { 2, 3 } }, (T({ 1, 2 }) + torch.ones(2, 2)):totable())
    assert.error_matches(function()
      return torch.ones(4, 1) + torch.ones(1, 3)
    end, "4x1 and 1x3")
    assert.error_matches(function()
      torch.ones(3):add(torch.ones(2, 3))
    end, "cannot grow")
  end)

  it("names both types when they differ", function()
    assert.error_matches(function()
      T(2):add(torch.FloatTensor(2))
    end, "Double and Float")
  end)

  it("refuses integer division by zero, and changes nothing", function()
    local x = torch.IntTensor({ 4, 5 })
    for _, name in ipairs({ "cdiv", "cfmod", "cremainder" }) do
      assert.error_matches(function()
        x[name](x, torch.IntTensor({ 2, 0 }))
      end, "division by zero")
    end
    assert.same({ 4, 5 }, x:totable())
  end)

  it("survives dividing the smallest Long by -1", function()
    assert.equal(0, torch.LongTensor({ -2 ^ 63 }):fmod(-1)[1])
    assert.equal(-2 ^ 63, torch.LongTensor({ -2 ^ 63 }):div(-1)[1])
  end)

  it("compares integers with a fraction by value", function()
    assert.same({ 1, 0 }, torch.LongTensor({ 2, 3 }):lt(2.5):totable())
    assert.same({ 0, 0 }, torch.LongTensor({ 2, 3 }):eq(2.5):totable())
  end)

  it("raises to any power", function()
    for _, exponent in ipairs({ -2, -1, -0.5, 0, 0.5, 0.75, 1, 2, 3, 5 }) do
      assert.near(1.5 ^ exponent, torch.FloatTensor({ 1.5 }):pow(exponent)[1], 1e-6)
    end
    assert.same({ 0, -32 }, torch.FloatTensor({ 0, -2 }):pow(5):totable())
    assert.same({ 3, 81 }, torch.IntTensor({ 9, 6561 }):pow(0.5):totable())
  end)

  it("shifts the bits of an integer's own width", function()
    assert.same({ 127 }, torch.CharTensor({ -1 }):rshift(1):totable())
    assert.same({ 0 }, torch.LongTensor({ 1 }):lshift(64):totable())
    assert.same({ 0.75 }, T({ 3 }):rshift(2):totable())
  end)

  it("converts floats beyond 32 bits exactly", function()
    assert.same({ 2 ^ 40, -1 }, T({ 2 ^ 40, -1.9 }):long():totable())
  end)
end)
