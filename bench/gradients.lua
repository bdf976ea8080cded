-- Time one gradient of each function of gradients_peer.py, written against torch-autograd's API.
-- usage: luajit gradients.lua [mlp | tiny | rosenbrock-N ...]
-- Prints `workload<TAB>mode<TAB>milliseconds per gradient`, the median of five rounds.
require("torch")
local grad = require("autograd")
torch.setdefaulttensortype("torch.FloatTensor")

local function network(batch, inputs, hidden, outputs)
  local params = {
    w1 = torch.randn(inputs, hidden):mul(0.1),
    b1 = torch.zeros(1, hidden),
    w2 = torch.randn(hidden, outputs):mul(0.1),
    b2 = torch.zeros(1, outputs),
  }
  local x, y = torch.randn(batch, inputs), torch.randn(batch, outputs)
  local df = grad(function(p)
    local h = torch.tanh(x * p.w1 + torch.expand(p.b1, batch, hidden))
    local miss = h * p.w2 + torch.expand(p.b2, batch, outputs) - y
    return torch.sum(torch.cmul(miss, miss))
  end)
  assert(df(params).w1:norm() > 0)
  return function()
    df(params)
  end
end

local function rosenbrock(n)
  local params = { x = torch.DoubleTensor(n):fill(2) }
  local df = grad(function(p)
    local x, sum = p.x, 0
    for i = 1, n - 1 do
      local a, b = 1 - x[i], x[i + 1] - x[i] * x[i]
      sum = sum + a * a + 100 * b * b
    end
    return sum
  end)
  local g = df(params).x
  assert(g[1] == 1602 and g[2] == 1202 and g[n] == -400, "wrong gradient")
  return function()
    df(params)
  end
end

local function milliseconds(step)
  local function round(n)
    local timer = torch.Timer()
    for _ = 1, n do
      step()
    end
    return timer:time().real / n
  end
  local n, times = math.max(1, math.floor(0.2 / round(2))), {}
  for i = 1, 5 do
    times[i] = round(n)
  end
  table.sort(times)
  return 1e3 * times[3]
end

for _, name in ipairs(#arg > 0 and arg or { "mlp", "tiny", "rosenbrock-1000" }) do
  local step = name == "mlp" and network(100, 784, 64, 10)
    or name == "tiny" and network(1, 16, 16, 4)
    or rosenbrock(assert(tonumber(name:match("^rosenbrock%-(%d+)$")), "no such workload: " .. name))
  print(("%s\teager\t%.4f"):format(name, milliseconds(step)))
end
