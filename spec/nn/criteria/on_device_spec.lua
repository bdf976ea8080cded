local nn = require("nn")
local torch = require("torch")

describe("a criterion's lossTensor", function()
  it("holds the loss that forward gives, and prepares backward as that does", function()
    local x, classes = torch.rand(3, 4), torch.Tensor({ 1, 4, 2 })
    local summed = nn.CrossEntropyCriterion()
    summed.nll.sizeAverage = false
    for criterion, target in pairs({
      [summed] = classes,
      [nn.ClassNLLCriterion(torch.rand(4))] = classes,
      [nn.MSECriterion()] = torch.rand(3, 4),
      [nn.MultiMarginCriterion()] = classes,
      [nn.WeightedMSECriterion(torch.rand(4))] = torch.rand(3, 4),
    }) do
      local twin = criterion:clone()
      assert.same({ (twin:forward(x, target)) }, criterion:lossTensor(x, target):totable())
      assert.is_true(twin:backward(x, target):equal(criterion:backward(x, target)))
    end
  end)
end)
