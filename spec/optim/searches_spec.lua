local optim = require("optim")
local torch = require("torch")

---Rosenbrock's valley, lowest at (1, 1). Like a network, it reuses the gradient's tensor.
local function valley()
  local gradient = torch.Tensor(2)
  return function(x)
    local a, b = 1 - x[1], x[2] - x[1] ^ 2
    gradient[1], gradient[2] = -2 * a - 400 * x[1] * b, 200 * b
    return a * a + 100 * b * b, gradient
  end
end

local function assert_at_bottom(x, tolerance)
  assert.near(0, x:dist(torch.ones(2)), tolerance)
end

describe("optim.lbfgs", function()
  it("finds the bottom with fixed steps", function()
    assert_at_bottom(optim.lbfgs(valley(), torch.zeros(2), { maxIter = 100 }), 1e-3)
  end)

  it("only descends with a line search, and counts its evaluations", function()
    local config = { maxIter = 100, lineSearch = optim.lswolfe, nCorrection = 3 }
    local x, values, evaluations = optim.lbfgs(valley(), torch.Tensor({ -1.2, 1 }), config)
    assert_at_bottom(x, 1e-3)
    for i = 2, #values do
      assert.is_true(values[i] <= values[i - 1])
    end
    assert.equal(evaluations, config.funcEval)
    assert.equal(3, #config.old_dirs)
  end)

  it("carries on from a saved state", function()
    local resumed, state = torch.zeros(2), { maxIter = 3 }
    optim.lbfgs(valley(), resumed, state)
    optim.lbfgs(valley(), resumed, torch.deserialize(torch.serialize(state)))
    assert.near(0, resumed:dist((optim.lbfgs(valley(), torch.zeros(2), { maxIter = 6 }))), 1e-12)
  end)
end)

describe("optim.cg", function()
  it("finds the bottom within its budget", function()
    local x, values, evaluations = optim.cg(valley(), torch.zeros(2), { maxEval = 100 })
    assert_at_bottom(x, 1e-5)
    assert.equal(1, values[1])
    assert.is_true(evaluations <= 100)
  end)

  it("stays at a minimum", function()
    assert_at_bottom(optim.cg(valley(), torch.ones(2)), 0)
  end)
end)

describe("optim.lswolfe", function()
  for _, first in ipairs({ 1e-5, 0.1, 50 }) do
    it("meets both conditions from a first step of " .. first, function()
      local x, objective = torch.zeros(2), valley()
      local start, gradient = objective(x)
      local direction = -gradient
      local derivative = gradient:dot(direction)
      local value, final, _, step =
        optim.lswolfe(objective, x, first, direction, start, gradient, derivative, { c2 = 0.1 })
      assert.is_true(value <= start + 1e-4 * step * derivative)
      assert.is_true(math.abs(final:dot(direction)) <= -0.1 * derivative)
      assert.near(0, x:dist(direction * step), 1e-12)
    end)
  end

  it("backs away from where the function is NaN", function()
    local function barrier(x)
      return x[1] - math.log(x[1]), torch.Tensor({ 1 - 1 / x[1] })
    end
    local x = torch.Tensor({ 2 })
    local start, gradient = barrier(x)
    assert.is_true(optim.lswolfe(barrier, x, 100, -gradient, start, gradient, -0.25) < start)
  end)
end)

describe("optim.polyinterp", function()
  -- x^3 - 3x, lowest nearby at 1.
  local cubic = torch.Tensor({ { 0, 0, -3 }, { 2, 2, 9 } })

  it("finds the local minimum between two points", function()
    assert.near(1, optim.polyinterp(cubic), 1e-12)
  end)

  it("takes a bound where that is lower", function()
    assert.same({ -3, -18 }, { optim.polyinterp(cubic, -3, 2) })
  end)

  it("fits more points", function()
    local at, value = optim.polyinterp(torch.Tensor({ { 0, 0, -4 }, { 2, 8, 28 }, { -1, 5, -8 } }))
    assert.near(1, at, 1e-9) -- of x^4 - 4x
    assert.near(-3, value, 1e-9)
  end)
end)

describe("optim.FistaLS", function()
  for _, accelerated in ipairs({ false, true }) do
    it("solves a lasso with doFistaUpdate = " .. tostring(accelerated), function()
      local wanted, x = torch.Tensor({ 3, -0.5 }), torch.zeros(2)
      local _, history = optim.FistaLS(function(at)
        return at:dist(wanted) ^ 2 / 2, at - wanted
      end, function(at)
        return at:norm(1)
      end, function(at, L)
        at:add(-1, torch.clamp(at, -1 / L, 1 / L))
      end, x, { errthres = 1e-14, doFistaUpdate = accelerated })
      assert.near(0, x:dist(torch.Tensor({ 2, 0 })), 1e-5)
      assert.near(0.5 + 0.125 + 2, history[#history].F, 1e-8)
    end)
  end
end)

describe("optim.de", function()
  it("returns the best of exactly maxFEs evaluations", function()
    local config = { popsize = 40, maxFEs = 2001, scaleFactor = 0.8, minRegion = -3, maxRegion = 3 }
    local best, values = optim.de(valley(), torch.zeros(2), config)
    assert_at_bottom(best, 1e-2)
    assert.equal(2001, values:size(1))
    assert.equal(values:min(), (valley()(best)))
  end)
end)

describe("optim.cmaes", function()
  it("reaches ftarget", function()
    torch.manualSeed(1)
    local best, values = optim.cmaes(valley(), torch.zeros(2), { ftarget = 1e-10 })
    assert_at_bottom(best, 1e-4)
    assert.equal(1, values[1])
    assert.equal(values[#values], (valley()(best)))
  end)
end)

describe("optim.checkgrad", function()
  it("finds no gap in a right gradient, and restores x", function()
    local x = torch.Tensor({ 0.5, 2 })
    local gap, gradient = optim.checkgrad(valley(), x)
    assert.is_true(gap < 1e-7)
    assert.same({ -351, 350 }, gradient:totable())
    assert.same({ 0.5, 2 }, x:totable())
  end)

  it("measures a wrong one, at each element of a matrix of floats", function()
    local gap, _, estimate = optim.checkgrad(function(x)
      return x:dot(x), x * 4
    end, torch.FloatTensor({ { 1, 2 }, { 3, 4 } }))
    assert.near(1 / 3, gap, 1e-3)
    assert.near(6, estimate[2][1], 1e-2)
  end)
end)
