local autograd = require("autograd")
local derivatives = require("spec.support.derivatives")
local expressions = require("spec.support.expressions")
local gpu = require("spec.support.gpu")
local nn = require("nn")
local torch = require("torch")

---The gradient, the derivative along `x`, and the Hessian times `x`, as one vector on the host.
local function all_derivatives(f, x)
  local function loss(params)
    local y = f(params)
    return torch.log1p(derivatives.dot(y, y))
  end
  local parts = { torch.DoubleTensor({ (select(2, autograd.jvp(loss, x, x))) }) }
  local found = autograd.util.sortedFlatten({ autograd(loss)(x), autograd.hvp(loss, x, x) })
  for _, part in ipairs(found) do
    table.insert(
      parts,
      torch.DoubleTensor(torch.isTensor(part) and part:view(-1):totable() or { part })
    )
  end
  return torch.cat(parts)
end

local function agree(f, x)
  local expected = all_derivatives(f, x)
  local found = all_derivatives(f, autograd.util.cast(x, "cuda"))
  assert.near(0, expected:dist(found) / (1 + expected:norm()), 1e-3)
end

gpu.describe("autograd agrees with the CPU on", function()
  for _, source in ipairs(expressions.sources) do
    it(source, function()
      agree(expressions.compile(source), expressions.point())
    end)
  end

  it("a convolutional network", function()
    local model = nn.Sequential():add(nn.SpatialConvolution(2, 3, 3, 3)):add(nn.ELU())
    model:add(nn.SpatialMaxPooling(2, 2)):add(nn.SpatialAveragePooling(2, 2))
    local f, params = autograd.functionalize(model:add(nn.View(3)):add(nn.Linear(3, 2)))
    agree(function(p)
      return f(p.params, p.x)
    end, { params = params, x = torch.randn(4, 2, 6, 6) })
  end)

  it("a module that keeps state, called twice, and a criterion", function()
    local normalize, params = autograd.nn.BatchNormalization(3)
    local criterion = autograd.nn.MSECriterion()
    local df = autograd(function(p, x)
      return criterion(normalize(p, torch.exp(normalize(p, x))), x)
    end)
    local x = torch.randn(4, 3)
    local expected = df(params, x)[1]
    assert.near(
      0,
      df(autograd.util.cast(params, "cuda"), x:cuda())[1]:double():dist(expected),
      1e-4
    )
  end)

  it("refusing a dual number with its parts on two devices", function()
    assert.error_matches(function()
      autograd.Dual(torch.FloatTensor(2), torch.CudaTensor(2))
    end, "must be a torch.FloatTensor of 2, but is a torch.CudaTensor of 2")
  end)
end)
