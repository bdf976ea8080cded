local nn = require("nn")
local torch = require("torch")

local T = torch.Tensor

local close = require("spec.support.modules").close

before_each(function()
  torch.manualSeed(1)
end)

describe("weight normalisation", function()
  it("converts to and from nn.Linear", function()
    local linear, input = nn.Linear(3, 2):float(), torch.randn(4, 3):float()
    local normalized = nn.LinearWeightNorm.fromLinear(linear)
    normalized:evaluate()
    close(linear:forward(input), normalized:clearState():forward(input))
    close(linear.weight, normalized:toLinear().weight)
  end)

  it("rebuilds a weight that the file leaves out, and trains on", function()
    local saved, input = nn.WeightNorm(nn.SpatialConvolution(2, 3, 2, 2), 2), torch.randn(2, 3, 3)
    local bare = saved:clone()
    bare.weight, bare.gradWeight, bare:get(1).weight, bare:get(1).gradWeight = nil, nil, nil, nil
    local loaded = bare:clone()
    for _, module in ipairs({ saved, loaded }) do
      module:zeroGradParameters()
      module:backward(input, module:forward(input):clone())
      module:updateParameters(0.1)
    end
    close(saved:forward(input), loaded:forward(input))
  end)

  it("shares what the weight is made from", function()
    local first, input = nn.WeightNorm(nn.Linear(3, 2)), torch.randn(3)
    local second = first:clone("weight", "bias")
    first.g:mul(2)
    close(first:forward(input), second:forward(input))
  end)
end)

describe("nn.LinearWeightNorm", function()
  it("is linear in a direction that is shorter than eps", function()
    local layer, x = nn.LinearWeightNorm(1, 1, false, 2), T({ 5 })
    layer.v:fill(1)
    layer.g:fill(6)
    assert.equal(6 * 1 / 2 * 5, layer:forward(x)[1])
    layer:backward(x, T({ 1 }))
    assert.equal(6 / 2 * 5, layer.gradV:sum())
  end)
end)
