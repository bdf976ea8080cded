---Trains an nn critic to tell two clouds of points apart, with a penalty that keeps the norm of its
---gradient near 1. Its score gap then approaches the distance between the clouds, which is 3.
local autograd = require("autograd")
local nn = require("nn")
local torch = require("torch")

local BATCH, PENALTY = 64, 50
torch.manualSeed(1)

local model = nn.Sequential():add(nn.Linear(2, 32)):add(nn.Tanh()):add(nn.Linear(32, 1))
local critic, params = autograd.functionalize(model)

local gradients_at = autograd.grad(function(x, p)
  return critic(p, x):sum()
end)

---@param p table
---@param real torch.Tensor
---@param fake torch.Tensor
---@return autograd.Value loss
---@return autograd.Value gap
---@return autograd.Value gradient_norm
local function loss(p, real, fake)
  local between = torch.addcmul(real, torch.rand(BATCH, 1), fake - real)
  local norms = gradients_at(between, p):norm(2, 2)
  local gap = critic(p, real):mean() - critic(p, fake):mean()
  return PENALTY * torch.pow(norms - 1, 2):mean() - gap, gap, norms:mean()
end

local step = autograd.optim.adam(autograd.grad(loss), { learningRate = 0.01 }, params)
for i = 1, 400 do
  local real = torch.randn(BATCH, 2):mul(0.3):add(torch.Tensor({ 3, 0 }))
  local _, _, gap, gradient_norm = step(real, torch.randn(BATCH, 2):mul(0.3))
  if i % 100 == 0 then
    print(("step %3d  gap %.3f  gradient norm %.3f"):format(i, gap, gradient_norm))
  end
end
