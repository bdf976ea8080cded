local compiling = require("spec.support.compiling")
local gpu = require("spec.support.gpu")
local modules = require("spec.support.modules")
local nn = require("nn")
local torch = require("torch")

local chain, fill = modules.chain, modules.fill

local function network()
  local body = chain(nn.SpatialConvolution(3, 3, 3, 3, 1, 1, 1, 1), nn.SpatialBatchNormalization(3))
  return chain(
    nn.SpatialBatchNormalization(3),
    nn.ReLU(true),
    fill(nn.ConcatTable(), body, nn.Identity()),
    nn.CAddTable(),
    nn.ReLU(true),
    nn.SpatialMaxPooling(2, 2),
    nn.View(-1, 12),
    nn.Dropout(0.5),
    nn.Linear(12, 5)
  ):cuda()
end

-- Trains both on one tensor that is refilled, as scripts do. `before` may return another input.
local function train_alike(cutorch, model, steps, before)
  local compiled, x = nn.compile(model:clone()), torch.CudaTensor(4, 3, 4, 4)
  local sides, gradient = { { model }, { compiled } }, torch.CudaTensor(4, 5)
  for _, side in ipairs(sides) do
    side.weights, side.gradients = side[1]:getParameters()
    side.random = cutorch.getRNGState()
  end
  for step = 1, steps do
    local input = before and before(step, x) or x
    x:copy(torch.randn(x:size()))
    gradient:copy(torch.randn(4, 5))
    for _, side in ipairs(sides) do
      cutorch.setRNGState(side.random)
      side.gradients:zero()
      side.output = side[1]:forward(input):clone()
      side.gradInput = side[1]:backward(input, gradient:narrow(1, 1, input:size(1))):clone()
      side.weights:add(-0.01, side.gradients)
      side.random = cutorch.getRNGState()
    end
    for _, field in ipairs({ "output", "gradInput", "weights", "random" }) do
      gpu.agree(sides[1][field], sides[2][field], 1e-4, ("%s at step %d"):format(field, step))
    end
  end
  return compiled:statistics()
end

gpu.describe("nn.compile", function(cutorch)
  it("takes indices from the host", function()
    local model = chain(nn.View(-1), nn.LookupTable(9, 4), nn.Tanh()):cuda()
    local compiled, indices = nn.compile(model), torch.LongTensor(2, 3)
    for _ = 1, 4 do
      gpu.agree(model:forward(indices:random(9)), compiled:forward(indices), 1e-6)
    end
  end)

  it("follows a model to the GPU and back", function()
    local compiled, x = nn.compile(network():float()), torch.randn(2, 3, 4, 4):float()
    compiled:evaluate()
    local expected = compiled:forward(x):clone()
    gpu.agree(expected, compiled:cuda():forward(x:cuda()), 1e-2)
    gpu.agree(expected, compiled:float():forward(x), 0)
  end)

  it("gives a criterion's loss on the GPU", function()
    local x, y = torch.randn(4, 5):cuda(), torch.Tensor({ 1, 5, 2, 2 }):cuda()
    local loss = nn.CrossEntropyCriterion():cuda():lossTensor(x, y)
    assert.equal("torch.CudaTensor", loss:type())
    assert.near(nn.CrossEntropyCriterion():forward(x:double(), y:double()), loss[1], 1e-5)
    cutorch.synchronize()
  end)
end)

gpu.describe("a compiled model's CUDA graphs", function(cutorch)
  it("replay both passes, with the ordinary path's dropout masks", function()
    assert.is_true(train_alike(cutorch, network(), 6).replays >= 8)
  end)

  it("replay cuDNN's normalisation and pooling", function()
    local model = chain(
      nn.SpatialBatchNormalization(3, nil, nil, false),
      nn.SpatialAveragePooling(2, 2, 2, 2),
      nn.View(-1, 12),
      nn.BatchNormalization(12),
      nn.Linear(12, 5)
    )
    assert.is_true(train_alike(cutorch, model:cuda(), 6).replays >= 8)
  end)

  it("replay cuDNN's LSTM, attention and cuBLAS", function()
    local model = chain(
      nn.View(-1, 3, 16),
      nn.SeqLSTM(16, 8),
      nn.LayerNorm(8),
      nn.MultiHeadAttention(8, 2),
      nn.View(-1, 24),
      nn.Linear(24, 1025),
      nn.Tanh(),
      nn.Linear(1025, 5)
    )
    assert.is_true(train_alike(cutorch, model:cuda(), 6).replays >= 8)
  end)

  it("survive a short batch, an emptied cache and a change of stream", function()
    cutorch.reserveStreams(1)
    local counts = train_alike(cutorch, network(), 20, function(step, x)
      if step == 9 then cutorch.emptyCache() end
      if step == 14 then cutorch.setStream(1) end
      return step % 4 == 0 and x:narrow(1, 1, 3) or nil
    end)
    assert.equal(2, counts.plans)
    assert.is_true(counts.replays > 0)
  end)

  it("give way to single launches where a layer needs the host", function()
    local model = network():add(nn.RReLU():cuda())
    assert.is_true(train_alike(cutorch, model, 14).replays <= 14)
  end)

  it("agree with the host in double", function()
    local model = network():type("torch.CudaDoubleTensor")
    model:remove(8)
    local x = torch.randn(4, 3, 4, 4)
    local host, gradient = model:clone():double(), torch.randn(4, 5)
    local compiled, type = compiling.check(model, { x:type(model:type()) }), model:type()
    gpu.agree(host:forward(x), compiled:forward(x:type(type)), 1e-9)
    gpu.agree(host:backward(x, gradient), compiled:backward(nil, gradient:type(type)), 1e-9)
  end)
end, "plugin")
