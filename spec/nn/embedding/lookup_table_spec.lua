local nn = require("nn")
local torch = require("torch")

local T = torch.Tensor

describe("nn.LookupTable", function()
  local function gradient_of(layer)
    layer:backward(T({ 1, 2, 2, 3 }), T({ { 1 }, { 10 }, { 20 }, { 100 } }))
    return layer.gradWeight:view(3):totable()
  end

  it("gives the padding row no gradient", function()
    assert.same({ 1, 30, 0 }, gradient_of(nn.LookupTable(3, 1, 3)))
  end)

  it("divides gradients by frequency on request", function()
    assert.same({ 0, 15, 100 }, gradient_of(nn.LookupTable(3, 1, 1):scaleGradByFreq()))
  end)

  it("limits the norm of the rows that it looks up, and no others", function()
    local layer = nn.LookupTable(2, 2, 0, 1)
    layer.weight:copy(T({ { 3, 4 }, { 3, 4 } }))
    assert.near(0.6, layer:forward(T({ 1, 1 }))[2][1], 1e-6)
    assert.equal(3, layer.weight[2][1])
  end)
end)
