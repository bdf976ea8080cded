---Teaches a pretrained encoder the classes of the texts in a CSV or JSON Lines file.
local data = require("rekindle.data")
local nn = require("nn")
local optim = require("optim")
local pretrained = require("rekindle.pretrained")
local torch = require("torch")
local trainer = require("rekindle.trainer")

local cmd = torch.CmdLine()
cmd:argument("file", "has a text and a class in each row")
cmd:option("--text", "text", "the column of texts")
cmd:option("--target", "label", "the column of classes")
cmd:option("--model", "sentence-transformers/all-MiniLM-L6-v2", "a name on the hub, or a folder")
cmd:option("--out", "out/classifier", "where the model goes")
cmd:option("--epochs", 3, "passes over the training set")
cmd:option("--rate", 1e-4, "the highest learning rate of the encoder")
local options = cmd:parse(arg)

torch.manualSeed(1)
local tokenizer = pretrained.tokenizer(options.model)
local texts =
  data.text(options.file, { tokenizer = tokenizer, text = options.text, target = options.target })
if #texts.classes < 2 then
  error(("every row of %s has the class '%s'"):format(options.file, texts.classes[1]), 0)
end
local train, validation = texts:split(0.8)
local classifier = pretrained.load(options.model, { labels = texts.classes })

local history = trainer.fit({
  model = classifier.model:freeze("embeddings"),
  criterion = nn.CrossEntropyCriterion():float(),
  train = train,
  validation = validation,
  metrics = { accuracy = trainer.accuracy },
  epochs = options.epochs,
  batchSize = 16,
  method = optim.adamw,
  config = {
    learningRate = options.rate,
    parameterGroups = {
      { "classifier", learningRate = 10 * options.rate },
      { "bias", "[Nn]orm", weightDecay = 0 },
    },
  },
  schedule = trainer.schedules.linear(0.1),
  clipNorm = 1,
})

classifier:save(options.out)
print(("validation accuracy %.1f%%"):format(100 * history[#history].accuracy))
print("wrote " .. options.out)
