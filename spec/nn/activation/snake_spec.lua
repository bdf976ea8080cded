local gradients = require("spec.support.gradients")
local nn = require("nn")
local refuses = require("spec.support.modules").refuses
local torch = require("torch")

local function snake()
  local layer = nn.Snake(3)
  layer.weight:copy(torch.Tensor({ 0.5, 1, -2 }))
  return layer
end

describe("nn.Snake", function()
  it("adds sin(alpha * x)^2 / alpha to each channel", function()
    local x = torch.Tensor({ { math.pi, math.pi / 2, math.pi / 4 } })
    assert.near(0, snake():forward(x):dist(x + torch.Tensor({ { 2, 1, -0.5 } })), 1e-8)
  end)

  it("is the identity where alpha is 0", function()
    local layer = nn.Snake(1)
    layer.weight:zero()
    assert.equal(3, layer:forward(torch.Tensor({ { 3 } }))[1][1])
  end)

  it("refuses another number of channels", function()
    refuses(function()
      snake():forward(torch.ones(2, 4))
    end, "expected a batch with 3 channels, got 2x4")
  end)
end)

gradients.describe({ { "Snake", snake, { 2, 3 } }, { "Snake over time", snake, { 2, 3, 4 } } })
