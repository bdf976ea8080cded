---Continues a text with a pretrained GPT-2.
local paths = require("paths")
local pretrained = require("rekindle.pretrained")
local torch = require("torch")

local gpt2 = paths.dofile("gpt2.lua")

local cmd = torch.CmdLine()
cmd:argument("prompt", "the text to continue")
cmd:option("--model", "distilbert/distilgpt2", "a name on Hugging Face, or a folder")
cmd:option("--tokens", 50, "the most tokens to add")
cmd:option("--top", 40, "how many of the likeliest tokens to draw from; 1 always takes the best")
cmd:option("--temperature", 0.8, "below 1 favours likely tokens, and 0 always takes the best")
cmd:option("--seed", 1, "for the draws")
local options = cmd:parse(arg)
if options.top < 1 then error("--top must be at least 1", 0) end
if options.temperature < 0 then error("--temperature must not be negative", 0) end

torch.setdefaulttensortype("torch.FloatTensor")
local tokenizer = pretrained.tokenizer(options.model)
local ids = tokenizer:encode(options.prompt)
local net, config = gpt2.load(options.model)
if #ids == 0 then ids = { config.bos_token_id + 1 } end
if #ids + options.tokens - 1 > config.n_positions then
  local message = "the model reads at most %d tokens, but the prompt has %d and --tokens is %d"
  error(message:format(config.n_positions, #ids, options.tokens), 0)
end

---@param logits torch.Tensor
---@return integer id
local function draw(logits)
  local best, places = logits:topk(math.min(options.top, logits:size(1)), 1, true, true)
  if options.temperature == 0 then return places[1] end
  local weights = best:csub(best[1]):div(options.temperature):exp()
  return places[torch.multinomial(weights, 1)[1]]
end

torch.manualSeed(options.seed)
io.write(options.prompt)
local seen, stream = 0, tokenizer:decodeStream()
for _ = 1, options.tokens do
  local id = draw(gpt2.feed(net, ids, seen))
  if id == config.eos_token_id + 1 then break end
  seen, ids = seen + #ids, { id }
  io.write(stream:step(id))
  io.flush()
end
io.write(stream:finish(), "\n")
