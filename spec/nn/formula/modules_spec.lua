local nn = require("nn")
local torch = require("torch")

local close = require("spec.support.modules").close

before_each(function()
  torch.manualSeed(1)
end)

describe("a direct update", function()
  for name, build in pairs({
    Cosine = nn.Cosine,
    WeightedEuclidean = nn.WeightedEuclidean,
    LinearWeightNorm = nn.LinearWeightNorm,
    PartialLinear = nn.PartialLinear,
    WeightNorm = function(...)
      return nn.WeightNorm(nn.Linear(...))
    end,
  }) do
    it("steps " .. name .. " as its gradients would", function()
      local direct, input, gradOutput = build(3, 4), torch.randn(2, 3), torch.randn(2, 4)
      local stored = direct:clone()
      direct:forward(input)
      direct:backwardUpdate(input, gradOutput, 0.3)
      stored:forward(input)
      stored:backward(input, gradOutput)
      stored:updateParameters(0.3)
      close(stored:getParameters(), (direct:getParameters()))
    end)
  end
end)

describe("bad input", function()
  for message, case in pairs({
    ["nn.MM: cannot multiply 2x3 by 2x3"] = { nn.MM(), { torch.ones(2, 3), torch.ones(2, 3) } },
    ["nn.DotProduct: expected a table of 2"] = { nn.DotProduct(), torch.ones(3, 2) },
    ["nn.Cosine: expected samples of 3"] = { nn.Cosine(3, 2), torch.ones(4) },
    ["expected a torch.DoubleTensor"] = { nn.Normalize(2), torch.ones(4):float() },
    ["features from 1 to 5, got 6"] = { nn.SparseLinear(5, 2), torch.Tensor({ { 6, 1 } }) },
    ["weighs 2 experts"] = { nn.MixtureTable(), { torch.ones(2), { torch.ones(3) } } },
    ["as many values as keys"] = { nn.IndexLinear(5, 2), { torch.ones(2):long(), torch.ones(3) } },
  }) do
    it("is refused with: " .. message, function()
      assert.error_matches(function()
        case[1]:forward(case[2])
      end, message, 1, true)
    end)
  end
end)

describe("nn.L1Penalty", function()
  it("adds the gradient of its loss", function()
    local module, input = nn.L1Penalty(3, true), torch.Tensor({ -2, 0, 4 })
    close(input, module:forward(input))
    assert.equal(6, module.loss)
    close(torch.Tensor({ 0, 1, 2 }), module:backward(input, torch.ones(3)))
  end)
end)
