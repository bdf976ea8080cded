local nn = require("nn")
local optim = require("optim")
local torch = require("torch")

local DECAY = { weightDecay = 0.1 }
local CONFIGS = {
  sgd = { weightDecay = 0.1, momentum = 0.9 },
  nag = DECAY,
  asgd = { lambda = 1 },
  adagrad = DECAY,
  adadelta = DECAY,
  rmsprop = DECAY,
  adam = DECAY,
  adamw = DECAY,
  adamax = DECAY,
  rprop = { niter = 2 },
  lbfgs = { maxIter = 2, lineSearch = optim.lswolfe },
  cg = { maxEval = 20 },
  cmaes = { maxEval = 50 },
  de = { popsize = 4, maxFEs = 8 },
}

---Returns a function that takes some steps on a model, as a plain script does.
local function loop(model, method, config, input, weights, gradients)
  input = input or torch.Tensor({ { 1, 2 }, { -1, 0.5 } })
  if not weights then
    weights, gradients = model:getParameters()
  end
  local criterion, state, goal = nn.MSECriterion(), {}, 0
  local function objective(x)
    if x ~= weights then weights:copy(x) end
    gradients:zero()
    local target = model:forward(input):clone():fill(goal)
    local loss = criterion:forward(model.output, target)
    model:backward(input, criterion:backward(model.output, target))
    return loss, gradients
  end
  return function(steps)
    goal = goal + 1
    for _ = 1, steps do
      weights:copy((method(objective, weights, config, state)))
    end
  end
end

local function values(module)
  return { module.weight:totable(), module.bias:totable() }
end

describe("a frozen module", function()
  local body, head
  local function around(module)
    return nn.Sequential():add(module):add(nn.Tanh()):add(head)
  end
  before_each(function()
    torch.manualSeed(1)
    body, head = nn.Linear(2, 2), nn.Linear(2, 1)
  end)

  for name, config in pairs(CONFIGS) do
    it("stays put under " .. name .. ", also when frozen late, until it thaws", function()
      local factor = nn.LearningRateFactor(body, 1)
      local train = loop(around(factor), optim[name], config)
      train(1)
      local frozen, learning = values(body), values(head)
      factor.factor = 0
      train(2)
      assert.same(frozen, values(body))
      if name == "de" then return end -- every call ends at the same point
      assert.not_same(learning, values(head))
      factor.factor = 1
      train(1)
      assert.not_same(frozen, values(body))
    end)
  end

  it("may have an empty accGradParameters", function()
    local train = loop(around(body), optim.nag, DECAY)
    train(2)
    local frozen = values(body)
    body.accGradParameters = function() end
    train(2)
    assert.same(frozen, values(body))
  end)

  it("is not one that fills its gradient in another method", function()
    local before = values(body)
    body.accGradParameters = function() end
    function body:updateGradInput(input, gradOutput)
      nn.Linear.accGradParameters(self, input, gradOutput)
    end
    loop(around(body), optim.sgd, {})(1)
    assert.not_same(before, values(body))
  end)

  it("learns through another module that shares its weights", function()
    local before, shared = values(body), body:clone("weight", "bias", "gradWeight", "gradBias")
    loop(around(nn.Sequential():add(nn.LearningRateFactor(body, 0)):add(shared)), optim.sgd, {})(1)
    assert.not_same(before, values(body))
  end)

  it("stays put after its own getParameters, and when a container only gathered it", function()
    local before, model = values(body), around(nn.LearningRateFactor(body, 0))
    local weights, gradients = nn.Container():add(model):getParameters()
    body:getParameters()
    collectgarbage()
    loop(model, optim.adamw, DECAY, nil, weights, gradients)(2)
    assert.same(before, values(body))
  end)

  it("learns in a later model that does not wrap it", function()
    local before, earlier = values(body), around(nn.LearningRateFactor(body, 0))
    earlier:getParameters()
    loop(around(body), optim.sgd, {})(1)
    assert.not_same(before, values(body))
  end)

  it("stays put under a script's own method", function()
    local before = values(body)
    local method = require("optim.method").with_rate_factors(function(opfunc, x)
      return x:mul(0.5):add(-0.1, select(2, opfunc(x)))
    end)
    loop(around(nn.LearningRateFactor(body, 0)), method)(2)
    assert.same(before, values(body))
  end)

  it("does not outlive its script's references", function()
    local seen = setmetatable({ around(nn.LearningRateFactor(body, 0)) }, { __mode = "v" })
    collectgarbage("stop")
    local weights = seen[1]:getParameters()
    collectgarbage("restart")
    collectgarbage()
    assert.is_nil(seen[1])
    assert.equal(9, weights:nElement())
  end)
end)

describe("the padding row of a LookupTable", function()
  it("is not decayed", function()
    local lookup = nn.LookupTable(3, 2, 2)
    local before = lookup.weight:clone()
    loop(lookup, optim.adamw, DECAY, torch.Tensor({ 1, 2 }))(1)
    assert.same(before[2]:totable(), lookup.weight[2]:totable())
    assert.near(0, lookup.weight[3]:dist(before[3] * (1 - 1e-4)), 1e-12)
  end)
end)

describe("nested LearningRateFactors", function()
  for _, name in ipairs({ "sgd", "nag", "adam", "adamw", "rmsprop" }) do
    it("multiply the rate of " .. name, function()
      local plain = nn.Linear(2, 1)
      local scaled = plain:clone()
      local wrapped = nn.LearningRateFactor(nn.LearningRateFactor(scaled, 0.5), 0.2)
      loop(plain, optim[name], { learningRate = 0.01, weightDecay = 0.1 })(3)
      loop(wrapped, optim[name], { learningRate = 0.1, weightDecay = 0.1 })(3)
      assert.near(0, plain.weight:dist(scaled.weight), 1e-10)
    end)
  end
end)
