local torch = require("torch")

local T, nan = torch.Tensor, 0 / 0

describe("reductions", function()
  it("keep long float sums accurate in every direction", function()
    local x = torch.FloatTensor(2e5, 10):fill(0.1)
    assert.near(2e5, x:sum(), 0.2)
    assert.near(2e4, x:sum(1)[1][1], 0.02)
    assert.near(2e5, x:view(-1):cumsum()[2e6], 0.2)
  end)

  it("find the min and max among infinities of both signs", function()
    local x = torch.range(1, 5000)
    x[7], x[4000] = -math.huge, math.huge
    assert.same({ -math.huge, math.huge }, { x:min(), x:max() })
    x[8] = math.huge
    assert.same({ -math.huge, math.huge }, { x:min(), x:max() })
  end)

  it("pass NaN on from any place", function()
    for i = 1, 70 do
      local x = torch.range(1, 70):float()
      x[i] = nan
      local largest, at = x:max(1)
      for _, value in ipairs({ x:max(), x:min(), largest[1], x:min(1)[1] }) do
        assert.is_true(value ~= value)
      end
      assert.equal(i, at[1])
    end
  end)

  it("sum nothing to 0, but find no maximum or mean in it", function()
    assert.same({ 0, 1, 0 }, { T():sum(), T():prod(), T():norm() })
    for _, name in ipairs({ "max", "mean" }) do
      assert.error_matches(function()
        torch[name](T())
      end, "empty")
    end
  end)

  it("average integers without rounding", function()
    local x = torch.ByteTensor({ { 255, 254 } })
    assert.equal(254.5, x:mean())
    assert.equal("torch.DoubleTensor", x:mean(2):type())
    assert.same({ { 254.5 } }, x:mean(2):totable())
  end)

  it("find a variance that a large offset does not disturb", function()
    local x = torch.range(1, 4) + 1e9
    assert.near(5 / 3, x:var(), 1e-9)
    assert.near(math.sqrt(5 / 4), x:std(1, true)[1], 1e-9)
  end)

  it("take norms of any order and size", function()
    local x = T({ 3, 0, -4 })
    assert.same({ 2, 7, 5, 4 }, { x:norm(0), x:norm(1), x:norm(), x:norm(math.huge) })
    assert.near(5e30, (x * 1e30):float():norm(), 1e24)
    assert.near(5e-30, (x * 1e-30):float():norm(), 1e-36)
    assert.equal(5, x:dist(torch.zeros(3)))
  end)

  it("renorm only the slices over the limit", function()
    local x = T({ { 3, 4 }, { 0, 0.5 } }):renorm(2, 1, 1)
    assert.near(0, x:dist(T({ { 0.6, 0.8 }, { 0, 0.5 } })), 1e-6)
  end)

  it("may overwrite their operand", function()
    local x = T({ { 1, 2 }, { 3, 4 } })
    assert.same({ { 4, 6 } }, torch.sum(x, x, 1):totable())
  end)

  it("count values into bins, the last of which holds the upper edge", function()
    assert.same({ 1, 2 }, torch.histc(T({ -1, 0, 1, 2, nan }), 2, 0, 2):totable())
    assert.same({ { 2, 0 }, { 0, 2 } }, T({ { 0, 1 }, { 3, 4 } }):bhistc(2):totable())
  end)
end)

describe("sorting", function()
  it("puts NaN past infinity, and takes the two zeros as equal", function()
    local x = T({ nan, 0, math.huge, -0.0, -1 })
    assert.same({ 5, 2, 4, 3, 1 }, select(2, x:sort()):totable())
    assert.same({ 1, 3, 2, 4, 5 }, select(2, x:sort(true)):totable())
  end)

  it("orders long lines of any magnitude", function()
    torch.manualSeed(1)
    local wide = torch.randn(20000):cmul(torch.randn(20000):mul(9):exp())
    for _, x in ipairs({ wide, wide:float(), wide:long() }) do
      local sorted, order = x:sort()
      assert.is_true(sorted:sub(1, -2):le(sorted:sub(2, -1)):all())
      assert.is_true(order:sort():equal(torch.range(1, 20000):long()))
      assert.is_true(x:topk(100):equal(sorted:sub(1, 100)))
    end
  end)

  it("finds the median, the k-th value and the mode", function()
    local x = T({ 9, 2, 7, 2, 7, 4 })
    assert.same({ 4, 7, 2 }, { x:median()[1], x:kthvalue(4)[1], x:mode()[1] })
  end)

  it("gives positions in any type of tensor", function()
    local _, positions = torch.max(T(), torch.FloatTensor(), T({ 1, 5, 2 }), 1)
    assert.same({ 2 }, positions:totable())
  end)

  it("refuses a k beyond the line", function()
    assert.error_matches(function()
      torch.ones(3):topk(4)
    end, "k = 4 is out of range")
  end)
end)
