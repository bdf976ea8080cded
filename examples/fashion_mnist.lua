---Trains a branching convolutional network on Fashion-MNIST, saves it, and draws its graph.
local nn = require("nn")
local optim = require("optim")
local paths = require("paths")
local torch = require("torch")
local xlua = require("xlua")

local read_idx = paths.dofile("idx.lua")

local cmd = torch.CmdLine()
cmd:option("--data", "/usr/share/datasets/fashion-mnist", "a folder of MNIST-format files")
cmd:option("--out", "out", "where the model and its drawing go")
cmd:option("--epochs", 4, "passes over the training set")
cmd:option("--batch", 64, "images in each step")
cmd:option("--rate", 0.005, "the highest learning rate")
cmd:option("--cuda", false, "train on the GPU")
local options = cmd:parse(arg)

if options.cuda then require("cunn") end
local TYPE = options.cuda and "torch.CudaTensor" or "torch.FloatTensor"
torch.manualSeed(1)

---@param name string "train" or "t10k"
---@return { images: torch.Tensor, labels: torch.Tensor }
local function load_set(name)
  local images = read_idx(paths.concat(options.data, name .. "-images-idx3-ubyte"))
  local labels = read_idx(paths.concat(options.data, name .. "-labels-idx1-ubyte"))
  if images:dim() ~= 3 or images:size(1) ~= labels:nElement() then
    error(("the %s set needs one label for each image"):format(name), 0)
  end
  images = images:view(-1, 1, images:size(2), images:size(3)):type(TYPE)
  return { images = images:div(255), labels = labels:type(TYPE):add(1) }
end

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

local train, test = load_set("train"), load_set("t10k")
local model = build(train.images:size(3), train.images:size(4), train.labels:max()):type(TYPE)
local criterion = nn.CrossEntropyCriterion():type(TYPE)
local weights, gradients = model:getParameters()

---@return number percent
local function test_accuracy()
  model:evaluate()
  local right, labels = 0, test.labels:split(options.batch)
  for i, images in ipairs(test.images:split(options.batch)) do
    local _, guesses = model:forward(images):max(2)
    right = right + guesses:type(TYPE):eq(labels[i]):sum()
  end
  return 100 * right / test.labels:size(1)
end

local adam, images, labels = {}, train.images.new(), train.labels.new()

---@return number loss
---@return torch.Tensor gradients
local function evaluate_batch()
  gradients:zero()
  local loss = criterion:forward(model:forward(images), labels)
  model:backward(images, criterion:backward(model.output, labels))
  return loss, gradients
end

local timer = torch.Timer()
for epoch = 1, options.epochs do
  model:training()
  local batches, total = torch.randperm(train.labels:size(1)):long():split(options.batch), 0
  for i, batch in ipairs(batches) do
    images:index(train.images, 1, batch)
    labels:index(train.labels, 1, batch)
    -- The rate climbs for a tenth of the run, and then falls to zero.
    local done = (epoch - 1 + (i - 0.5) / #batches) / options.epochs
    adam.learningRate = options.rate * math.min(done / 0.1, (1 - done) / 0.9)
    total = total + select(2, optim.adam(evaluate_batch, weights, adam))[1]
    xlua.progress(i, #batches)
  end
  local report = "epoch %d: loss %.3f, test accuracy %.2f%%, %.0f s"
  print(report:format(epoch, total / #batches, test_accuracy(), timer:time().real))
end

paths.mkdir(options.out)
local stem = paths.concat(options.out, "fashion_mnist")
model:forward(images:index(test.images, 1, torch.LongTensor(options.batch):fill(1)))
model:saveDot(stem .. ".dot")
torch.save(stem .. ".t7", model:clearState():float())
local drawn = os.execute("dot -Tsvg -o " .. table.concat({
  require("pl.utils").quote_arg(stem .. ".svg"),
  require("pl.utils").quote_arg(stem .. ".dot"),
}, " "))
if drawn ~= 0 and drawn ~= true then error("Graphviz's dot could not draw " .. stem .. ".dot", 0) end
print(("wrote %s.t7, .dot and .svg"):format(stem))
