local torch = require("torch")

local T = torch.Tensor

describe("printing", function()
  it("aligns whole numbers, and names the type and size", function()
    assert.equal(
      "  1 -20\n[torch.IntTensor of size 1x2]\n",
      tostring(torch.IntTensor({ { 1, -20 } }))
    )
    assert.equal(" 2\n 3\n[torch.LongStorage of size 2]\n", tostring(T(2, 3):size()))
    assert.equal("[torch.DoubleTensor with no dimension]\n", tostring(T()))
    assert.equal("[torch.ByteStorage of size 0]\n", tostring(torch.ByteStorage()))
  end)

  it("takes out a common factor, or turns to exponents", function()
    assert.matches("^0.001 %*\n 1.5000\n 2.0000\n", tostring(T({ 0.0015, 0.002 })))
    assert.matches("^ 1.0000e%-06\n 1.0000e%+00\n", tostring(T({ 1e-6, 1 })))
  end)

  it("shows NaN and infinity beside other numbers", function()
    assert.matches("^ 0.5000\n +nan\n", tostring(T({ 0.5, 0 / 0 })))
    assert.matches("^ +inf\n +nan\n", tostring(T({ math.huge, 0 / 0 })))
  end)

  it("heads each matrix, and each block of columns", function()
    assert.matches("^%(1,.,.%) = \n  1\n\n%(2,.,.%) = \n  1\n", tostring(torch.ones(2, 1, 1)))
    assert.matches("^Columns 1 to 26\n.*\n\nColumns 27 to 30\n", tostring(torch.ones(1, 30)))
  end)

  it("shows only the edges of a huge tensor", function()
    local vector = tostring(torch.range(1, 5000)):gsub(" +", "")
    assert.matches("^1\n2\n3\n%.%.%.\n4998\n4999\n5000\n", vector)
    local huge = tostring(torch.ones(1):view(1, 1, 1, 1):expand(1e3, 1e3, 1e3, 1e3))
    assert.matches("%(1000,1000,.,.%)", huge)
    assert.is_true(#huge < 2000)
  end)

  it("shows everything once the limit is lifted", function()
    local previous = torch.setprintlimit(math.huge)
    local text = tostring(torch.ones(5000))
    torch.setprintlimit(previous)
    assert.equal(5001, select(2, text:gsub("\n", "")))
  end)
end)
