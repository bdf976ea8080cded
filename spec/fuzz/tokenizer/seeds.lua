-- usage: th spec/fuzz/tokenizer/seeds.lua FOLDER
-- Writes small tokenizers: each file's name, a tab and its contents, with a form feed after them.
local files = require("spec.support.files")
local tiny = require("spec.support.tokenizers")

local varied = tiny.gpt2()
varied.added_tokens[2] =
  { id = 12, content = "b a", lstrip = true, rstrip = true, single_word = true }
varied.normalizer = { type = "Sequence", normalizers = { { type = "NFKC" }, { type = "Nmt" } } }
varied.pre_tokenizer =
  { type = "Split", pattern = { Regex = [[\w+|\p{N}{1,3}|\s*]] }, behavior = "MergedWithNext" }
varied.post_processor = { type = "RobertaProcessing", cls = { "a", 0 }, sep = { "b", 1 } }
local config = { tokenizer_class = "LlamaTokenizer", add_bos_token = true, pad_token = "<pad>" }
config.added_tokens_decoder = { ["9"] = { content = "<pad>", special = true } }

for name, texts in pairs({
  bert = tiny.files(tiny.bert()),
  gpt2 = tiny.files(tiny.gpt2()),
  varied = tiny.files(varied),
  llama = tiny.files(tiny.llama(), { ["tokenizer_config.json"] = config }),
  unigram = tiny.files(tiny.unigram()),
  words = { ["vocab.txt"] = tiny.BERT_WORDS:gsub(" ", "\n"), ["added_tokens.json"] = '{"x":14}' },
  pairs = { ["vocab.json"] = '{"a":0,"aa":1}', ["merges.txt"] = "#version\na a\n" },
  sentencepiece = { ["spiece.model"] = tiny.sentencepiece() },
}) do
  local parts = {}
  for file, text in pairs(texts) do
    parts[#parts + 1] = file .. "\t" .. text .. "\f"
  end
  files.write(arg[1] .. "/" .. name, table.concat(parts))
end
