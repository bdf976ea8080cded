---Teaches a chat model the answers in a file of conversations, as a LoRA adapter that PEFT loads.
local data = require("rekindle.data")
local lora = require("rekindle.lora")
local nn = require("nn")
local optim = require("optim")
local pretrained = require("rekindle.pretrained")
local torch = require("torch")
local trainer = require("rekindle.trainer")

local cmd = torch.CmdLine()
cmd:argument("file", 'JSON Lines of {"messages": [{"role": "user", "content": "..."}, ...]}')
cmd:option("--model", "HuggingFaceTB/SmolLM2-135M-Instruct", "a name on the hub, or a folder")
cmd:option("--weights", "float", "how the frozen weights are held: float, bf16 or int8")
cmd:option("--out", "out/adapter", "where the adapter goes")
cmd:option("--epochs", 3, "passes over the conversations")
cmd:option("--rate", 1e-3, "the highest learning rate")
cmd:option("--ask", "Who are you?", "a question for the trained model")
local options = cmd:parse(arg)

torch.manualSeed(1)
local chat = pretrained.load(options.model, { weights = options.weights })
lora.add(chat, { rank = 8, alpha = 16 })

trainer.fit({
  model = chat.model,
  criterion = nn.CrossEntropyCriterion():float(),
  train = data.chat(options.file, { tokenizer = chat.tokenizer, maxLength = 512 }),
  epochs = options.epochs,
  batchSize = 2,
  accumulate = 4,
  method = optim.adamw,
  config = { learningRate = options.rate },
  schedule = trainer.schedules.cosine(0.1),
  clipNorm = 1,
})

lora.save(chat, options.out)
print("wrote " .. options.out)
local question = { { role = "user", content = options.ask } }
print(chat:generate(question, { maxTokens = 16, temperature = 0 }))
