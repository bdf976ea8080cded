local modules = require("spec.support.modules")
local nn = require("nn")

local counted, result = modules.counted, modules.result

describe("the slicing layers", function()
  it("pick slices", function()
    local x = counted(5)
    assert.same({ 2, 4 }, result(nn.Slice(1, 2, -1, 2), x))
    assert.same({ 4, 3 }, result(nn.Slice(1, -2, 3, -1), x))
    assert.same({ 2, 5 }, result(nn.Downsample(1, 3, 2), x))
    assert.same({ 5, 4, 3, 2, 1 }, result(nn.Reverse(-1), x))
    assert.same({ { 1, 2, 1, 2 }, { 3, 4, 3, 4 } }, result(nn.Repeat(2, 2), counted(2, 2)))
    assert.same({ { 1, 2, 3 }, { 3, 4, 5 } }, result(nn.Unfold(1, 3, 2), x))
  end)

  it("pad in three modes", function()
    local x = counted(3)
    assert.same({ 9, 9, 1, 2, 3, 9 }, result(nn.Pad(1, 2, 1, "constant", 9), x))
    assert.same({ 1, 1, 1, 2, 3, 3 }, result(nn.Pad(1, 2, 1, "edge"), x))
    assert.same({ 3, 2, 1, 2, 3, 2 }, result(nn.Pad(1, 2, 1, "reflect"), x))
  end)
end)
