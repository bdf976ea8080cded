local nn = require("nn")
local torch = require("torch")

local close = require("spec.support.modules").close

before_each(function()
  torch.manualSeed(1)
end)

describe("sparse layers", function()
  local dense = torch.Tensor({ { 0.5, 0, 0, -2 }, { 0, 0, 0, 0 }, { 0, 0, 0, 3 } })
  local keys, values = torch.LongTensor({ 1, 4, 4 }), torch.Tensor({ 0.5, -2, 3 })
  local entries = torch.cat(keys:double(), values, 2)

  local function train_beside_linear(module, weight, input)
    local linear, gradOutput = nn.Linear(4, 2), torch.randn(3, 2)
    weight:copy(linear.weight)
    module.bias:copy(linear.bias)
    for passes = 1, 3 do
      for _, case in ipairs({ { module, input }, { linear, dense } }) do
        case[1]:zeroGradParameters()
        for _ = 1, passes do
          case[1]:forward(case[2])
          case[1]:backward(case[2], gradOutput, 0.5)
        end
        case[1]:updateParameters(0.1)
      end
      close(linear:forward(dense), module:forward(input))
    end
  end

  for form, input in pairs({
    table = { entries:sub(1, 2), torch.Tensor(), entries:sub(3, 3) },
    padded = torch.Tensor({
      { { 1, 0.5 }, { 4, -2 } },
      { { 0, 0 }, { 0, 0 } },
      { { 4, 3 }, { 0, 0 } },
    }),
  }) do
    it("SparseLinear trains like Linear on a " .. form .. " batch", function()
      local module = nn.SparseLinear(4, 2)
      train_beside_linear(module, module.weight, input)
    end)
  end

  it("SparseLinear zeroes what an optimiser wrote to its gradient", function()
    local module = nn.SparseLinear(4, 2)
    local _, gradient = module:getParameters()
    module:zeroGradParameters()
    module:forward(entries)
    module:backward(entries, torch.ones(2))
    gradient:add(1)
    module:zeroGradParameters()
    assert.equal(0, gradient:norm())
  end)

  it("IndexLinear trains like Linear", function()
    local module = nn.IndexLinear(4, 2)
    train_beside_linear(module, module.weight:t(), { keys, values, torch.LongTensor({ 2, 0, 1 }) })
  end)

  it("IndexLinear scales each feature by the largest seen in training", function()
    local module = nn.IndexLinear(4, 1, false, 0, nil, nil, true)
    module.weight:select(2, 5):fill(1)
    local input = { keys, values, torch.LongTensor({ 1, 1, 1 }) }
    close(torch.Tensor({ { 1 }, { -2 / 3 }, { 1 } }), module:forward(input))
    module:evaluate()
    close(torch.Tensor({ 1 }), module:forward({ keys:sub(3, 3), torch.Tensor({ 9 }) }))
    module:backwardUpdate({ keys:sub(3, 3), torch.Tensor({ 1.5 }) }, torch.ones(1), 0.1)
    close(torch.Tensor({ 3, 1 / 3, 1, -0.1, 0.95 }), module.weight[4])
  end)
end)
