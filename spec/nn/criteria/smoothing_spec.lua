local gpu = require("spec.support.gpu")
local nn = require("nn")
local torch = require("torch")

local close = require("spec.support.sequences").close

describe("labelSmoothing", function()
  local weights, target = torch.Tensor({ 1, 2, 0.5 }), torch.LongTensor({ 2, -100, 3 })
  -- A tenth of each target goes to each class, and the second sample counts for nothing.
  local shares = torch.Tensor({ { 0.1, 0.8, 0.1 }, { 0, 0, 0 }, { 0.1, 0.1, 0.8 } })
  local factors = torch.cmul(shares, weights:view(1, 3):expand(3, 3)) / -(2 + 0.5)

  it("mixes each target with the uniform distribution", function()
    local x, log_softmax = torch.randn(3, 3), nn.LogSoftMax()
    local logs = log_softmax:forward(x)
    local likelihood = nn.ClassNLLCriterion(weights, { labelSmoothing = 0.3 })
    assert.near(logs:dot(factors), likelihood:forward(logs, target), 1e-12)
    close(factors, likelihood:backward(logs, target))
    local entropy = nn.CrossEntropyCriterion({ weights = weights, labelSmoothing = 0.3 })
    assert.near(logs:dot(factors), entropy:forward(x, target), 1e-12)
    close(log_softmax:backward(x, factors), entropy:backward(x, target))
  end)

  it("works at each pixel", function()
    local x, rows = torch.randn(3, 3), nn.CrossEntropyCriterion(weights, true, -100, 0.3)
    local pixels = nn.SpatialCrossEntropyCriterion(weights, true, -100, 0.3)
    local image, classes = x:t():contiguous():view(1, 3, 3, 1), target:view(1, 3, 1)
    assert.near(rows:forward(x, target), pixels:forward(image, classes), 1e-12)
    close(rows:backward(x, target):t(), pixels:backward(image, classes))
  end)

  it("is a share", function()
    assert.error_matches(function()
      nn.CrossEntropyCriterion({ labelSmoothing = 10 })
    end, "labelSmoothing from 0 to 1, got 10")
  end)

  gpu.describe("on a GPU", function()
    it("gives the same, for few classes and many", function()
      for _, classes in ipairs({ 3, 300 }) do
        gpu.compare(function(x, each)
          local results = {}
          for _, class in ipairs({ nn.ClassNLLCriterion, nn.CrossEntropyCriterion }) do
            local criterion = class(each, true, -100, 0.3):type(x:type())
            table.insert(results, x.new({ (criterion:forward(x, target)) }))
            table.insert(results, criterion:backward(x, target))
          end
          return results
        end, torch.randn(3, classes), torch.rand(classes))
      end
    end)
  end)
end)
