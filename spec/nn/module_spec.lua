local modules = require("spec.support.modules")
local nn = require("nn")
local torch = require("torch")

local chain, linear, refuses, T = modules.chain, modules.linear, modules.refuses, torch.Tensor
local ALL = { "weight", "bias", "gradWeight", "gradBias" }

describe("a module's fields", function()
  it("are read afresh at each call", function()
    local layer = linear({ { 1, 2 } })
    layer.weight, layer.bias = T({ { 10, 20 }, { 1, 1 } }), nil
    assert.same({ 50, 3 }, layer:forward(T({ 1, 2 })):totable())
  end)

  it("skip the input's gradient when gradInput is nil", function()
    local layer = linear({ { 1, 2 } })
    layer.gradInput = nil
    assert.is_nil(chain(layer):backward(T({ 3, 4 }), T({ 2 })))
    assert.is_nil(layer.gradInput)
    assert.same({ { 6, 8 } }, layer.gradWeight:totable())
  end)

  it("may be missing or stale, as in old files", function()
    local layer = torch.factory("nn.Threshold")()
    layer.threshold, layer.val, layer.output = 0, 0, torch.FloatTensor(7)
    assert.same({ 0, 2 }, layer:forward(T({ -1, 2 })):totable())
    assert.same({ 0, 5 }, layer:backward(T({ -1, 2 }), T({ 5, 5 })):totable())
  end)

  it("get a zero gradient back if it was emptied", function()
    local layer = linear({ { 1, 2 } })
    layer.gradWeight = T()
    layer:backward(T({ 3, 4 }), T({ 1 }))
    assert.same({ { 3, 4 } }, layer.gradWeight:totable())
  end)

  it("are named when they hold the wrong thing", function()
    local layer = nn.LeakyReLU()
    layer.negval = {}
    refuses(function()
      layer:forward(T({ 1 }))
    end, "nn.LeakyReLU: negval must be a number")
  end)
end)

describe("a module's methods", function()
  it("can be replaced on one instance, even where backward is fused", function()
    local layer, input = nn.BatchNormalization(1), T({ { 1 }, { 2 }, { 4 } })
    layer.accGradParameters = function() end
    layer:forward(input)
    layer:backward(input, input)
    assert.same({ 0 }, layer.gradBias:totable())
  end)

  it("can be called from a subclass", function()
    local home = {}
    local Doubled, parent = torch.class("DoubledLinear", "nn.Linear", home)
    function Doubled:updateOutput(input)
      return parent.updateOutput(self, input):mul(2)
    end
    local layer = home.DoubledLinear(1, 1, false)
    layer.weight:fill(3)
    assert.same({ 12 }, layer:forward(T({ 2 })):totable())
  end)

  it("leave an input intact that is the module's own last output", function()
    local layer = linear({ { 0, 1 }, { 2, 0 } })
    local first = layer:forward(T({ 1, 2 }))
    assert.same({ 2, 4 }, layer:forward(first):totable())
    assert.same({ 2, 2 }, first:totable())
  end)

  it("allocate nothing once warm", function()
    local branches =
      modules.fill(nn.ConcatTable(), chain(nn.Linear(4, 4), nn.Tanh()), nn.Identity())
    local net = chain(nn.View(4), branches, nn.CAddTable(), nn.BatchNormalization(4), nn.ReLU(true))
    net:add(nn.Dropout()):add(nn.LogSoftMax())
    local input, gradient = torch.randn(3, 2, 2), torch.randn(3, 4)
    local counts = {}
    for i = 1, 3 do
      net:forward(input)
      net:backward(input, gradient)
      counts[i] = require("torch.native").allocations()
    end
    assert.equal(counts[2], counts[3])
  end)
end)

describe("a refusal", function()
  it("gives the path to the layer, what came and what was expected", function()
    local net = chain(nn.Tanh(), modules.fill(nn.ConcatTable(), nn.Linear(13, 4)))
    refuses(function()
      net:forward(torch.ones(2, 17))
    end, "In 2 module of nn.Sequential:\nIn 1 module of nn.ConcatTable:\nnn.Linear:", "13", "2x17")
  end)

  local cases = {
    { "a table for a tensor", nn.Tanh(), { T(1) }, "expected a tensor" },
    { "a tensor for a table", nn.CAddTable(), T(2), "expected a table of tensors" },
    { "an empty input", nn.SoftMax(), T(), "nn.SoftMax: the input is empty" },
    { "another type", nn.Linear(2, 2), torch.FloatTensor(2), "is Float, but weight is Double" },
    { "integers", nn.Tanh(), torch.LongTensor(2), "got Long" },
    { "unequal terms", nn.CAddTable(), { T(2), T(3) }, "input 1 is 2, but input 2 is 3" },
    { "parts that do not join", nn.JoinTable(1), { T(2, 3), T(2, 4) }, "outside dimension 1" },
    { "sizes that do not divide", nn.View(4), T(2, 3), "2x3" },
    { "a slice out of range", nn.Narrow(2, 3, 2), T(2, 3), "index 3 with length 2" },
    { "a dimension out of range", nn.Sum(3), T(2, 3), "dimension 3" },
    { "a word out of range", nn.LookupTable(13, 2), T({ 77 }), "77" },
    { "a class out of range", nn.OneHot(13), T({ 77 }), "77" },
    { "a missing item", nn.SelectTable(3), { T(1) }, "item 3" },
    { "other features", nn.BatchNormalization(3), T(2, 4), "expected 3 features" },
  }
  for _, case in ipairs(cases) do
    it("meets " .. case[1], function()
      refuses(function()
        case[2]:forward(case[3])
      end, torch.type(case[2]), case[4])
    end)
  end

  it("meets a backward pass with no forward pass, or after another batch's", function()
    local layer = nn.Max(2)
    local function backward()
      layer:backward(torch.ones(3, 2), torch.ones(3))
    end
    refuses(backward, "needs a forward pass first")
    layer:updateOutput(torch.ones(5, 2))
    refuses(backward, "needs a forward pass on the same input")
  end)

  it("meets a transposed gradOutput, but not a flattened one", function()
    local layer, input = nn.ReLU(), torch.ones(2, 3)
    assert.same({ 2, 3 }, layer:backward(input, torch.ones(6)):size():totable())
    refuses(function()
      layer:backward(input, torch.ones(3, 2))
    end, "gradOutput of size 2x3", "got 3x2")
  end)
end)

describe("getParameters", function()
  it("returns the same memory when it is called again, on the model or on a part", function()
    local net = chain(nn.Linear(2, 1), nn.Linear(1, 1))
    local first = net:getParameters()
    local second, part = net:getParameters(), net:get(2):getParameters()
    first:range(1, 5)
    assert.same({ 1, 2, 3, 4, 5 }, second:totable())
    assert.same({ 4, 5 }, part:totable())
    assert.same({ { 4 } }, net:get(2).weight:totable())
  end)

  it("counts shared parameters once, after a conversion and a clone too", function()
    local layer = nn.Linear(3, 3)
    local net = chain(layer, layer:clone(unpack(ALL))):float():clone()
    assert.equal(12, net:getParameters():fill(7):nElement())
    assert.equal(7, net:get(2).bias[3])
  end)

  it("takes along the clones that share the parameters, and no others", function()
    local net = chain(nn.Linear(2, 3), nn.Linear(3, 1))
    local sharing, apart = net:clone(unpack(ALL)), net:clone()
    local weights, gradients = net:getParameters()
    weights:fill(7)
    gradients:fill(8)
    assert.same({ 7, 8 }, { sharing:get(2).bias[1], sharing:get(1).gradWeight[3][2] })
    assert.not_equal(7, apart:get(2).bias[1])
  end)

  it("changes nothing if weights are shared and their gradients are not", function()
    local layer = nn.Linear(3, 3)
    local net, storage = chain(layer, layer:clone("weight")), layer.weight:storage()
    refuses(function()
      net:getParameters()
    end, "must share its gradient")
    assert.equal(torch.pointer(storage), torch.pointer(layer.weight:storage()))
  end)
end)

describe("updateParameters", function()
  local function stepped(...)
    local layer = linear({ { 10 } })
    layer.gradWeight:fill(1)
    chain(layer, chain(layer:clone(...))):updateParameters(1)
    return layer.weight[1][1]
  end

  it("steps once along a shared gradient", function()
    assert.equal(9, stepped(unpack(ALL)))
  end)

  it("steps along each gradient that is not shared", function()
    assert.equal(8, stepped("weight", "bias"))
  end)
end)

describe("clearState", function()
  it("drops results and buffers, and leaves the caller's tensors alone", function()
    local net, input = chain(nn.Identity(), nn.Dropout()), torch.ones(4)
    net:forward(input)
    net:clearState()
    assert.equal(0, net.output:nElement() + net:get(2).noise:nElement())
    assert.same({ 1, 1, 1, 1 }, input:totable())
  end)
end)
