-- Tokenizers against Hugging Face's own libraries, which ONNX_PYTHON must have. See reference.py.
local Tokenizer = require("rekindle.pretrained.tokenizer")
local files = require("spec.support.files")
local json = require("cjson")
local paths = require("paths")
local pretrained = require("rekindle.pretrained")
local quote = require("pl.utils").quote_arg
local same = require("pl.tablex").deepcompare

local PYTHON, REFERENCE = os.getenv("ONNX_PYTHON"), paths.thisfile("reference.py")
local TEXTS = os.getenv("REKINDLE_TEXTS") or "2000"

-- Each model, and the older files that must give the same tokens.
local MODELS = {
  { "sentence-transformers/all-MiniLM-L6-v2", "vocab.txt" },
  { "sentence-transformers/all-mpnet-base-v2" },
  { "google-bert/bert-base-multilingual-cased", "vocab.txt", "tokenizer_config.json" },
  { "distilbert/distilgpt2", "vocab.json", "merges.txt" },
  { "FacebookAI/roberta-base", "vocab.json", "merges.txt", "config.json" },
  { "HuggingFaceTB/SmolLM2-135M-Instruct" },
  { "openai/whisper-tiny" },
  { "google-t5/t5-small", "spiece.model" },
  { "google/flan-t5-small" },
  { "FacebookAI/xlm-roberta-base", "sentencepiece.bpe.model" },
}

local function reference(...)
  local pipe = assert(io.popen(quote({ PYTHON, REFERENCE, ... })))
  local output = pipe:read("*a")
  pipe:close()
  return json.decode(output)
end

local function agrees(tokenizer, cases)
  assert.is_true(#cases > 0)
  for _, case in ipairs(cases) do
    local text, pair = unpack(case.texts)
    local found, stream =
      tokenizer:encodeWithOffsets(text, pair, case.options), tokenizer:decodeStream()
    local streamed = {}
    for i, id in ipairs(case.ids) do
      streamed[i] = stream:step(id)
    end
    local expected =
      { case.ids, case.ids, case.typeIds, case.offsets or false, case.decoded, case.decoded[1] }
    local got = {
      tokenizer:encode(text, pair, case.options),
      found.ids,
      found.typeIds,
      case.offsets ~= nil and found.offsets,
      { tokenizer:decode(case.ids), tokenizer:decode(case.ids, { skipSpecialTokens = false }) },
      table.concat(streamed) .. stream:finish(),
    }
    if not same(expected, got) then assert.same(expected, got, json.encode(case.texts)) end
  end
end

describe("Hugging Face's libraries #pretrained", function()
  if not PYTHON then return pending("need ONNX_PYTHON") end
  local folder
  files.scratch(function(path)
    folder = path
  end)

  for _, model in ipairs(MODELS) do
    it("give the same ids, offsets and decodings for " .. model[1], function()
      local repository = pretrained.hub.open(model[1])
      local ok, path = pcall(repository.path, repository, "tokenizer.json")
      if not ok then return pending(path) end
      local tokenizer, current =
        pretrained.tokenizer(repository), reference("tokens", "1", path, TEXTS)
      agrees(tokenizer, current)
      agrees(tokenizer, reference("tokens", "0", path, TEXTS))

      local few, older = { unpack(current, 1, 200) }, {}
      reference("convert", path, folder)
      agrees(pretrained.tokenizer(folder), few)
      for i = 2, #model do
        older[model[i]] = repository:read(model[i])
      end
      if model[2] then agrees(Tokenizer.from_texts(older, model[1]), few) end
    end)
  end

  it("give the same for seeded combinations of components", function()
    reference("made", folder, "40")
    for name in paths.iterdirs(folder) do
      local own = folder .. "/" .. name
      agrees(pretrained.tokenizer(own), reference("tokens", "0", own .. "/tokenizer.json", "60"))
    end
  end)

  it("render the specs' templates as the specs expect", function()
    local cases = require("spec.rekindle.pretrained.templates")
    files.write(folder .. "/cases.json", json.encode(cases))
    local rendered = reference("chat", folder .. "/cases.json")
    for i, case in ipairs(cases.templates) do
      assert.equal(case[2], rendered[i])
    end
  end)
end)
