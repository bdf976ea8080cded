---Teaches a pretrained image model new classes, and saves it for classify.lua's --model.
local data = require("rekindle.data")
local nn = require("nn")
local optim = require("optim")
local pretrained = require("rekindle.pretrained")
local torch = require("torch")
local trainer = require("rekindle.trainer")

local cmd = torch.CmdLine()
cmd:argument("folder", "holds a folder of images for each class")
cmd:option("--model", "timm/resnet18.a1_in1k", "a name on Hugging Face, or a folder")
cmd:option("--out", "out/finetuned", "where the model and the log go")
cmd:option("--epochs", 5, "passes over the training set")
cmd:option("--batch", 16, "images in each step")
cmd:option("--rate", 0.003, "the highest learning rate")
cmd:option("--holdout", 0.2, "the share of the images that is kept for validation")
cmd:option("--workers", 0, "threads that decode images")
cmd:option("--cuda", false, "train on the GPU")
cmd:option("--resume", false, "go on from the checkpoint in --out")
local options = cmd:parse(arg)

if options.cuda then require("cunn") end
local TYPE = options.cuda and "torch.CudaTensor" or "torch.FloatTensor"
torch.manualSeed(1)

local images = data.images(options.folder)
local validation, train = images:split(options.holdout)
local classifier = pretrained.load(options.model, { labels = images.classes })

local history = trainer.fit({
  model = classifier.model:type(TYPE),
  criterion = nn.CrossEntropyCriterion():type(TYPE),
  train = train:map(classifier:transform({ augment = true })),
  validation = validation:map(classifier:transform()),
  metrics = { accuracy = trainer.accuracy },
  epochs = options.epochs,
  batchSize = options.batch,
  dropLast = train:size() > options.batch, -- A batch of a few would upset batch normalisation.
  workers = options.workers,
  method = optim.adamw,
  config = { learningRate = options.rate },
  schedule = trainer.schedules.cosine(0.1),
  folder = options.out,
  resume = options.resume,
})

classifier:save(options.out)
print(("validation accuracy %.1f%%"):format(100 * history[#history].accuracy))
print(("wrote %s/model.safetensors and config.json"):format(options.out))
