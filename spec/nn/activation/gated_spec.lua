-- Recorded values are those of PyTorch 2.13.0's functions of the same names, in double.
local nn = require("nn")
local sequences = require("spec.support.sequences")
local torch = require("torch")

local close, wave = sequences.close, sequences.wave

describe("nn.GELU and nn.SiLU", function()
  it("give PyTorch's values", function()
    local x = wave(1, 4):mul(3)
    close({ 2.50978503, 2.71919843, 0.28110415, -0.02631728 }, nn.GELU():forward(x))
    close({ 2.51023272, 2.71967101, 0.28109484, -0.02599901 }, nn.GELU("tanh"):forward(x))
    close({ 2.33719147, 2.56054312, 0.25583096, -0.21251839 }, nn.SiLU():forward(x))
  end)

  it("become ReLU far from 0", function()
    local x = torch.FloatTensor({ -1e6, -200, 200, 1e6 })
    for _, layer in ipairs({ nn.GELU(), nn.GELU("tanh"), nn.SiLU() }) do
      close({ 0, 0, 200, 1e6 }, layer:float():forward(x))
      close({ 0, 0, 1, 1 }, layer:backward(x, x:clone():fill(1)))
    end
  end)
end)

describe("nn.Mish", function()
  it("is x * tanh(softplus(x))", function()
    local x = wave(1, 4):mul(3)
    close(torch.exp(x):log1p():tanh():cmul(x):totable(), nn.Mish():forward(x))
    assert.near(0, nn.Jacobian.testJacobian(nn.Mish(), x, -6, 6), 1e-6)
  end)

  it("becomes ReLU far from 0", function()
    local layer, x = nn.Mish():float(), torch.FloatTensor({ -math.huge, -200, 200, 1e6 })
    close({ 0, 0, 200, 1e6 }, layer:forward(x))
    close({ 0, 0, 1, 1 }, layer:backward(x, x:clone():fill(1)))
  end)
end)

describe("nn.HardSwish", function()
  it("is 0 below -3, x above 3, and x * (x + 3) / 6 between", function()
    local layer, x = nn.HardSwish(), torch.Tensor({ -math.huge, -4, -1.5, 0, 1.5, 4 })
    close({ 0, 0, -0.375, 0, 1.125, 4 }, layer:forward(x))
    close({ 0, 0, 0, 0.5, 1, 1 }, layer:backward(x, torch.ones(6)))
  end)
end)
