-- matmul, unsqueeze, softmax, argmax, where and dimensions from the end, with their gradients.
local autograd = require("autograd")
local gpu = require("spec.support.gpu")
local torch = require("torch")

local function same(expected, actual)
  assert.same(expected:size():totable(), actual:size():totable())
  assert.near(0, (expected:double() - actual:double()):abs():max(), 1e-12)
end

---Asserts that autograd gives the value of `fn`, and the gradient of central differences.
local function differentiates(fn, ...)
  local operands = { ... }
  local function loss(list)
    return torch.sum(torch.sin((fn(unpack(list)))))
  end
  local gradients, value = autograd(loss)(operands)
  assert.near(loss(operands), value, 1e-12)
  for i, x in ipairs(operands) do
    local step = torch.randn(x:size())
    x:add(1e-6, step)
    local above = loss(operands)
    x:add(-2e-6, step)
    assert.near((above - loss(operands)) / 2e-6, gradients[i]:dot(step), 1e-5)
    x:add(1e-6, step)
  end
end

describe("torch.matmul", function()
  it("broadcasts all but the last two dimensions", function()
    local a, b = torch.randn(2, 1, 3, 4), torch.randn(5, 6, 4):transpose(2, 3)
    local product = a:matmul(b)
    assert.same({ 2, 5, 3, 6 }, product:size():totable())
    same(a[2][1] * b[4], product[2][4])
    same(a[2][1] * b[1], a:matmul(b[1])[2][1])
    same(a[1][1] * b[3], a[1][1]:matmul(b)[3])
    same(product, torch.zeros(6, 3, 5, 2):permute(4, 3, 2, 1):matmul(a, b))
    same(product, a:matmul(a, b))
  end)

  it("takes vectors", function()
    local m, v = torch.randn(2, 3, 3), torch.randn(3)
    same(m[2] * v, m:matmul(v)[2])
    same(m[2]:t() * v, v:matmul(m)[2])
    assert.near(v * v, v:matmul(v), 1e-12)
  end)

  it("has gradients for each form", function()
    local sizes = { { 3 }, { 3, 3 }, { 2, 3, 3 }, { 4, 1, 3, 3 } }
    for _, left in ipairs(sizes) do
      for _, right in ipairs(sizes) do
        differentiates(function(a, b)
          return torch.matmul(a, b) + torch.zeros(1)
        end, torch.randn(unpack(left)), torch.randn(unpack(right)))
      end
    end
  end)

  it("names sizes that do not fit", function()
    assert.error_matches(function()
      torch.ones(2, 3, 4):matmul(torch.ones(3, 4, 2))
    end, "cannot multiply 2x3x4 by 3x4x2")
  end)
end)

describe("unsqueeze", function()
  it("is a view with a new dimension", function()
    local x = torch.zeros(2, 3):t()
    assert.same({ 1, 3, 2 }, x:unsqueeze(1):size():totable())
    assert.same({ 3, 1, 2 }, x:unsqueeze(-2):size():totable())
    x:unsqueeze(-1)[3][1][1] = 7
    assert.equal(7, x[3][1])
    for _, dim in ipairs({ 0, 4, -4 }) do
      assert.error_matches(function()
        x:unsqueeze(dim)
      end, "new dimension " .. dim, nil, true)
    end
  end)
end)

describe("softmax", function()
  it("works along any dimension, the last by default", function()
    local x = torch.Tensor({ { 1, 3 }, { 4, 1 } }):log():add(700)
    same(torch.Tensor({ { 0.25, 0.75 }, { 0.8, 0.2 } }), x:softmax())
    same(torch.Tensor({ { 0.2, 0.75 }, { 0.8, 0.25 } }):log(), x:logSoftmax(1))
    same(x:softmax(1):t(), x:t():softmax(x:t(), 2))
    same(torch.Tensor({ 0.5, 0.5 }), torch.ones(2):half():softmax())
  end)
end)

describe("argmax and argmin", function()
  it("give the first index of the largest or smallest", function()
    local x = torch.Tensor({ { 1, 5, 5 }, { 9, 0, 2 } })
    assert.same({ { 2 }, { 1 } }, x:argmax(2):totable())
    assert.same({ { 1, 2, 2 } }, x:argmin(1):totable())
    assert.same({ 4, 5, 2 }, { x:argmax(), x:argmin(), x:t():argmax() })
  end)
end)

describe("torch.where", function()
  local mask, row = torch.ByteTensor({ { 1 }, { 0 } }), torch.FloatTensor({ { 1, 2 } })

  it("chooses between tensors or numbers, all broadcast", function()
    assert.same({ { 1, 2 }, { -1, -2 } }, torch.where(mask, row, -row):totable())
    assert.same({ { 0.5, 0.5 }, { 1, 2 } }, mask:where(0.5, row):totable())
    assert.same({ { 1.5 }, { -1 } }, mask:where(1.5, -1):totable())
    assert.equal("torch.FloatTensor", mask:where(row, 0):type())
    assert.same({ 3, 0 }, torch.Tensor({ 0.5, 0 }):where(torch.IntTensor({ 3 }), 0):totable())
    local result = row:clone()
    assert.same({ { 1, 2 }, { 0, 0 } }, result:where(mask, result, 0):totable())
  end)

  it("passes the gradient to what it chose", function()
    differentiates(function(a, b)
      return torch.where(mask, a, b) + torch.where(b:gt(0), 2, a) + mask:where(a, 0)
    end, torch.randn(1, 2), torch.randn(3, 2, 1))
  end)
end)

describe("a negative dimension", function()
  local indices = torch.LongTensor({ 2, 1 })
  local each = indices:view(1, 2, 1):expand(2, 2, 4)
  -- What follows the tensor, with "dim" for the dimension.
  local calls = {
    {
      "sum mean prod cumsum cumprod var std max min sort median softmax logSoftmax squeeze",
      "dim",
    },
    { "narrow unfold", "dim", 2, 1 },
    { "select transpose", "dim", 1 },
    { "topk kthvalue norm", 2, "dim" },
    { "renorm", 2, "dim", 0.5 },
    { "index", "dim", indices },
    { "gather", "dim", each },
    { "scatter", "dim", each, 1 },
    { "indexFill", "dim", indices, 1 },
    { "indexAdd indexCopy", "dim", indices, torch.ones(2, 2, 4) },
    { "cat", torch.ones(2, 1, 4), "dim" },
    { "cross", torch.range(1, 24):view(2, 3, 4), "dim" },
    { "permute", "dim", 3, 1 },
  }

  it("counts from the end, under autograd too", function()
    for _, call in ipairs(calls) do
      for name in call[1]:gmatch("%w+") do
        local function apply(x, dim)
          local args = {}
          for i = 2, #call do
            args[i - 1] = call[i] == "dim" and dim or call[i]
          end
          local copy = x:clone()
          return (copy[name](copy, unpack(args)))
        end
        local x = torch.randn(2, 3, 4)
        same(apply(x, 2), apply(x, -2))
        differentiates(function(y)
          return apply(y, -2):unsqueeze(-1)
        end, x)
      end
    end
    assert.equal(4, torch.ones(3, 4):size(-1))
    assert.equal(2, #torch.ones(3, 4):split(2, -1))
  end)

  it("is refused past the first", function()
    assert.error_matches(function()
      torch.ones(2, 3):sum(-3)
    end, "dimension %-3")
  end)
end)

gpu.describe("matmul, softmax, argmax and where", function()
  it("give the same on a GPU", function()
    local mask = torch.rand(3, 1):gt(0.5)
    gpu.compare(function(a, b)
      return a:matmul(b), b[1]:t():matmul(b), a:softmax(-2), a:argmax(-1), mask:where(a, 2)
    end, torch.randn(2, 1, 3, 4), torch.randn(5, 4, 2))
  end)
end)
