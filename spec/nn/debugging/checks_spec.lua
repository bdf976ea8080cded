local files = require("spec.support.files")
local gpu = require("spec.support.gpu")
local nn = require("nn")
local torch = require("torch")

local function chain(...)
  return nn.Sequential(...)
end

-- A layer whose gradInput is off by a factor.
local function skewed(layer, factor)
  local original = layer.updateGradInput
  function layer:updateGradInput(input, gradOutput)
    self.gradInput = torch.mul(original(self, input, gradOutput), factor)
    return self.gradInput
  end
  return layer
end

describe("nn.findNaN", function()
  local x = torch.Tensor({ { -1, 0 }, { 1, 2 } })

  it("finds nothing in a sound model", function()
    assert.is_nil(nn.findNaN(chain(nn.Linear(2, 2), nn.Tanh()), x))
  end)

  it("names the first module forward, also when compiled, and spoils no statistics", function()
    local log = nn.Log():setName("log")
    local model = chain(chain(nn.Identity(), log):setName("body"), nn.BatchNormalization(2))
    local before = torch.serialize(model)
    for _, form in ipairs({ model, nn.compile(model) }) do
      local message, module = nn.findNaN(form, x)
      assert.equal('NaN in the output of module 1.2 "body.log" (nn.Log)', message)
      assert.equal(log, module)
    end
    assert.equal(before, torch.serialize(model))
  end)

  it("names the first module backward, and a NaN after an infinity", function()
    local model = chain(nn.MulConstant(0), nn.Abs(), skewed(nn.Identity(), math.huge))
    local message, module = nn.findNaN(model, x)
    assert.matches(
      "^an infinity in the gradInput of module 3 .*, and then NaN in the gradInput",
      message
    )
    assert.equal(model:get(3), module)
    assert.is_nil(nn.findNaN(model, x, { backward = false }))
  end)

  it("names the place of a module that has several", function()
    local log = nn.Log()
    assert.matches("of module 2 ", nn.findNaN(chain(log, log), torch.Tensor({ 0.5 })))
    assert.matches("of module 2 ", nn.findNaN(chain(chain(log), log), torch.Tensor({ 0.5 })))
  end)

  it("watches a script's own step", function()
    local model = chain(nn.Tanh())
    local message = nn.findNaN(model, function()
      model:backward(x, model:forward(x) * (0 / 0))
    end)
    assert.equal("NaN in the gradOutput", message)
  end)
end)

describe("nn.checkGradients", function()
  local function network(activation)
    local convolution = nn.SpatialConvolution(2, 4, 3, 3)
    local model = chain(convolution, nn.SpatialBatchNormalization(4), nn.ReLU(true))
    model:add(nn.SpatialMaxPooling(2, 2, 2, 2)):add(nn.View(-1, 16)):add(nn.Dropout())
    local tied = nn.Linear(16, 16)
    return model:add(chain(tied, activation, tied, tied:clone("weight"))):float()
  end
  local x = torch.FloatTensor(3, 2, 6, 6):normal()

  it("passes kinks, dropout and tied weights in float, and leaves the model as it was", function()
    local model = network(nn.Tanh())
    model:backward(x, model:forward(x))
    local before, state = torch.serialize(model), torch.getRNGState()
    assert(nn.checkGradients(model, x))
    assert.equal(before, torch.serialize(model))
    assert.is_true(state:equal(torch.getRNGState()))
    assert(nn.checkGradients(nn.compile(model), x))
  end)

  it("passes an output that is only rounding error", function()
    local model = chain(nn.SoftMax(), nn.Sum(2), nn.AddConstant(-1))
    assert(nn.checkGradients(model, torch.randn(40, 3)))
  end)

  it("passes indices", function()
    local model = chain(nn.LookupTable(5, 3), nn.SeqLSTM(3, 2))
    assert(nn.checkGradients(model, torch.LongTensor({ { 1, 5 }, { 2, 2 } })))
    assert(nn.checkGradients(model, torch.Tensor({ { 1, 5 }, { 2, 2 } })))
  end)

  it("names only the wrong module, even for a small error", function()
    local wrong = skewed(nn.Tanh(), 1.002):setName("squash")
    local ok, message, module = nn.checkGradients(network(wrong), x)
    assert.is_false(ok)
    assert.equal(wrong, module)
    assert.matches('^module 7.2 "7.squash" %(nn.Tanh%): [^\n]*gradInput gives[^\n]*$', message)
  end)

  it("names a wrong parameter, and lists several modules from the last", function()
    local layer = nn.Linear(2, 2)
    function layer:accGradParameters(...)
      nn.Linear.accGradParameters(self, ...)
      self.gradBias:zero()
    end
    local _, message = nn.checkGradients(chain(skewed(nn.Abs(), -1), layer), torch.randn(3, 2))
    assert.matches("^module 2 [^\n]*gradBias gives 0,[^\n]*\nmodule 1 ", message)
  end)

  it("names a container that is wrong by itself", function()
    local sum = skewed(nn.Concat(2):add(nn.Tanh()), 2)
    sum.backward = nn.Module.backward
    assert.equal(sum, select(3, nn.checkGradients(chain(sum), torch.randn(3, 2))))
  end)

  it("follows a method that reaches its module through an upvalue", function()
    local layer = nn.Tanh()
    function layer.updateGradInput(_, ...)
      return nn.Tanh.updateGradInput(layer, ...)
    end
    assert(nn.checkGradients(chain(layer), torch.randn(3)))
    assert.equal(0, layer.gradInput:dim())
  end)

  it("does not pass a module that it cannot check", function()
    local _, message = nn.checkGradients(chain(nn.Log(), nn.Tanh()), -torch.ones(2))
    assert.equal("module 1 (nn.Log): its output holds NaN, so it cannot be checked", message)
    local drifting = nn.AddConstant(0)
    function drifting:updateOutput(input)
      self.constant_scalar = self.constant_scalar + 1
      return nn.AddConstant.updateOutput(self, input)
    end
    assert.matches("changes from one pass", select(2, nn.checkGradients(drifting, torch.ones(2))))
  end)

  it("leaves the plan of a compiled model alone", function()
    local compiled = nn.compile(network(nn.Tanh()))
    local output = compiled:forward(x):clone()
    local expected = compiled:backward(x, output):clone()
    assert(nn.checkGradients(compiled, x * 2))
    nn.profile(compiled, x * 2)
    assert.equal(0, compiled:backward(x, output):dist(expected))
  end)

  it("refuses bad arguments", function()
    files.refuses("the input must be", nn.checkGradients, nn.Tanh())
    files.refuses("tolerance must be", nn.checkGradients, nn.Tanh(), x, { tolerance = 0 })
  end)
end)

gpu.describe("the debugging tools", function()
  it("check a model on a GPU", function()
    local model = chain(nn.Linear(2, 2), skewed(nn.Exp(), 0 / 0)):cuda()
    local x = torch.randn(3, 2):cuda()
    assert.equal(model:get(2), select(2, nn.findNaN(model, x)))
    assert.equal(model:get(2), select(3, nn.checkGradients(model, x)))
    assert(nn.checkGradients(model:get(1), x))
  end)
end)
