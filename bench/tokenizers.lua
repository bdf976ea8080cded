---Times tokenizers on one thread, beside Hugging Face's `tokenizers` package in the same run.
---usage: th tokenizers.lua [MODEL...]     with ONNX_PYTHON set to a Python that has the package
---For each text it prints both speeds in MB of CPU time per second, and ours over theirs. Each
---paragraph is one call that gives a list of ids. Both remember words that they have met, so the
---first pass and the best later one are shown apart. "unbroken" is a megabyte without spaces, whose
---later passes only show that theirs remembers it whole.
local cjson = require("cjson")
local paths = require("paths")
local pretrained = require("rekindle.pretrained")
local utils = require("pl.utils")

local PASSES = 4
local MODELS = {
  "sentence-transformers/all-MiniLM-L6-v2",
  "distilbert/distilgpt2",
  "HuggingFaceTB/SmolLM2-135M-Instruct",
  "FacebookAI/xlm-roberta-base",
}

---@return string[] paragraphs of this manual
local function manual()
  local folder, paragraphs = assert(paths.thisfile("../docs")), {}
  for name in paths.files(folder, "%.md$") do
    for paragraph in assert(utils.readfile(folder .. "/" .. name)):gmatch("(.-)\n\n") do
      paragraphs[#paragraphs + 1] = paragraph
    end
  end
  return paragraphs
end

---@return string[] paragraphs of words in many scripts, drawn from XLM-R's vocabulary by Zipf's law
local function many_scripts()
  local source, paragraphs = pretrained.tokenizer("FacebookAI/xlm-roberta-base"), {}
  math.randomseed(1)
  for i = 1, 1000 do
    local ids = {}
    for j = 1, 60 do
      ids[j] = math.floor(100 * (source.vocabSize / 100) ^ math.random())
    end
    paragraphs[i] = source:decode(ids)
  end
  return paragraphs
end

---@param model string
---@param paragraphs string[]
---@return number[] seconds of each pass
local function ours(model, paragraphs)
  local tokenizer, seconds = pretrained.tokenizer(model), {}
  collectgarbage()
  for pass = 1, PASSES do
    local start = os.clock()
    for _, paragraph in ipairs(paragraphs) do
      tokenizer:encode(paragraph)
    end
    seconds[pass] = os.clock() - start
  end
  return seconds
end

---@param model string
---@param paragraphs string[]
---@return number[] seconds of each pass
local function theirs(model, paragraphs)
  local input = paths.tmpname()
  assert(utils.writefile(input, cjson.encode(paragraphs)))
  local pipe = assert(io.popen(utils.quote_arg({
    os.getenv("ONNX_PYTHON") or "python3",
    paths.thisfile("tokenizers_peer.py"),
    pretrained.hub.open(model):path("tokenizer.json"),
    input,
    tostring(PASSES),
  })))
  local output = pipe:read("*a")
  pipe:close()
  os.remove(input)
  return cjson.decode(output)
end

local english = manual()
local letters = table.concat(english):gsub("%A", "")
local texts = {
  { "English", english },
  { "many scripts", many_scripts() },
  { "unbroken", { letters:rep(math.ceil(1e6 / #letters)):sub(1, 1e6) } },
}

local ROW = "%-40s %-13s" .. (" %7.1f %7.1f %6.2f"):rep(2)
print(("%54s%23s%23s"):format("", "first: ours, theirs", "later: ours, theirs"))
for _, model in ipairs(arg[1] and arg or MODELS) do
  for _, text in ipairs(texts) do
    local size, a, b = #table.concat(text[2]) / 1e6, ours(model, text[2]), theirs(model, text[2])
    local best_a, best_b = math.min(unpack(a, 2)), math.min(unpack(b, 2))
    print(
      ROW:format(
        model,
        text[1],
        size / a[1],
        size / b[1],
        b[1] / a[1],
        size / best_a,
        size / best_b,
        best_b / best_a
      )
    )
  end
end
