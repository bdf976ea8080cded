local nn = require("nn")
local shell = require("spec.support.shell")
local torch = require("torch")

describe("nn.Jacobian", function()
  local Jacobian = nn.Jacobian

  it("finds the transposed weight for a linear layer, both ways", function()
    local module, input = nn.Linear(3, 2), torch.randn(3)
    assert.near(0, Jacobian.forward(module, input):dist(module.weight:t()), 1e-8)
    assert.near(0, Jacobian.backward(module, input):dist(module.weight:t()), 1e-12)
  end)

  it("measures a wrong gradient", function()
    local module = nn.MulConstant(3)
    module.updateGradInput = nn.Identity.updateGradInput
    assert.near(2, Jacobian.testJacobian(module, torch.Tensor(2, 3):t()), 1e-8)
  end)

  it("passes a sound layer's updates and saving", function()
    local module, input, count = nn.Linear(3, 2), torch.randn(4, 3), 0
    assert.near(0, Jacobian.testJacobianUpdateParameters(module, input, module.weight), 1e-8)
    assert.same({ 0, 0 }, { Jacobian.testIO(module, input) })
    for _, gap in pairs(Jacobian.testAllUpdate(module, input, "weight", "gradWeight")) do
      assert.near(0, gap, 1e-12)
      count = count + 1
    end
    assert.equal(4, count)
  end)
end)

-- Enabling it changes nn for good, so each of these has a process of its own.
describe("nn.hessian", function()
  local function printed_by(source)
    return (shell.script('require("nn").hessian.enable()\n' .. source))
  end

  it("gives the diagonals of a convolution", function()
    local printed = printed_by([[
      for _, part in ipairs({ "Input", "Weight", "Bias" }) do
        local test = nn.Jacobian["testDiagHessian" .. part]
        io.write(("%.9f "):format(test(nn.SpatialConvolution(2, 3, 2, 2), torch.Tensor(2, 4, 3))))
      end
    ]])
    assert.equal(("0.000000000 "):rep(3), printed)
  end)

  it("goes through a Sequential, into a third flat vector", function()
    local printed = printed_by([[
      local model = nn.Sequential():add(nn.Linear(1, 1)):add(nn.Square())
      model:initDiagHessianParameters()
      local weights, _, diagonal = model:getParameters()
      weights:copy(torch.Tensor({ 2, 1 }))
      local input, ones = torch.Tensor({ 3 }), torch.ones(1)
      model:forward(input)
      local of_input = model:updateDiagHessianInput(input, ones)[1]
      model:accDiagHessianParameters(input, ones)
      print(table.concat({ of_input, diagonal[1], diagonal[2], model:get(1).output[1] }, " "))
    ]])
    assert.equal(table.concat({ 14 ^ 2 * 4, 14 ^ 2 * 9, 14 ^ 2, 7 }, " ") .. "\n", printed)
  end)
end)

describe("nn.StochasticGradient", function()
  it("fits a line, and reports each pass", function()
    local dataset, model, losses = {}, nn.Linear(1, 1), {}
    for x = -2, 2 do
      table.insert(dataset, { torch.Tensor({ x }), torch.Tensor({ 3 * x + 1 }) })
    end
    function dataset.size()
      return #dataset
    end
    local trainer = nn.StochasticGradient(model, nn.MSECriterion())
    trainer.learningRate = 0.1
    function trainer.hookIteration(_, iteration, loss)
      losses[iteration] = loss
    end
    local printed = stub(_G, "print")
    finally(function()
      printed:revert()
    end)
    trainer:train(dataset)
    assert.equal(25, #losses)
    assert.near(3, model.weight[1][1], 1e-6)
    assert.near(1, model.bias[1], 1e-6)
  end)
end)
