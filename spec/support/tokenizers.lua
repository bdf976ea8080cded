-- Tiny tokenizers, as the texts of their files.
local json = require("cjson")

local tokenizers = {}

local function numbered(words)
  local ids, count = {}, 0
  for word in words:gmatch("%S+") do
    ids[word], count = count, count + 1
  end
  return ids
end

-- A definition's files, with those of `more`. A table stands for its JSON.
function tokenizers.files(definition, more)
  local texts = { ["tokenizer.json"] = definition and json.encode(definition) }
  for name, text in pairs(more or {}) do
    texts[name] = type(text) == "table" and json.encode(text) or text
  end
  return texts
end

tokenizers.BERT_WORDS = "[PAD] [UNK] [CLS] [SEP] [MASK] un ##aff ##able cafe the , ! 日 本"

function tokenizers.bert()
  local specials = {}
  for id, content in ipairs({ "[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]" }) do
    specials[id] = { id = id - 1, content = content, special = true }
  end
  return {
    added_tokens = specials,
    normalizer = { type = "BertNormalizer" },
    pre_tokenizer = { type = "BertPreTokenizer" },
    model = { type = "WordPiece", vocab = numbered(tokenizers.BERT_WORDS) },
    post_processor = { type = "BertProcessing", cls = { "[CLS]", 2 }, sep = { "[SEP]", 3 } },
    decoder = { type = "WordPiece" },
  }
end

-- Ã and © are the two bytes of é.
function tokenizers.gpt2()
  local vocab = numbered("a b Ġ Ċ Ã © aa ab Ġa aaaa Ġab")
  return {
    added_tokens = { { id = 11, content = "<|endoftext|>", special = true } },
    pre_tokenizer = { type = "ByteLevel", add_prefix_space = false },
    model = { type = "BPE", vocab = vocab, merges = { "Ġ a", "a a", "a b", "aa aa", "Ġa b" } },
    decoder = { type = "ByteLevel" },
  }
end

function tokenizers.llama()
  local vocab = numbered("<unk> <s> </s> <0xC3> <0xA9> ▁ a b ▁a")
  local merges, spaces =
    { { "▁", "a" } }, { type = "Replace", pattern = { String = "▁" }, content = " " }
  local strip = { type = "Strip", content = " ", start = 1, stop = 0 }
  return {
    added_tokens = {
      { id = 1, content = "<s>", special = true },
      { id = 2, content = "</s>", special = true },
    },
    pre_tokenizer = {
      type = "Metaspace",
      replacement = "▁",
      prepend_scheme = "first",
      split = false,
    },
    model = {
      type = "BPE",
      vocab = vocab,
      merges = merges,
      unk_token = "<unk>",
      fuse_unk = true,
      byte_fallback = true,
    },
    decoder = {
      type = "Sequence",
      decoders = { spaces, { type = "ByteFallback" }, { type = "Fuse" }, strip },
    },
  }
end

local function little_endian(number)
  return string.char(number % 256, math.floor(number / 256) % 256, 0, 0)
end

-- A precompiled map that turns "A" into "ab". The root's children start at 0x40, so that its child
-- for 0x41 is unit 1. That unit has a leaf, at a distance of 3, which holds the offset 0.
tokenizers.CHARSMAP = little_endian(12)
  .. "\0\0\1\0"
  .. little_endian(3 * 1024 + 256 + 0x41)
  .. "\0\0\0\128ab\0"

local PIECES = {
  { "<pad>", 0 },
  { "</s>", 0 },
  { "<unk>", 0 },
  { "▁", -2 },
  { "a", -2 },
  { "b", -2 },
  { "▁a", -3 },
  { "ab", -2 },
}

function tokenizers.unigram()
  local metaspace = { type = "Metaspace", replacement = "▁" }
  local map = require("rekindle.tokens").base64(tokenizers.CHARSMAP)
  return {
    normalizer = { type = "Precompiled", precompiled_charsmap = map },
    pre_tokenizer = metaspace,
    model = { type = "Unigram", vocab = PIECES, unk_id = 2 },
    decoder = metaspace,
  }
end

local function field(number, bytes)
  return string.char(number * 8 + 2, #bytes) .. bytes
end

-- The same model as SentencePiece stores it.
function tokenizers.sentencepiece()
  local floats, parts = { [0] = "\0\0\0\0", [-2] = "\0\0\0\192", [-3] = "\0\0\64\192" }, {}
  for i, piece in ipairs(PIECES) do
    parts[i] =
      field(1, field(1, piece[1]) .. "\21" .. floats[piece[2]] .. (i == 3 and "\24\2" or ""))
  end
  return table.concat(parts) .. field(3, field(2, tokenizers.CHARSMAP))
end

return tokenizers
