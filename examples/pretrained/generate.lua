---Continues a text with a pretrained language model, or answers it with a chat model.
local pretrained = require("rekindle.pretrained")
local torch = require("torch")

local cmd = torch.CmdLine()
cmd:argument("prompt", "the text to continue")
cmd:option("--model", "distilbert/distilgpt2", "a name on Hugging Face, or a folder")
cmd:option("--chat", false, "give the prompt as a user's message")
cmd:option("--weights", "float", "how they are held: float, bf16 or int8")
cmd:option("--tokens", 50, "the most tokens to add")
cmd:option("--top", 40, "how many of the likeliest tokens to draw from; 1 always takes the best")
cmd:option("--temperature", 0.8, "below 1 favours likely tokens, and 0 always takes the best")
cmd:option("--seed", 1, "for the draws")
local options = cmd:parse(arg)
if options.top < 1 then error("--top must be at least 1", 0) end

local language_model = pretrained.load(options.model, { weights = options.weights })
if not options.chat then io.write(options.prompt) end
local messages = options.chat and { { role = "user", content = options.prompt } }
language_model:generate(messages or options.prompt, {
  maxTokens = options.tokens,
  topK = options.top,
  temperature = options.temperature,
  seed = options.seed,
  onToken = function(text)
    io.write(text)
    io.flush()
  end,
})
io.write("\n")
