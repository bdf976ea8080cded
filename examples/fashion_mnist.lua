---Trains a branching convolutional network on Fashion-MNIST, saves it, and draws its graph.
local data = require("rekindle.data")
local nn = require("nn")
local optim = require("optim")
local paths = require("paths")
local torch = require("torch")
local trainer = require("rekindle.trainer")

local cmd = torch.CmdLine()
cmd:option("--data", "/usr/share/datasets/fashion-mnist", "a folder of MNIST-format files")
cmd:option("--out", "out", "where the model, its drawing and the log go")
cmd:option("--epochs", 4, "passes over the training set")
cmd:option("--batch", 64, "images in each step")
cmd:option("--rate", 0.005, "the highest learning rate")
cmd:option("--cuda", false, "train on the GPU")
cmd:option("--resume", false, "go on from the checkpoint in --out")
local options = cmd:parse(arg)

if options.cuda then require("cunn") end
local TYPE = options.cuda and "torch.CudaTensor" or "torch.FloatTensor"
local rank = require("rekindle.distributed").init() -- for mpirun
torch.manualSeed(1)

---Two branches look at each image through windows of two sizes; a residual block follows.
---@param height integer
---@param width integer
---@param classes integer
---@return nn.DAG
local function build(height, width, classes)
  local net = nn.DAG()
  local function convolution(inputs, outputs, size)
    local pad = (size - 1) / 2
    local block = nn.Sequential()
      :add(nn.SpatialConvolution(inputs, outputs, size, size, 1, 1, pad, pad):noBias())
      :add(nn.SpatialBatchNormalization(outputs))
      :add(nn.ReLU(true))
    net:setLabel(block, ("%dx%d convolution"):format(size, size))
    return block
  end

  local stem, pool = convolution(1, 16, 3), nn.SpatialMaxPooling(2, 2)
  local join, shrink, sum = nn.JoinTable(2), nn.SpatialMaxPooling(2, 2), nn.CAddTable()
  local features = 48 * math.floor(height / 4) * math.floor(width / 4)
  local scores = nn.Linear(features, classes)
  net:connect(stem, pool)
  net:connect(pool, convolution(16, 32, 3), join)
  net:connect(pool, convolution(16, 16, 1), join)
  net:connect(join, shrink, convolution(48, 48, 3), sum)
  net:connect(shrink, sum, nn.View(-1, features), scores)
  return net:setInput(stem):setOutput(scores)
end

local train, test = data.mnist(options.data, "train"), data.mnist(options.data, "test")
local picture = train:get(1)
local model = build(picture:size(2), picture:size(3), #train.classes):type(TYPE)

local history = trainer.fit({
  model = model,
  criterion = nn.CrossEntropyCriterion():type(TYPE),
  train = train,
  validation = test,
  metrics = { accuracy = trainer.accuracy },
  epochs = options.epochs,
  batchSize = options.batch,
  method = optim.adam,
  config = { learningRate = options.rate },
  schedule = trainer.schedules.linear(0.1),
  folder = options.out,
  resume = options.resume,
})
if rank > 1 then return end

local stem = paths.concat(options.out, "fashion_mnist")
model:forward(picture:repeatTensor(options.batch, 1, 1, 1):type(TYPE)) -- sizes for the drawing
model:saveDot(stem .. ".dot"):saveDot(stem .. ".svg")
torch.save(stem .. ".t7", model:clearState():float())
print(("test accuracy %.2f%%"):format(100 * history[#history].accuracy))
print(("wrote %s.t7, .dot and .svg"):format(stem))
