local torch = require("torch")

local T, Long = torch.Tensor, torch.LongTensor

describe("constructors", function()
  it("step exactly through zero and onto the last point", function()
    assert.equal(0, torch.range(-1, 1, 0.1)[11])
    assert.equal(0.7, torch.linspace(0.1, 0.7, 50)[50])
    assert.same({ 1, 10, 100 }, torch.logspace(0, 2, 3):totable())
  end)

  it("include an end that is a whole number of decimal steps away, and no other", function()
    for tenths = 0, 40 do
      for _, first in ipairs({ 0, -7, 1000 }) do
        local last = (10 * first + tenths) / 10
        assert.equal(last, torch.range(first, last, 0.1)[tenths + 1])
        assert.equal(first, torch.range(last, first, -0.1)[tenths + 1])
        assert.equal(tenths + 1, torch.range(first, last + 0.0999999, 0.1):nElement())
      end
    end
    assert.equal(2, torch.range(1e15, 1e15 + 3, 2):nElement())
  end)

  it("space points so that whole numbers stay whole, over any span", function()
    assert.equal(0, torch.linspace(-1, 1, 99)[50])
    assert.equal(1, Long():linspace(0, 2, 99)[50])
    assert.same({ -1e308, 0, 1e308 }, torch.linspace(-1e308, 1e308, 3):totable())
  end)

  it("take the name of their type as a last argument", function()
    local range = torch.range(1, 3, "torch.LongTensor")
    assert.same({ "torch.LongTensor", { 1, 2, 3 } }, { range:type(), range:totable() })
    for _, name in ipairs({ "zeros", "rand", "eye", "randperm" }) do
      assert.equal("torch.FloatTensor", torch[name](3, "torch.FloatTensor"):type())
      assert.equal(torch.getdefaulttensortype(), torch[name](3):type())
    end
    assert.equal("torch.IntTensor", torch.ones(torch.LongStorage({ 2 }), "torch.IntTensor"):type())
  end)

  it("refuse a last argument that names no type, or that follows a tensor", function()
    for _, arguments in ipairs({
      { 3, "torch.FloatStorage" },
      { 3, "float" },
      { torch.Tensor(), 3, "torch.FloatTensor" },
    }) do
      assert.error_matches(function()
        torch.zeros(unpack(arguments))
      end, arguments[#arguments], 1, true)
    end
    assert.error_matches(function()
      torch.range(1, "torch.FloatTensor")
    end, "expected a number as argument 2, got nothing")
  end)

  it("refuse a range that never ends", function()
    for _, step in ipairs({ 0, -1, 0 / 0 }) do
      assert.error_matches(function()
        torch.range(1, 5, step)
      end, "do not lead from 1 to 5")
    end
  end)

  it("make and take diagonals and triangles", function()
    local x = T({ { 1, 2, 3 }, { 4, 5, 6 } })
    assert.same({ { 1, 0, 0 }, { 0, 1, 0 } }, torch.eye(2, 3):totable())
    assert.same({ { 0, 7 }, { 0, 0 } }, torch.diag(T({ 7 }), 1):totable())
    assert.same({ 2, 6 }, x:diag(1):totable())
    assert.same({}, x:diag(5):totable())
    assert.same({ { 1, 0, 0 }, { 4, 5, 0 } }, x:tril():totable())
    assert.same({ { 0, 2, 3 }, { 0, 0, 6 } }, x:triu(1):totable())
  end)

  it("tile and reshape into a copy", function()
    local x = T({ 1, 2 })
    assert.same({ { 1, 2, 1, 2 }, { 1, 2, 1, 2 } }, x:repeatTensor(2, 2):totable())
    x:reshape(-1, 1):zero()
    assert.same({ 1, 2 }, x:totable())
  end)
end)

describe("torch.cat", function()
  it("skips empty tensors, and adds a dimension when asked", function()
    assert.same({ { 1, 3 }, { 2, 4 } }, torch.cat({ T(), T({ 1, 2 }), T({ 3, 4 }) }, 2):totable())
  end)

  it("appends a tensor to itself", function()
    local x = T({ 1, 2 })
    assert.same({ 1, 2, 1, 2 }, x:cat(x, x, 1):totable())
  end)

  it("names what does not fit", function()
    assert.error_matches(function()
      torch.cat(T(2, 13), T(2, 17), 1)
    end, "2x13 and 2x17")
    assert.error_matches(function()
      torch.cat({ T(1), 5 })
    end, "item 2 .* number 5")
  end)
end)

describe("positions and masks", function()
  it("change nothing when an index is out of range", function()
    local x = torch.zeros(3)
    assert.error_matches(function()
      x:indexFill(1, Long({ 1, 77 }), 5)
    end, "77 is out of range 1 to 3")
    assert.same({ 0, 0, 0 }, x:totable())
  end)

  it("permute a tensor into itself", function()
    local x = T({ 10, 20, 30 })
    assert.same({ 30, 20, 10 }, x:index(x, 1, Long({ 3, 2, 1 })):totable())
  end)

  it("reverse part of long rows, and follow positions that only nearly fall", function()
    for _, name in ipairs({ "byte", "short", "float", "double" }) do
      local x = torch.range(1, 250):view(2, 125)
      x = x[name](x)
      local picks = Long():range(120, 4, -1)
      assert.same(picks:totable(), x:index(2, picks)[1]:totable())
      picks[-1] = 125
      assert.same((picks + 125):totable(), x:index(2, picks)[2]:totable())
    end
  end)

  it("scatter a number, and let the last of a repeated position win", function()
    assert.same(
      { { 0, 1 }, { 1, 0 } },
      torch.zeros(2, 2):scatter(2, Long({ { 2 }, { 1 } }), 1):totable()
    )
    assert.same({ 6, 0 }, torch.zeros(2):indexCopy(1, Long({ 1, 1 }), T({ 5, 6 })):totable())
  end)

  it("take whatever is not 0 as chosen", function()
    assert.same({ 9, 2, 9 }, T({ 1, 2, 3 }):maskedFill(T({ 0.5, 0, 256 }), 9):totable())
    assert.same({ { 1, 2 }, { 2, 1 } }, T({ { 0, 0.5 }, { -1, 0 } }):nonzero():totable())
  end)

  it("refuse a mask of another count, and too few values", function()
    assert.error_matches(function()
      T(2, 3):maskedFill(torch.ByteTensor(3), 0)
    end, "size 3 .* size 2x3")
    assert.error_matches(function()
      T(3):maskedCopy(torch.ones(3), T(2))
    end, "3 elements, but there are 2")
  end)
end)
