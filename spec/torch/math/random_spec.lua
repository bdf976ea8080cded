local torch = require("torch")

local T = torch.Tensor

describe("random numbers", function()
  before_each(function()
    torch.manualSeed(5489)
  end)

  it("stay below the end of a uniform range in 16 bits", function()
    assert.equal(1 - 2 ^ -8, torch.BFloat16Tensor(20000):uniform():max())
    assert.equal(1 - 2 ^ -11, torch.HalfTensor(20000):uniform():max())
    assert.equal(-1 - 2 ^ -7, torch.BFloat16Tensor(20000):uniform(-2, -1):max())
    assert.equal(3, torch.BFloat16Tensor(5):uniform(3, 3):min())
  end)

  it("are the Mersenne Twister's", function()
    assert.equal(3499211612, torch.random())
    assert.equal(4123659995, torch.LongTensor(9999):random()[9999])
  end)

  it("are whole numbers spread evenly over any range", function()
    for _, top in ipairs({ 1.5e9, 3e9, 6e9, 3e15, 6e18 }) do
      local drawn = torch.LongTensor(2e4):random(1, top):double()
      assert.near(1 / 3, drawn:le(top / 3):sum() / 2e4, 0.015)
      assert.is_true(drawn:min() >= 1 and drawn:max() <= top)
    end
  end)

  it("are Torch7's whole numbers in a wide range, until a word would be unfair", function()
    assert.equal(3499211612 % 1e9 + 1, torch.random(1e9))
  end)

  it("are the same one by one as all at once", function()
    local single = T({ torch.normal(), torch.normal(), torch.normal(), torch.uniform() })
    torch.manualSeed(5489)
    assert.near(0, single:dist(torch.randn(3):cat(torch.rand(1))), 1e-14)
  end)

  it("resume from a saved state, even between the two of a normal pair", function()
    torch.normal()
    local state = torch.getRNGState()
    local drawn = torch.randn(5)
    torch.setRNGState(state)
    assert.same(drawn:totable(), torch.randn(5):totable())
    assert.error_matches(function()
      torch.setRNGState(state:zero())
    end, "not a generator's state")
  end)

  it("come from a generator of one's own, which can be saved", function()
    local generator = torch.Generator()
    torch.manualSeed(generator, 7)
    local copy = torch.deserialize(torch.serialize(generator))
    assert.same(torch.rand(generator, 3):totable(), torch.rand(copy, 3):totable())
    assert.equal(7, torch.initialSeed(copy))
    assert.equal(3499211612, torch.random())
  end)

  it("have the mean of their distribution", function()
    local x = T(20000)
    assert.near(3, x:uniform(2, 4):mean(), 0.02)
    assert.near(0.5, x:exponential(2):mean(), 0.02)
    assert.near(0.3, x:bernoulli(0.3):mean(), 0.02)
    assert.near(2, x:geometric(0.5):mean(), 0.05)
    assert.near(1, x:logNormal(1, 0.5):log():mean(), 0.02)
    assert.near(1, x:cauchy(1, 0.5):median()[1], 0.02)
    assert.same({ 0, 1 }, T(2):bernoulli(T({ 0, 1 })):totable())
  end)

  it("permute", function()
    assert.is_true(torch.randperm(700):sort():equal(torch.range(1, 700)))
  end)

  it("draw classes in proportion to their weights, by either method", function()
    local weights = T({ 1, 0, 2, 5, 2 })
    local by_alias =
      torch.multinomialAlias(torch.LongTensor(20000), torch.multinomialAliasSetup(weights))
    for _, drawn in ipairs({ torch.multinomial(weights, 20000, true), by_alias }) do
      local shares = drawn:histc(5, 0.5, 5.5) / 20000
      assert.near(0, shares:dist(weights / 10), 0.02)
      assert.equal(0, shares[2])
    end
  end)

  it("name what the alias method lacks", function()
    assert.error_matches(torch.multinomialAliasSetup, "expected a tensor of probabilities, got nil")
    assert.error_matches(function()
      torch.multinomialAlias(torch.LongTensor(3))
    end, "expected a state from torch.multinomialAliasSetup, got nil")
  end)

  it("draw no class twice without replacement, however unlikely the rest", function()
    assert.same({ 1, 2, 4 }, torch.multinomial(T({ 1e-30, 1, 0, 1e-20 }), 3):sort():totable())
  end)

  it("refuse impossible parameters", function()
    for reason, arguments in pairs({
      ["one is %-1"] = { torch.multinomial, T({ 1, -1 }), 1 },
      ["without replacement"] = { torch.multinomial, T({ 1, 0 }), 2 },
      ["%[0, 1%]"] = { torch.bernoulli, 2 },
      ["upper bound 0"] = { torch.random, 0 },
      ["got Byte"] = { torch.uniform, torch.ByteTensor(1) },
    }) do
      assert.error_matches(function()
        arguments[1](unpack(arguments, 2))
      end, reason)
    end
  end)
end)
