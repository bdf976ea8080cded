---Checks a function's derivatives of the first two orders, in both modes, against each other and
---against central differences.
local assert = require("luassert")
local autograd = require("autograd")
local torch = require("torch")
local tree = require("torch.support.tree")

local derivatives = {}

local STEP = 1e-5

local function dot(a, b)
  local sum = 0
  tree.map(function(x, y)
    sum = sum + (torch.isTensor(x) and torch.dot(x, y) or x * y)
  end, a, b)
  return sum
end

local function random_like(value)
  return tree.map(function(x)
    return torch.isTensor(x) and torch.randn(x:size()):typeAs(x) or torch.normal()
  end, value)
end

local function along(fn, x, v)
  local function at(step)
    return fn(tree.map(function(value, direction)
      return value + direction * step
    end, x, v))
  end
  return (at(STEP) - at(-STEP)) / (2 * STEP)
end

local function assert_close(expected, found, tolerance, what)
  assert.near(expected, found, tolerance * math.max(1, math.abs(expected)), what)
end

---@param f function of `x` alone; it may return any nesting, and may not change `x`
---@param x any
---@param first_order_only? boolean for what has only a backward pass
function derivatives.check(f, x, first_order_only)
  local weights, v, w = random_like(f(x)), random_like(x), random_like(x)
  local function loss(params)
    return torch.sin(dot(f(params), weights) / 8) * 8
  end
  local gradient, value = autograd(loss)(x)
  local derivative = dot(gradient, v)
  assert_close(loss(x), value, 1e-12, "the value")
  assert_close(along(loss, x, v), derivative, 1e-6, "reverse mode")
  if first_order_only then return end

  local function forward_derivative(params)
    return (select(2, autograd.jvp(loss, params, v)))
  end
  local function reverse_derivative(params)
    return dot(autograd(loss)(params), v)
  end
  local curvature = dot(autograd.hvp(loss, x, v), w)
  assert_close(derivative, forward_derivative(x), 1e-10, "forward mode")
  assert_close(along(reverse_derivative, x, w), curvature, 1e-5, "reverse over reverse")
  assert_close(
    curvature,
    select(2, autograd.jvp(reverse_derivative, x, w)),
    1e-9,
    "forward over reverse"
  )
  assert_close(curvature, dot(autograd(forward_derivative)(x), w), 1e-9, "reverse over forward")
  assert_close(curvature, select(2, autograd.jvp(forward_derivative, x, w)), 1e-9, "forward twice")
end

derivatives.dot = dot

return derivatives
