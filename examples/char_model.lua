---Trains a character language model, an LSTM or a transformer, on a text file and samples from it.
local nn = require("nn")
local optim = require("optim")
local torch = require("torch")

local cmd = torch.CmdLine()
cmd:argument("-text", "the file to learn from")
cmd:option("--model", "lstm", "lstm or transformer")
cmd:option("--size", 128, "features in each layer; for a transformer, a multiple of 4")
cmd:option("--layers", 2, "LSTM layers or transformer blocks")
cmd:option("--context", 64, "characters in each training sequence")
cmd:option("--batch", 32, "sequences in each step")
cmd:option("--steps", 1000, "training steps")
cmd:option("--rate", 0.005, "the highest learning rate")
cmd:option("--prompt", "", "what the sample starts with; by default the text's first character")
cmd:option("--sample", 400, "characters to write")
cmd:option("--temperature", 0.8, "lower is more predictable")
cmd:option("--cuda", false, "train on the GPU")
local options = cmd:parse(arg)

---Stops with a message unless the condition holds.
---@param holds any
---@param format string
---@param ... any
local function need(holds, format, ...)
  if holds then return end
  io.stderr:write("char_model: ", format:format(...), "\n")
  os.exit(1)
end

for _, name in ipairs({ "size", "layers", "context", "batch", "steps" }) do
  need(options[name] >= 1 and options[name] % 1 == 0, "--%s must be a whole number from 1", name)
end
need(options.temperature > 0, "--temperature must be above 0")
if options.cuda then require("cunn") end
local TYPE = options.cuda and "torch.CudaTensor" or "torch.FloatTensor"
local SIZE, CONTEXT = options.size, options.context
torch.manualSeed(1)

-- The text

local CHARACTER = ".[\128-\191]*" -- in UTF-8
local characters, numbers = {}, {}

---@param path string
---@return torch.Tensor text the number of each character
local function read_text(path)
  local file, problem = io.open(path, "rb")
  need(file, "%s", problem)
  local bytes = assert(file):read("*a")
  need(bytes, "%s cannot be read", path)
  local text, length = torch.IntStorage(#bytes), 0
  for character in bytes:gsub("^\239\187\191", ""):gmatch(CHARACTER) do
    if not numbers[character] then
      characters[#characters + 1] = character
      numbers[character] = #characters
    end
    length = length + 1
    text[length] = numbers[character]
  end
  local least = 2 * (CONTEXT + 1)
  need(length >= least, "%s has %d characters, and --context needs %d", path, length, least)
  return torch.IntTensor(text, 1, length)
end

local text = read_text(options.text)
local held_out = math.max(CONTEXT + 1, math.floor(text:size(1) / 20))
local train, validation = text:sub(1, -held_out - 1), text:sub(-held_out, -1)

local written = {}
for character in (options.prompt == "" and characters[1] or options.prompt):gmatch(CHARACTER) do
  need(numbers[character], "the prompt has %q, which is not in the text", character)
  written[#written + 1] = numbers[character]
end

-- The models. Each adds its layers to a graph, from the embedded characters and their positions to
-- time x batch x SIZE features.

---@type table<string, fun(net: nn.DAG, last: nn.Module, positions: nn.Module): nn.Module>
local models = {}

function models.lstm(net, last)
  for _ = 1, options.layers do
    local layer = nn.SeqLSTM(SIZE, SIZE)
    net:connect(last, layer)
    last = layer
  end
  return last
end

function models.transformer(net, embedded, positions)
  local last = nn.CAddTable()
  net:connect(embedded, last)
  net:connect(positions, nn.LookupTable(CONTEXT, SIZE), last)
  local function add_branch(layer)
    local sum = nn.CAddTable()
    net:connect(last, nn.LayerNorm(SIZE), layer, sum)
    net:connect(last, sum)
    last = sum
  end
  for _ = 1, options.layers do
    add_branch(nn.MultiHeadAttention(SIZE, 4, { causal = true }))
    local wide = nn.Sequential():add(nn.Linear(SIZE, 4 * SIZE)):add(nn.GELU())
    add_branch(nn.Bottle(wide:add(nn.Linear(4 * SIZE, SIZE))))
  end
  local norm = nn.LayerNorm(SIZE)
  net:connect(last, norm)
  return norm
end

need(models[options.model], "--model must be lstm or transformer")
local model = nn.DAG()
local embedding, positions = nn.LookupTable(#characters, SIZE), nn.Identity()
local scores = nn.Linear(SIZE, #characters)
model:setInput({ embedding, positions })
model:connect(models[options.model](model, embedding, positions), nn.View(-1, SIZE), scores)
model:setOutput(scores):type(TYPE)
local criterion = nn.CrossEntropyCriterion():type(TYPE)
local weights, gradients = model:getParameters()

---@param codes torch.Tensor time x batch
---@param past integer how many characters the model has seen before these
---@return torch.Tensor[]
local function input_for(codes, past)
  local times = torch.range(past + 1, past + codes:size(1)):view(-1, 1)
  return { codes:type(TYPE), times:type(TYPE):expand(codes:size()) }
end

-- Training

---Runs the model on random passages.
---@param source torch.Tensor
---@param learns boolean whether to compute the gradients too
---@return number loss
local function run_batch(source, learns)
  local all = source:unfold(1, CONTEXT + 1, 1)
  local passages = all:index(1, torch.LongTensor(options.batch):random(all:size(1))):t()
  local input = input_for(passages:sub(1, CONTEXT), 0)
  local targets = passages:sub(2, -1):contiguous():view(-1):type(TYPE)
  local loss = criterion:forward(model:forward(input), targets)
  if learns then model:backward(input, criterion:backward(model.output, targets)) end
  return loss
end

---@return number loss
---@return torch.Tensor gradients
local function clipped_gradients()
  gradients:zero()
  local loss = run_batch(train, true)
  return loss, gradients:div(math.max(1, gradients:norm()))
end

print(
  ("%d characters of %d kinds; %d parameters"):format(text:size(1), #characters, weights:size(1))
)
local adam, timer = {}, torch.Timer()
for step = 1, options.steps do
  -- The rate climbs for a tenth of the run, and then falls to zero.
  local done = (step - 0.5) / options.steps
  adam.learningRate = options.rate * math.min(done / 0.1, (1 - done) / 0.9)
  local _, losses = optim.adam(clipped_gradients, weights, adam)
  if step % 100 == 0 or step == options.steps then
    local report = "step %d: loss %.3f, held-out loss %.3f, %.0f s"
    print(report:format(step, losses[1], run_batch(validation, false), timer:time().real))
  end
end

-- Sampling. The model remembers what it has seen, so each character costs one step. A transformer
-- knows only CONTEXT positions: once they are used up, it starts again from the last half.

model:evaluate()
model:remember()
local past, unseen = 0, #written
for _ = 1, options.sample do
  if options.model == "transformer" and past + unseen > CONTEXT then
    model:forget()
    past, unseen = 0, math.ceil(CONTEXT / 2)
  end
  local codes = torch.IntTensor(table.move(written, #written - unseen + 1, #written, 1, {}))
  local logits = model:forward(input_for(codes:view(-1, 1), past))[-1]:double()
  local odds = (logits - logits:max()):div(options.temperature):exp()
  written[#written + 1] = torch.multinomial(odds, 1)[1]
  past, unseen = past + unseen, 1
end
for _, code in ipairs(written) do
  io.write(characters[code])
end
io.write("\n")
