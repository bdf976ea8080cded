---Trains a classifier that is written as an ordinary function, on three interleaved spirals.
local autograd = require("autograd")
local torch = require("torch")

local CLASSES, POINTS, HIDDEN = 3, 300, 32
torch.manualSeed(1)

local labels, radius = torch.LongTensor(POINTS):random(CLASSES), torch.rand(POINTS)
local angle = labels:double() * (2 * math.pi / CLASSES) + radius * 4
local points = torch.cat(torch.cos(angle):cmul(radius), torch.sin(angle):cmul(radius), 2)

local params = {
  { weight = torch.randn(2, HIDDEN), bias = torch.zeros(HIDDEN) },
  { weight = torch.randn(HIDDEN, CLASSES):mul(0.1), bias = torch.zeros(CLASSES) },
}

---@param p table
---@param x torch.Tensor
---@param y torch.Tensor
---@return autograd.Value loss
---@return autograd.Value scores
local function loss(p, x, y)
  local hidden = torch.tanh(x * p[1].weight + p[1].bias)
  local scores = hidden * p[2].weight + p[2].bias
  return -autograd.util.logSoftMax(scores, 2):gather(2, y:view(-1, 1)):mean(), scores
end

local step = autograd.optim.adam(autograd.grad(loss), { learningRate = 0.03 }, params)
for epoch = 1, 300 do
  local _, value, scores = step(points, labels)
  if epoch % 50 == 0 then
    local right = select(2, scores:max(2)):eq(labels):sum()
    print(("step %3d  loss %.4f  accuracy %.1f%%"):format(epoch, value, 100 * right / POINTS))
  end
end
