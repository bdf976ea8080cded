local autograd = require("autograd")
local torch = require("torch")

local T, Dual = torch.Tensor, autograd.Dual

describe("a dual number", function()
  it("carries the derivative of variables, and none of constants", function()
    local y = torch.pow(autograd.variable(3), 2) * autograd.constant(5) + 1
    assert.same({ 46, 30 }, { y.value, y.derivative })
  end)

  it("equals its clone, until that changes", function()
    local x = Dual(T({ 1, 2 }), T({ 3, 4 }))
    local copy = x:clone()
    assert.is_true(x == copy)
    copy.derivative[1] = 0
    assert.is_false(x == copy)
    assert.is_true(Dual(1, 2):clone() == Dual(1, 2))
  end)

  it("has parts that agree", function()
    for _, derivative in ipairs({ 1, T(3), T(1, 2), torch.FloatTensor(2) }) do
      assert.error_matches(function()
        Dual(T(2), derivative)
      end, "the derivative must be a torch.DoubleTensor of 2")
    end
  end)

  it("changes in place without changing what it came from", function()
    local x = autograd.variable(T({ 1, 2 }))
    local y = x + 1
    y:mul(3)
    y:narrow(1, 2, 1):add(x:narrow(1, 1, 1))
    assert.is_true(y == Dual(T({ 6, 10 }), T({ 3, 4 })))
    assert.is_true(x == autograd.variable(T({ 1, 2 })))
  end)

  it("allocates no tensor memory in a warm loop with preallocated results", function()
    local allocations = require("torch.native").allocations
    local x, w = Dual(torch.rand(3, 4), torch.rand(3, 4)), autograd.variable(torch.rand(4, 2))
    local h, y, bias = Dual(T()), Dual(T()), torch.rand(2)
    local function step()
      h:mm(x, w):add(bias):tanh()
      torch.sum(y, torch.cdiv(h, h:exp(), bias):cmul(h):pow(2), 2)
    end
    step()
    step()
    local before = allocations()
    step()
    assert.equal(before, allocations())
    local expected = torch.pow(torch.cdiv(torch.exp(torch.tanh(x * w + bias)), bias), 4):sum(2)
    assert.near(0, y.derivative:dist(expected.derivative) / y.derivative:norm(), 1e-12)
  end)
end)

describe("nested derivatives", function()
  local grad = autograd.grad

  it("reach any order", function()
    assert.near(-math.cos(1), grad(grad(grad(torch.sin)))(1), 1e-15)
  end)

  it("are kept apart, in every mix of modes", function()
    local function forward(f)
      return function(x)
        return (select(2, autograd.jvp(f, x, 1)))
      end
    end
    for _, outer in ipairs({ grad, forward }) do
      for _, inner in ipairs({ grad, forward }) do
        local derivative = outer(function(x)
          return x * inner(function(y)
            return x + y
          end)(1)
        end)(1)
        assert.equal(1, derivative)
      end
    end
  end)

  it("pass a dual number through grad", function()
    assert.is_true(grad(function(x)
      return x * x * x
    end)(autograd.variable(2)) == Dual(12, 12))
  end)

  it("give a Jacobian of outputs by inputs", function()
    local a = T({ { 1, 2, 3 }, { 4, 5, 6 } })
    local blocks = autograd.jacobian(function(p)
      return a * p.x * p.k
    end, { x = T({ 1, 0, 0 }), k = 1 })
    assert.same({ a:totable(), { { 1 }, { 4 } } }, { blocks.x:totable(), blocks.k:totable() })
  end)

  it("give a Hessian, and its product with a vector", function()
    local function f(x)
      return x:narrow(1, 1, 1) * x[1] * x[2]
    end
    assert.same({ { 6, 4 }, { 4, 0 } }, autograd.hessian(f, T({ 2, 3 })):totable())
    assert.same({ 46, 4 }, autograd.hvp(f, T({ 2, 3 }), T({ 1, 10 })):totable())
  end)

  it("stop at stopGradient and at zeroGradient functions", function()
    local floor = autograd.zeroGradient(math.floor)
    assert.equal(2.5 + 2, (grad(function(x)
      return x * autograd.stopGradient(x) + x * floor(x)
    end)(2.5)))
  end)
end)

describe("autograd.primitive", function()
  local function power(rule)
    return autograd.primitive("power", math.pow, rule)
  end
  local right = power(function(g, y, x, n)
    return g * n * y / x
  end)

  it("serves both modes and higher orders with one rule", function()
    assert.same({ 8, 12 }, { autograd.jvp(right, 2, 1, 3) })
    assert.equal(12, autograd.hessian(right, 2, 3))
  end)

  it("can be declared through overload", function()
    local mine = { exp = math.exp, floor = math.floor }
    autograd.overload.module("mine", mine, function(module)
      module.gradient("exp", {
        function(g, y)
          return g * y
        end,
      })
      module.static("floor")
    end)
    assert.equal(2 * math.exp(2.5), (autograd(function(x)
      return mine.exp(x) * mine.floor(x)
    end)(2.5)))
  end)

  it("names an argument that has no rule", function()
    assert.error_matches(function()
      autograd(right, { gradArg = 2 })(2, 3)
    end, "power has no rule for argument 2")
  end)

  it("is judged by gradcheck", function()
    local wrong = power(function(g)
      return g
    end)
    assert.is_true(autograd.gradcheck(right, 2, 3))
    local ok, message = autograd.gradcheck(wrong, 2, 3)
    assert.is_false(ok)
    assert.matches("has the gradient 1, but differences give 12", message)
  end)
end)
