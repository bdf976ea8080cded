---Times a step of fine-tuning on one thread, beside PyTorch's in the same run.
---usage: th fine_tuning.lua [--compile] [minilm | smollm2-lora ...]
---PYTHON names a Python that has torch, transformers and peft; without it only ours is timed.
---A step is forward, backward, clipping and AdamW. The figure is the least CPU time of three steps.
local data = require("rekindle.data")
local lora = require("rekindle.lora")
local nn = require("nn")
local optim = require("optim")
local paths = require("paths")
local pretrained = require("rekindle.pretrained")
local torch = require("torch")
local trainer = require("rekindle.trainer")
local utils = require("pl.utils")

local STEPS = 4 -- The first allocates, and does not count.

---Each returns a model, the sizes of its batch, and the targets of all steps.
local WORKLOADS = {}

function WORKLOADS.minilm()
  local encoder =
    pretrained.load("sentence-transformers/all-MiniLM-L6-v2", { labels = { "a", "b" } })
  return encoder.model, 16, 64, torch.LongTensor(STEPS * 16):random(2)
end

WORKLOADS["smollm2-lora"] = function()
  local chat = lora.add(pretrained.load("HuggingFaceTB/SmolLM2-135M-Instruct"), { rank = 8 })
  return chat.model, 2, 96, torch.LongTensor(STEPS * 2, 96):random(30000)
end

---@param name string
---@param is_compiled boolean
---@return number seconds
local function time_ours(name, is_compiled)
  local model, size, length, targets = assert(WORKLOADS[name], "no such workload: " .. name)()
  local ids = torch.LongTensor(STEPS * size, length):random(30000)
  local ones, least, last = ids:clone():fill(1), math.huge, -math.huge
  trainer.fit({
    model = is_compiled and nn.compile(model, { gradInput = false }) or model,
    criterion = nn.CrossEntropyCriterion():float(),
    train = data.tensors({ ids = ids, mask = ones, typeIds = ones }, targets),
    batchSize = size,
    method = optim.adamw,
    config = { learningRate = 1e-5 },
    clipNorm = 1,
    quiet = true,
    onStep = function()
      least, last = math.min(least, os.clock() - last), os.clock()
    end,
  })
  return least
end

torch.setnumthreads(1)
local is_compiled = arg[1] == "--compile"
local names = { unpack(arg, is_compiled and 2 or 1) }
names = names[1] and names or { "minilm", "smollm2-lora" }

local theirs, python = {}, os.getenv("PYTHON")
if python then
  local command = utils.quote_arg({ python, paths.thisfile("fine_tuning_peer.py"), unpack(names) })
  for line in assert(io.popen(command)):lines() do
    theirs[line:match("^%S+")] = tonumber(line:match("%S+$"))
  end
end
for _, name in ipairs(names) do
  local ours, peer = time_ours(name, is_compiled), theirs[name]
  local ratio = peer and ("\tPyTorch %.0f ms\t%.2f of its time"):format(1e3 * peer, ours / peer)
  print(("%s\t%.0f ms%s"):format(name, 1e3 * ours, ratio or ""))
end
