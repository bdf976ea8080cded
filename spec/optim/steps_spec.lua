local optim = require("optim")
local torch = require("torch")

local function constant(gradient)
  return function()
    return 7, gradient
  end
end

---Where `steps` steps take x = 1 under a constant gradient of 2.
local function after(steps, name, config)
  local x = torch.Tensor({ 1 })
  for _ = 1, steps do
    optim[name](constant(torch.Tensor({ 2 })), x, config)
  end
  return x[1]
end

describe("a step of", function()
  local ROOT_TENTH = math.sqrt(0.1 * 4)
  -- stylua: ignore
  for _, case in ipairs({
    { "sgd", "follows the gradient", 1, {}, 1 - 2e-3 },
    { "sgd", "decays its rate", 2, { learningRate = 0.1, learningRateDecay = 1 }, 1 - 0.2 - 0.1 },
    { "sgd", "decays the weights", 1, { learningRate = 0.1, weightDecay = 0.5 }, 1 - 0.25 },
    { "sgd", "dampens by the momentum", 2, { learningRate = 1, momentum = 0.5 }, 1 - 2 - 2 },
    { "sgd", "looks ahead with nesterov", 1,
      { learningRate = 1, momentum = 0.5, dampening = 0, nesterov = true }, 1 - 3 },
    { "sgd", "takes a rate for each parameter", 1,
      { learningRate = 1, weightDecay = 1, learningRates = torch.FloatTensor({ 0.5 }) }, 1 - 1.5 },
    { "sgd", "takes a decay for each parameter", 1,
      { learningRate = 1, weightDecays = torch.Tensor({ 3 }) }, 1 - 5 },
    { "nag", "coasts before it descends", 2, { learningRate = 1, momentum = 0.5 }, 1 - 2 - 1 - 2 },
    { "asgd", "shrinks and descends", 1, { eta0 = 0.1, lambda = 1 }, 0.9 - 0.2 },
    { "adagrad", "divides by the root of all squares", 2, { learningRate = 1 }, -math.sqrt(0.5) },
    { "adadelta", "starts from eps", 1, { eps = 0.09 }, 1 - 2 * 0.3 / 0.7 },
    { "rmsprop", "divides by a running root", 1, { alpha = 0.9 }, 1 - 0.02 / ROOT_TENTH },
    { "rmsprop", "starts from initialMean", 1, { initialMean = 4 }, 1 - 0.01 },
    { "adam", "has the length of the rate", 3, { learningRate = 0.1, epsilon = 0 }, 0.7 },
    { "adam", "adds the decay to the gradient", 1, { weightDecay = -3, epsilon = 0 }, 1.001 },
    { "adamw", "shrinks the weights directly", 1,
      { learningRate = 0.1, weightDecay = 3, epsilon = 0 }, 0.7 - 0.1 },
    { "adamax", "has the length of the rate", 2, { learningRate = 0.1 }, 0.8 },
    { "rprop", "grows while the sign holds", 3, {}, 1 - 0.1 - 0.12 - 0.144 },
  }) do
    local name, behaviour, steps, config, expected = unpack(case)
    it(name .. " " .. behaviour, function()
      assert.near(expected, after(steps, name, config), 1e-8)
    end)
  end
end)

-- stylua: ignore
for name, fields in pairs({
  sgd = { "evalCounter", "dfdx" }, nag = { "evalCounter", "dfdx" }, asgd = { "t", "ax", "eta_t" },
  adagrad = { "evalCounter", "paramVariance" }, adadelta = { "paramVariance", "accDelta" },
  rmsprop = { "m" }, adam = { "t", "m", "v" }, adamw = { "t", "m", "v" },
  adamax = { "t", "m", "u" }, rprop = { "delta", "stepsize" },
}) do
  describe("optim." .. name, function()
    local function config()
      local known = require("optim.method").settings_of[optim[name]]
      return { momentum = known.momentum and 0.5, weightDecay = known.weightDecay and 0.1 }
    end

    local function bowl(x)
      return x:dot(x) / 2, x:clone()
    end

    it("returns x and the value, keeps its state apart and leaves the gradient alone", function()
      local x, gradient, state = torch.ones(2), torch.Tensor({ 2, -3 }), {}
      local moved, values = optim[name](constant(gradient), x, config(), state)
      assert.is_true(rawequal(x, moved))
      assert.same({ 7 }, values)
      assert.same({ 2, -3 }, gradient:totable())
      for _, field in ipairs(fields) do
        assert.is_not_nil(state[field], field)
      end
    end)

    it("carries on from a saved state, on strided floats too", function()
      local straight, resumed = torch.ones(2, 3), torch.FloatTensor(3, 2):fill(1):t()
      local kept, saved = config(), config()
      for _ = 1, 3 do
        optim[name](bowl, straight, kept)
        optim[name](bowl, resumed, saved)
        saved = torch.deserialize(torch.serialize(saved))
      end
      assert.is_true(straight:max() < 1)
      assert.near(0, straight:dist(resumed:double()), 1e-6)
    end)

    it("refuses a gradient or a state that does not fit, and leaves x as it is", function()
      local x, state = torch.ones(3), config()
      assert.error_matches(function()
        optim[name](constant(torch.ones(1)), x, config())
      end, name .. ": the gradient has 1 elements, but there are 3 parameters")
      assert.error_matches(function()
        optim[name](constant(torch.FloatTensor(3)), x, config())
      end, "FloatTensor.*DoubleTensor")
      assert.error_matches(function()
        optim[name](constant(nil), x, config())
      end, "the gradient is nil")
      optim[name](bowl, torch.ones(5), state)
      assert.error_matches(function()
        optim[name](bowl, x, state)
      end, "5 elements, but there are 3 parameters")
      assert.same({ 1, 1, 1 }, x:totable())
    end)
  end)
end

describe("a method's settings", function()
  it("must be numbers in range", function()
    for message, case in pairs({
      ["learningRate must be a number, got table"] = { "sgd", { learningRate = {} } },
      ["nesterov needs"] = { "sgd", { nesterov = true, momentum = 0.9 } },
      ["beta1 must be at least 0 and below 1"] = { "adam", { beta1 = 1 } },
      ["momentum must be positive"] = { "nag", { momentum = 0 } },
    }) do
      assert.error_matches(function()
        after(1, case[1], case[2])
      end, message)
    end
  end)

  it("must be a table, after a function and a tensor", function()
    local x = torch.ones(1)
    assert.error_matches(function()
      optim.sgd(constant(x), x, 0.1)
    end, "config and state must be tables, got number")
    assert.error_matches(function()
      optim.sgd(x, constant(x))
    end, "the objective is torch.DoubleTensor, not a function")
  end)
end)

describe("optim.rprop", function()
  it("halves the step and rests when the sign flips", function()
    local x, state = torch.Tensor({ 1 }), {}
    for _, derivative in ipairs({ 1, -1, -1 }) do
      optim.rprop(constant(torch.Tensor({ derivative })), x, state)
    end
    assert.near(1 - 0.1 + 0.05, x[1], 1e-12)
  end)
end)
