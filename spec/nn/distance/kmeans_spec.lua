local nn = require("nn")
local torch = require("torch")

local close = require("spec.support.modules").close

before_each(function()
  torch.manualSeed(1)
end)

describe("nn.Kmeans", function()
  it("moves each centre to the mean of its samples", function()
    local module, input = nn.Kmeans(2, 1), torch.Tensor({ { 0 }, { 2 }, { 10 }, { 14 } })
    module:initKmeansPlus(input)
    module:forward(input)
    module:backward(input)
    module:updateParameters(1)
    close(torch.Tensor({ { 1 }, { 12 } }), (module.weight:sort(1)))
    module:forward(input)
    assert.near(10, module.loss, 1e-6)
  end)
end)
