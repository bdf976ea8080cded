local autograd = require("autograd")
local torch = require("torch")

local T = torch.Tensor

local function gradient(f, x)
  return (autograd(f)(x))
end

local function refuses(pattern, f)
  assert.error_matches(function()
    gradient(f, T({ 1, 2, 3 }))
  end, pattern)
end

describe("autograd.grad", function()
  it("returns gradients in the form of the parameters, and then all the results", function()
    local params = { 3, { w = T({ 1, 2 }), unused = T({ 5 }) }, name = "net" }
    local g, loss, nothing, extra = autograd.grad(function(p, k)
      return p[1] * p[2].w:sum() * k, nil, { p[2].w * 2 }
    end)(params, 10)
    assert.same({ 30, { 30, 30 }, { 0 } }, { g[1], g[2].w:totable(), g[2].unused:totable() })
    assert.same({ 90, "userdata" }, { loss, type(extra[1]) })
    assert.is_nil(nothing)
  end)

  it("follows loops and branches", function()
    local function f(x)
      while autograd.util.lt(x, 10) do
        x = x * x
      end
      return x
    end
    assert.same({ 4 * 2 ^ 3, 2 * 5 }, { gradient(f, 2), gradient(f, 5) })
  end)

  it("keeps long tapes of numbers apart, when one reuses another's memory", function()
    local function f(x)
      local sum = 0
      for i = 1, 30000 do
        sum = sum + x[1] * x[i % 2 + 1]
      end
      return sum
    end
    local _, vjp_fn = autograd.vjp(f, T({ 1, 2 }))
    for k = 1, 3 do
      assert.same({ 15000 * (2 * k + 2), 15000 * k }, gradient(f, T({ k, 2 })):totable())
      if k == 2 then collectgarbage() end
    end
    assert.same({ 60000, 15000 }, vjp_fn(1):totable())
  end)

  it("gives gradients that are dense and share no memory", function()
    local g = gradient(function(p)
      return (p[1] + p[2]):sum()
    end, { torch.ones(2), torch.ones(2) })
    g[1][1] = 5
    assert.same({ { 5, 1 }, { 1, 1 } }, { g[1]:totable(), g[2]:totable() })
  end)

  it("never adds into a gradient that is shared", function()
    local seed = T({ 1, 10 })
    local _, g = autograd.vjp(function(p)
      local twice = p.a * 2
      return p.a + p.b + twice + p.a
    end, { a = torch.ones(2), b = torch.ones(2) }, seed)
    assert.same(
      { { 4, 40 }, { 1, 10 }, { 1, 10 } },
      { g.a:totable(), g.b:totable(), seed:totable() }
    )
  end)

  it("scatters many reads of elements into one tensor", function()
    local allocations = require("torch.native").allocations
    local function count_backward(reads)
      local _, vjp_fn = autograd.vjp(function(p)
        local sum = 0
        for i = 1, reads do
          sum = sum + p[i][2] + p[{ i, 3 }]
        end
        return sum
      end, torch.ones(100, 10))
      local before = allocations()
      assert.equal(2 * reads, vjp_fn(1):sum())
      return allocations() - before
    end
    assert.equal(count_backward(50), count_backward(100))
  end)

  it("differentiates equal eigenvalues and singular values, if not their vectors", function()
    local found = autograd(function(a)
      return torch.symeig(a):sum() + select(2, torch.svd(a)):sum()
    end)(torch.eye(3))
    assert.near(0, found:dist(torch.eye(3) * 2), 1e-12)
  end)

  it("refuses the full singular vectors of a matrix that is not square", function()
    assert.error_matches(function()
      autograd.vjp(torch.svd, torch.ones(3, 2), nil, "A")
    end, "unless the matrix is square")
  end)

  it("refuses a size or an option that is being differentiated", function()
    for _, name in ipairs({ "norm", "sum", "cumsum", "permute", "topk" }) do
      assert.error_matches(function()
        autograd(function(p)
          return p.x[name](p.x, p.n)
        end)({ x = torch.ones(1), n = 1 })
      end, name .. " has no derivative in its sizes, indices or options")
    end
  end)

  it("shares the gradient of a maximum between ties", function()
    assert.same({ 0.5, 0, 0.5 }, gradient(torch.max, T({ 2, 1, 2 })):totable())
  end)

  it("is finite at the zeros of a product and of a norm", function()
    assert.same({ 0, 6, 0 }, gradient(torch.prod, T({ 2, 0, 3 })):totable())
    assert.same({ 0, 0 }, gradient(torch.norm, torch.zeros(2)):totable())
  end)

  it("takes random draws and empty selections as constants", function()
    local g = gradient(function(x)
      return x:dot(x:clone():uniform(2, 2)) + x[x:gt(9)]:sum()
    end, T({ 1, 5 }))
    assert.same({ 2, 2 }, g:totable())
  end)

  it("converts gradients back to the parameter's type", function()
    local g = gradient(function(x)
      return x:double():sum()
    end, torch.FloatTensor({ 1 }))
    assert.equal("torch.FloatTensor", g:type())
  end)

  it("never changes the caller's parameters", function()
    local x = T({ 1, 2 })
    local g = gradient(function(p)
      p[1] = 5
      return p:mul(3):sum()
    end, x)
    assert.same({ { 0, 3 }, { 1, 2 } }, { g:totable(), x:totable() })
  end)

  it("treats a value that outlives its call as a constant", function()
    local kept
    local function f(x)
      local y = kept and kept * x or x * 3
      kept = y
      return y
    end
    assert.same({ 3, 6 }, { gradient(f, 2), gradient(f, 2) })
  end)

  it("leaves torch's functions as they were", function()
    assert.equal(require("torch.native").functions.add, torch.add)
  end)

  it("names what it cannot do", function()
    refuses("eig is not supported", torch.eig)
    refuses("must return a number first, but returned a torch.DoubleTensor of 3", torch.exp)
    refuses("mul would change in place a value that the derivative of exp needs", function(x)
      return torch.exp(x):mul(2):sum()
    end)
    refuses("add cannot write a value being differentiated into a plain tensor", function(x)
      return torch.zeros(3):add(x):sum()
    end)
    refuses("derivative of cmul needs was changed in place", function(x)
      local factor = torch.ones(3)
      local y = torch.cmul(x, factor)
      factor:zero()
      return y:sum()
    end)
    refuses("max cannot be given results", function(x)
      return torch.max(T(), torch.LongTensor(), x, 1)
    end)
    refuses("view cannot write a value being differentiated", function(x)
      return torch.view(T(), x, 3, 1):sum()
    end)
    refuses("index 4 is out of range", function(x)
      return x[4]
    end)
  end)

  it("takes torch-autograd's options", function()
    local function f(a, b)
      return torch.cmul(a, b)
    end
    local a, b = T({ 1, 2 }), T({ 3, 4 })
    local df = autograd(f, { gradArg = 2, partialGrad = true, stableGradients = true })
    local g = df(a, b, T({ 10, 100 }))
    assert.same({ 10, 200 }, g:totable())
    assert.equal(g, (df(a, b, a)))
    assert.same({ 1, 4 }, g:totable())
    assert.same({ 3, 8 }, autograd(f, { withGradients = false })(a, b):totable())
  end)

  it("tells a debugHook of the first value that is not finite", function()
    local lines = {}
    local function hook(_, _, code)
      table.insert(lines, code.source:match("[^\n]*$"))
    end
    autograd(function(x)
      return torch.log(x - 1):sum()
    end, { debugHook = hook })(T({ 1 }))
    assert.equal("v3 = log(v2) -- 1", lines[1])
  end)
end)

describe("autograd.diff", function()
  it("gives the value, and the gradient of each Param that was used", function()
    local w, unused = autograd.Param(T({ 1, 2 })), autograd.Param(T({ 1 }))
    local result = autograd.diff(function()
      return torch.dot(w, w) + w[1]
    end)
    assert.same({ 6, { 3, 4 } }, { result.value, result:grad(w):totable() })
    assert.is_nil(result:grad(unused))
  end)

  it("leaves a Param an ordinary tensor outside, even after an error", function()
    local w = autograd.Param(T({ 1, 2 }))
    assert.has_error(function()
      autograd.diff(function()
        error(w * 2)
      end)
    end)
    w:add(-1, T({ 1, 1 }))
    w[1] = 7
    assert.same({ 14, 2 }, (w * 2):totable())
    assert.equal("number", type(w:sum()))
  end)

  it("finds each Param of a nested model once, also after saving", function()
    local shared = autograd.Param(T({ 1 }))
    local model = { { shared, b = autograd.Param(2) }, shared, "text" }
    model.self = model
    local found = {}
    for p in autograd.params(torch.deserialize(torch.serialize(model))) do
      table.insert(found, p.value)
    end
    assert.same({ 2, { 1 }, 2 }, { #found, found[1]:totable(), found[2] })
  end)

  it("draws one node for each operation on tensors", function()
    local w, path = autograd.Param(torch.ones(2, 3)), os.tmpname()
    local result = autograd.diff(function()
      return autograd.util.logSoftMax(torch.tanh(w), 2):sum()
    end)
    result:saveDot(path)
    local file, labels = assert(io.open(path)), {}
    for label in file:read("*a"):gmatch('label="(%w+)') do
      table.insert(labels, label)
    end
    file:close()
    os.remove(path)
    assert.same({ "parameter", "tanh", "logSoftMax", "sum" }, labels)
  end)
end)
