local modules = require("spec.support.modules")
local nn = require("nn")
local torch = require("torch")
local tree = require("torch.support.tree")
local values = require("nn.values")
require("nngraph")

local chain, fill, refuses = modules.chain, modules.fill, modules.refuses
local SHARED = { "weight", "bias", "gradWeight", "gradBias" }

local function assert_near(expected, actual)
  tree.map(function(want, got)
    assert.near(0, (want - got):abs():max(), 1e-12)
  end, expected, actual)
end

local function gradients(model, gradInput)
  local _, of_parameters = model:parameters()
  return values.copy(nil, { gradInput, of_parameters })
end

-- The output and gradients of a forward and a backward in turn.
local function step(model, input, gradOutput)
  model:zeroGradParameters()
  local output = values.copy(nil, model:forward(input))
  return gradients(model, model:backward(input, gradOutput)), output
end

local function layers()
  return nn.Linear(3, 3), nn.BatchNormalization(3), nn.Tanh(), nn.Linear(3, 3)
end

-- Each makes a model that runs the given modules one after another.
local CONTAINERS = {
  Sequential = chain,
  ["nested containers"] = function(...)
    local model = nn.Sequential()
    for i, module in ipairs({ ... }) do
      model:add(i % 2 == 0 and nn.Bottle(module) or fill(nn.Concat(2), module))
    end
    return model
  end,
  DAG = function(...)
    local nodes = {}
    for i, module in ipairs({ ... }) do
      nodes[i] = chain(module)
    end
    return nn.DAG():connect(unpack(nodes)):setInput(nodes[1]):setOutput(nodes[#nodes])
  end,
  gModule = function(...)
    local input = nn.Identity()()
    local node = input
    for _, module in ipairs({ ... }) do
      node = module(node)
    end
    return nn.gModule({ input }, { node })
  end,
}

for name, build in pairs(CONTAINERS) do
  describe("In " .. name .. ",", function()
    local a, b, g

    before_each(function()
      torch.manualSeed(1)
      a, b, g = torch.randn(4, 3), torch.randn(5, 3), torch.randn(4, 3)
    end)

    it("backward differentiates its own input, and leaves statistics and outputs", function()
      local first, norm, tanh, last = layers()
      local model = build(first, norm, tanh, last)
      local expected = step(model, a, g)
      model:zeroGradParameters()
      local output = model:forward(b)
      local before = values.copy(nil, { output, norm.running_mean })

      assert_near(expected, gradients(model, model:backward(a, g)))
      assert_near(before, { output, norm.running_mean })
    end)

    it("so do the two halves of backward", function()
      local model = build(layers())
      local expected = step(model, a, g)
      model:zeroGradParameters()
      model:updateOutput(b)
      model:updateGradInput(a, g)
      model:accGradParameters(a, g)
      assert_near(expected, gradients(model, model.gradInput))
    end)

    it("backward refuses another input if forward drew random numbers", function()
      local model = build(nn.Linear(3, 3), nn.Dropout())
      model:forward(a)
      model:forward(b)
      refuses(function()
        model:backward(a, g)
      end, "needs a forward on the same input", "nn.Dropout")
    end)

    it("a copy of the input counts as the same input", function()
      local model = build(nn.Dropout(), nn.Tanh())
      a[1][1] = 0 / 0
      model:forward(a)
      local expected = model:backward(a, g):sub(2, 4):clone()
      assert_near(expected, model:backward(a:clone(), g):sub(2, 4))
    end)

    it("backward is right after another model has run one of the modules", function()
      local first, norm, tanh, last = layers()
      local model = build(first, norm, tanh, last)
      local expected = step(model, a, g)
      model:zeroGradParameters()
      chain(tanh):forward(b)
      assert_near(expected, gradients(model, model:backward(a, g)))
    end)

    it("a module with several places computes like clones that share it", function()
      local block, drop = chain(layers()), nn.Dropout()
      local twice = build(block, drop, block, drop, block:get(3))
      local copy = block:clone()
      local apart = build(copy, drop:clone(), copy:clone(unpack(SHARED)), drop:clone(), nn.Tanh())
      for _, model in ipairs({ twice, apart }) do
        torch.manualSeed(2)
        step(model, a, g)
        model:updateParameters(0.1)
      end

      torch.manualSeed(3)
      local got = { step(twice, a, g) }
      torch.manualSeed(3)
      assert_near({ step(apart, a, g) }, got)
    end)

    it("backward is right after a forward that failed halfway", function()
      local model = build(nn.Tanh(), nn.Linear(3, 3))
      local expected = step(model, a, g)
      model:zeroGradParameters()
      assert.is_false((pcall(model.forward, model, torch.randn(4, 2))))
      assert_near(expected, gradients(model, model:backward(a, g)))
    end)

    it("a module that is frozen after forward is frozen in all its places", function()
      local scale = nn.CMul(3)
      local model = build(scale, nn.Tanh(), scale)
      model:zeroGradParameters()
      model:forward(a)
      function scale.accGradParameters() end
      model:backward(a, g)
      assert.equal(0, scale.gradWeight:norm())
    end)

    it("backward is right after a module was replaced", function()
      local model = build(nn.Linear(3, 3), nn.Tanh(), nn.Square())
      model:forward(a)
      model:replace(function(module)
        return torch.type(module) == "nn.Tanh" and nn.MulConstant(2) or module
      end)
      model:zeroGradParameters()
      local ok, gradInput = pcall(model.backward, model, a, g)
      if name == "DAG" and not ok then return assert.matches("forward", gradInput) end
      local got = gradients(model, gradInput)
      assert_near(step(model, a, g), got)
    end)

    it("backward keeps the mode of its forward", function()
      local model = build(nn.BatchNormalization(3), nn.Dropout(), nn.RReLU())
      for _, modes in ipairs({ { "training", "evaluate" }, { "evaluate", "training" } }) do
        model[modes[1]](model)
        local expected = step(model, a, g)
        model:zeroGradParameters()
        model[modes[2]](model)
        assert_near(expected, gradients(model, model:backward(a, g)))
      end
    end)
  end)
end

describe("A module with two places", function()
  it("gives each its own output, and follows later changes", function()
    local scale = nn.MulConstant(2)
    local both = fill(nn.ParallelTable(), scale, scale)
    local input = { torch.Tensor({ 1 }), torch.Tensor({ 10 }) }
    assert_near({ torch.Tensor({ 2 }), torch.Tensor({ 20 }) }, both:forward(input))
    scale.constant_scalar = 3
    assert_near({ torch.Tensor({ 3 }), torch.Tensor({ 30 }) }, both:forward(input))
    assert.equal(scale, both:get(2))
  end)

  it("may hold a container in a field, also under autograd", function()
    local square, holder = nn.Square(), nn.Module()
    holder.inner = chain(square, square)
    function holder:updateOutput(input)
      self.output = self.inner:updateOutput(input)
      return self.output
    end
    function holder:updateGradInput(input, gradOutput)
      self.gradInput = self.inner:updateGradInput(input, gradOutput)
      return self.gradInput
    end
    local model, x, autograd = chain(holder, holder), torch.Tensor({ 2 }), require("autograd")
    assert.equal(16 * 2 ^ 15, step(model, x, torch.Tensor({ 1 }))[1][1])
    local _, gradient = autograd.vjp(autograd.functionalize(model).entry, x, torch.Tensor({ 1 }))
    assert.equal(16 * 2 ^ 15, gradient[1])
  end)

  it("may be a script's own, with buffers", function()
    local square = nn.Module()
    square.saved = torch.Tensor()
    function square:updateOutput(input)
      return self.output:cmul(input, self.saved:resizeAs(input):copy(input))
    end
    function square:updateGradInput(_, gradOutput)
      return self.gradInput:cmul(gradOutput, self.saved):mul(2)
    end
    local result = step(chain(square, square), torch.Tensor({ 2 }), torch.Tensor({ 1 }))
    assert.equal(4 * 2 ^ 3, result[1][1])
  end)

  it("is refused if it remembers", function()
    local layer = nn.MultiHeadAttention(4, 2, { causal = true }):remember()
    refuses(function()
      chain(layer, layer):forward(torch.randn(2, 1, 4))
    end, "only one place")
  end)
end)

describe("backward", function()
  it("of a single layer differentiates its own input", function()
    local tanh, zero = nn.Tanh(), torch.zeros(1)
    tanh:forward(zero)
    tanh:forward(torch.ones(1))
    assert.equal(1, tanh:backward(zero, torch.ones(1))[1])
  end)

  it("is matched by updateGradInput, also in a single layer or a decorator", function()
    local a, b, g = torch.randn(4, 3), torch.randn(4, 3), torch.randn(4, 3)
    for _, model in ipairs({ nn.Tanh(), nn.Normalize(2), nn.SoftMin(), nn.Bottle(nn.Tanh(), 1) }) do
      local expected = step(model, a, g)[1]
      for _, method in ipairs({ "forward", "updateOutput" }) do
        model[method](model, b)
        assert_near(expected, model:updateGradInput(a, g))
      end
    end
  end)

  it("follows an updateOutput that came after the last forward", function()
    local layer, ones = nn.Dropout(), torch.ones(20)
    layer:forward(torch.zeros(20))
    assert_near(layer:updateOutput(ones):clone(), layer:backward(ones, ones))
  end)

  it("refuses another input after dropout, also if the first layer works in place", function()
    local model, a, b = chain(nn.ReLU(true), nn.Dropout()), torch.randn(20), torch.randn(20)
    for _ = 1, 2 do
      model:forward(a:clone())
      local output = model:forward(b:clone()):clone()
      refuses(function()
        model:backward(a, torch.ones(20))
      end, "cannot be repeated")
      assert_near(output, model:backward(b, b:clone()))
    end
  end)

  it("refuses a buffer that got other values after dropout, and takes the same ones", function()
    local model, a, g = chain(nn.Linear(3, 3)), torch.randn(4, 3), torch.randn(4, 3)
    local buffer = a:clone()
    model:forward(buffer)
    model:add(nn.Dropout()):forward(buffer)
    local expected = model:backward(buffer, g):clone()
    refuses(function()
      model:backward(buffer:add(1), g)
    end, "cannot be repeated")
    assert_near(expected, model:backward(buffer:copy(a), g))
  end)

  it("takes a buffer with other values if it does not read them", function()
    local encoder, head, ones = nn.Tanh(), chain(nn.Dropout(), nn.Square()), torch.ones(20)
    head:forward(encoder:forward(ones))
    local expected = head:backward(encoder.output, ones):clone()
    assert_near(expected, head:backward(encoder:forward(ones * 2), ones))
  end)

  it("follows edits of a Sequential since forward", function()
    local x, one = torch.Tensor({ 3 }), torch.ones(1)
    local inner = chain(nn.Square())
    local model = chain(inner, nn.Square())
    model:forward(x)
    inner:insert(nn.MulConstant(2), 1)
    assert.equal(4 * 16 * 3 ^ 3, model:backward(x, one)[1])
    inner:remove()
    assert.equal(2 * 4 * 3, model:backward(x, one)[1])
    inner:add(nn.Dropout())
    refuses(function()
      model:backward(x, one)
    end, "has been edited")
  end)

  it("needs no new forward after the last module of a model was removed", function()
    local model, ones = chain(nn.Dropout(), nn.SoftMax()), torch.ones(20)
    model:forward(ones)
    model:remove()
    assert_near(model.output, model:backward(ones, ones))
  end)

  it("lets a script change an output that was computed in place", function()
    local layer, x = nn.RReLU(0.5, 0.5, true), -torch.ones(4)
    layer:forward(x):sign()
    assert.equal(2, layer:backward(x, torch.ones(4)):sum())
  end)

  it("of a gModule takes the gradient that a script's updateGradInput returns", function()
    local layer, one = nn.Linear(1, 1), torch.ones(1)
    function layer.updateGradInput()
      return one * 7
    end
    assert.equal(7, step(CONTAINERS.gModule(layer), one, one)[1][1])
  end)

  it("sees a buffer that was filled again since forward", function()
    local model, a, g = chain(layers()), torch.randn(4, 3), torch.randn(4, 3)
    local expected, buffer = step(model, a, g), torch.randn(4, 3)
    model:zeroGradParameters()
    model:forward(buffer)
    assert_near(expected, gradients(model, model:backward(buffer:copy(a), g)))
  end)

  it("sees that the same tensor came with another layout", function()
    local model, x, g = nn.Framewise(nn.Tanh()), torch.randn(3, 2, 2), torch.ones(3, 2, 2)
    local short, long = nn.SequenceLayout({ 3, 1 }), nn.SequenceLayout({ 1, 3 })
    model:forward({ x, short })
    local expected = model:backward({ x, short }, { g, short })[1]:clone()
    model:forward({ x, long })
    assert_near(expected, model:backward({ x, short }, { g, short })[1])
  end)

  it("sums the gradients of branches that share their memory", function()
    local double, triple, one = nn.MulConstant(2), nn.MulConstant(3), torch.ones(1)
    triple.gradInput = double.gradInput
    for second, sum in pairs({ [triple] = 2 + 3, [nn.Identity()] = 2 + 1 }) do
      local model = fill(nn.ConcatTable(), double, second)
      assert.equal(sum, step(model, one, { one, one })[1][1])
    end
  end)

  it("accepts the original of an input that a layer overwrote", function()
    local model, x = chain(nn.Dropout(0.5, false, true)), torch.ones(20)
    local output = model:forward(x:clone()):clone()
    assert_near(output, model:backward(x, torch.ones(20)))
  end)

  it("leaves a model with a layer of the rnn package to pair its calls", function()
    local recurrent, one = nn.Identity(), torch.ones(1)
    function recurrent.getStepModule() end
    function recurrent.updateOutput(_, input)
      return input
    end
    local steps = { chain(nn.MulConstant(2), recurrent), chain(nn.MulConstant(3), recurrent) }
    steps[1]:forward(one)
    steps[2]:forward(torch.zeros(1))
    assert.equal(2, steps[1]:backward(one, one)[1])
  end)

  it("leaves a script's own module to pair its calls", function()
    local counter, calls = nn.Identity(), 0
    function counter:updateOutput(input)
      calls, self.output = calls + 1, input
      return input
    end
    local model = chain(counter)
    model:forward(torch.ones(1))
    model:backward(torch.zeros(1), torch.ones(1))
    assert.equal(1, calls)
  end)
end)
