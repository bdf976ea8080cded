local Tokenizer = require("rekindle.pretrained.tokenizer")
local files = require("spec.support.files")
local pretrained = require("rekindle.pretrained")
local tiny = require("spec.support.tokenizers")
local torch = require("torch")

local function make(definition, more)
  return Tokenizer.from_texts(tiny.files(definition, more), "tiny")
end

local function with(definition, key, value)
  definition[key] = value
  return definition
end

local function pieces(tokenizer, ...)
  return table.concat(tokenizer:encodeWithOffsets(...).tokens, " ")
end

describe("a tokenizer", function()
  local bert, gpt2, llama = make(tiny.bert()), make(tiny.gpt2()), make(tiny.llama())

  it("gives ids from 1, inside the template", function()
    assert.same({ 3, 6, 7, 8, 12, 4 }, bert:encode("Unaffable!"))
    assert.same({ 6, 7, 8 }, bert:encode("unaffable", { addSpecialTokens = false }))
    assert.same({ 3, 4 }, bert:encode(""))
    assert.same({}, gpt2:encode(""))
    assert.same({ 14, 9, "cafe" }, { bert.vocabSize, bert:tokenToId("cafe"), bert:idToToken(9) })
    assert.same({ pad = 1, unk = 2, cls = 3, sep = 4, mask = 5 }, bert.specialIds)
  end)

  it("normalizes as BERT does, and tells which bytes each token came from", function()
    local found = bert:encodeWithOffsets("CAFÉ,\0日本 unaffx", "the")
    assert.equal("[CLS] cafe , 日 本 [UNK] [SEP] the [SEP]", table.concat(found.tokens, " "))
    assert.same({
      { 1, 0 },
      { 1, 5 },
      { 6, 6 },
      { 8, 10 },
      { 11, 13 },
      { 15, 20 },
      { 1, 0 },
      { 1, 3 },
      { 1, 0 },
    }, found.offsets)
    assert.same({ 1, 1, 1, 1, 1, 1, 1, 2, 2 }, found.typeIds)
    assert.same({ 0, 1, 1, 1, 1, 1, 0, 2, 0 }, found.sequences)
  end)

  it("merges byte pairs by rank, and the leftmost first", function()
    assert.equal("aa a Ġ Ġab Ċ Ã ©", pieces(gpt2, "aaa  ab\né"))
    for _ = 1, 2 do -- the second time from the cache
      assert.same({ 7, 1, 3, 11, 4, 5, 6 }, gpt2:encode("aaa  ab\né"))
    end
  end)

  it("merges a long word as a whole", function()
    assert.equal(("aaaa "):rep(500) .. "ab", pieces(gpt2, ("a"):rep(2001) .. "b"))
    -- Here the last letter decides how all the letters before it pair up.
    local vocab, merges, letters = {}, {}, {}
    for i = 1, 601 do
      letters[i] = string.char(0xD0 + math.floor(i / 64), 0x80 + i % 64)
      vocab[letters[i]] = 2 * i
      if i > 1 then
        vocab[letters[i - 1] .. letters[i]], merges[602 - i] =
          2 * i + 1, { letters[i - 1], letters[i] }
      end
    end
    local ids = make({ model = { vocab = vocab, merges = merges } }):encode(table.concat(letters))
    assert.same({ 301, 3, 8 }, { #ids, ids[1], ids[2] })
  end)

  it("falls back on bytes, and then on one unknown token", function()
    assert.equal("▁a <0xC3> <0xA9> <unk> </s> b", pieces(llama, "aé日本</s>b"))
    assert.equal("aé a", llama:decode(llama:encode("aé a")))
  end)

  it("finds the likeliest pieces after a precompiled map", function()
    local unigram = make(tiny.unigram())
    assert.equal("▁ ab ▁a <unk> b", pieces(unigram, "A axyb"))
    assert.equal("ab a", unigram:decode(unigram:encode("A a")))
  end)

  it("puts text into each of Unicode's normal forms", function()
    local tokens = require("rekindle.tokens")
    for form, expected in pairs({
      NFD = "ſ\u{323}\u{307}\u{1112}\u{1161}\u{11AB}",
      NFC = "\u{1E9B}\u{323}한",
      NFKD = "s\u{323}\u{307}\u{1112}\u{1161}\u{11AB}",
      NFKC = "\u{1E69}한",
    }) do
      local pipeline = tokens.pipeline({ { kind = "normal_form", form = form } })
      assert.equal(expected, pipeline:rewrite("\u{1E9B}\u{323}하\u{11AB}"))
    end
  end)

  it("splits at a pattern in each of the five ways", function()
    local vocab = { a = 0, b = 1, [","] = 2, [",,"] = 3, ["a,"] = 4, [",b"] = 5 }
    for behavior, expected in pairs({
      Removed = "a b",
      Isolated = "a , , b",
      MergedWithPrevious = "a, , b",
      MergedWithNext = "a , ,b",
      Contiguous = "a ,, b",
    }) do
      local split = { type = "Split", pattern = { Regex = "[^\\w\\s]" }, behavior = behavior }
      assert.equal(
        expected,
        pieces(make({ model = { vocab = vocab }, pre_tokenizer = split }), "a,,b")
      )
    end
  end)

  it("takes out added tokens, unless told that special ones are text", function()
    local definition = tiny.gpt2()
    definition.added_tokens[2] = { id = 12, content = "bb", lstrip = true, single_word = true }
    local tokenizer = make(definition)
    assert.equal("a bb Ġab b <|endoftext|>", pieces(tokenizer, "a  bb abb<|endoftext|>"))
    assert.equal(
      "[CLS] [UNK] [UNK] [UNK] [SEP]",
      pieces(bert, "[MASK]", { splitSpecialTokens = true })
    )
  end)

  it("truncates only when asked", function()
    local long = make(with(tiny.bert(), "truncation", { max_length = 3 }))
    assert.equal(5, #long:encode("unaffable"))
    assert.equal("[CLS] un ##aff [SEP]", pieces(bert, "unaffable", { maxLength = 4 }))
    assert.equal(
      "[CLS] ##able [SEP]",
      pieces(bert, "unaffable", { maxLength = 3, truncationSide = "left" })
    )
    assert.equal(
      "[CLS] un ##aff [SEP] the [SEP]",
      pieces(bert, "unaffable", "the cafe", { maxLength = 6 })
    )
    local second = { maxLength = 7, truncation = "only_second" }
    assert.equal(
      "[CLS] un ##aff ##able [SEP] the [SEP]",
      pieces(bert, "unaffable", "the cafe", second)
    )
    files.refuses("at least 2", bert.encode, bert, "the", { maxLength = 1 })
  end)

  it("pads a batch", function()
    local batch = bert:encodeBatch({ "the", { "the", "cafe" } })
    assert.same({ { 3, 10, 4, 1, 1 }, { 3, 10, 4, 9, 4 } }, batch.ids:totable())
    assert.same({ { 1, 1, 1, 1, 1 }, { 1, 1, 1, 2, 2 } }, batch.typeIds:totable())
    assert.same({ { 1, 1, 1, 0, 0 }, { 1, 1, 1, 1, 1 } }, batch.mask:totable())
    assert.same({ 3, 5 }, batch.lengths:totable())
    batch = gpt2:encodeBatch({ "b", "" }, { paddingSide = "left", padToMultipleOf = 2 })
    assert.same({ { 12, 2 }, { 12, 12 } }, batch.ids:totable())
    files.refuses("more than padTo", bert.encodeBatch, bert, { "the" }, { padTo = 2 })
    files.refuses("item 2", bert.encodeBatch, bert, { "the", 7 })
  end)

  it("decodes lists and tensors", function()
    assert.equal("unaffable, the", bert:decode({ 3, 6, 7, 8, 11, 10, 4 }))
    assert.equal(
      "[CLS] the",
      bert:decode(torch.LongTensor({ 3, 10 }), { skipSpecialTokens = false })
    )
    assert.equal("a\u{FFFD}", gpt2:decode({ 1, 5 }))
    files.refuses("there is no token 0", bert.decode, bert, { 0 })
  end)

  it("streams whole characters, with the spaces that depend on the prompt", function()
    local function streamed(tokenizer, ids, prompt)
      local stream, parts = tokenizer:decodeStream({ prompt = prompt }), {}
      for i, id in ipairs(ids) do
        parts[i] = stream:step(id)
      end
      return table.concat(parts, "|") .. "|" .. stream:finish()
    end
    assert.equal("a||é|||\u{FFFD}", streamed(gpt2, { 1, 5, 6, 12, 5 }))
    assert.equal("a||é||é| a|", streamed(llama, { 9, 4, 5, 4, 5, 9 }))
    assert.equal("| a|", streamed(llama, { 3, 9 }, { 2, 9 }))
    assert.equal("|é||\u{FFFD}b|", streamed(llama, { 4, 5, 5, 8 }))
  end)

  it("follows tokenizer_config.json", function()
    local config =
      { tokenizer_class = "LlamaTokenizer", add_bos_token = true, model_max_length = 1e30 }
    config.pad_token, config.padding_side = { content = "<pad>", __type = "AddedToken" }, "left"
    local tokenizer = make(tiny.llama(), { ["tokenizer_config.json"] = config })
    assert.same({ { 10, 2, 9 }, { 2, 9, 8 } }, tokenizer:encodeBatch({ "a", "ab" }).ids:totable())
    assert.is_nil(tokenizer.maxLength)
    local cased = make(tiny.bert(), { ["tokenizer_config.json"] = { do_lower_case = false } })
    assert.equal("[CLS] [UNK] the [SEP]", pieces(cased, "The the"))
  end)

  it("reads the older files", function()
    local lines = tiny.BERT_WORDS:gsub(" ", "\r\n")
    local old = make(nil, { ["vocab.txt"] = lines, ["added_tokens.json"] = { fox = 14 } })
    assert.same({ 3, 9, 5, 15, 4 }, old:encode("Café [MASK] FOX"))
    local merges = "#version: 0.2\n" .. table.concat(tiny.gpt2().model.merges, "\n") .. "\n"
    old = make(nil, { ["vocab.json"] = tiny.gpt2().model.vocab, ["merges.txt"] = merges })
    assert.same({ 7, 11, 12 }, old:encode("aa ab<|endoftext|>"))
    old = make(nil, { ["spiece.model"] = tiny.sentencepiece() })
    assert.same({ 4, 8, 108, 7, 3, 2 }, old:encode("A <extra_id_0> ax"))
  end)

  it("can be saved as its files, stored, and used by a loader's workers", function()
    local folder = files.new_folder()
    bert:save(folder)
    assert.same({ 3, 10, 4 }, pretrained.tokenizer(folder):encode("the"))
    local other = make(nil, { ["vocab.txt"] = tiny.BERT_WORDS:gsub(" ", "\n") })
    files.refuses("tokenizer.json of another tokenizer", other.save, other, folder)
    files.remove_folder(folder)
    assert.same({ 3, 10, 4 }, torch.deserialize(torch.serialize(bert)):encode("the"))
    local set = require("rekindle.data").generate(2, function()
      return torch.Tensor(bert:encode("the")), rawget(_G, "__threadid") or 0
    end)
    for input, thread in set:batches({ size = 2, workers = 1 }):epoch(1) do
      assert.same({ { 3, 10, 4 }, { 3, 10, 4 } }, input:totable())
      assert.same({ 1, 1 }, thread:totable())
    end
  end)

  it("refuses text that is not UTF-8, and stays usable", function()
    files.refuses("not valid UTF-8 at byte 4", bert.encode, bert, "caf\233")
    files.refuses("the text must be a string", bert.encode, bert, 5)
    files.refuses("no option 'maxlength'", bert.encode, bert, "the", { maxlength = 3 })
    assert.same({ 3, 10, 4 }, bert:encode("the"))
  end)

  it("names the item of a list that is nil or not UTF-8", function()
    files.refuses("item 2: the text is not valid", bert.encodeBatch, bert, { "the", "caf\233" })
    files.refuses("item 2 of the texts is nil", bert.encodeBatch, bert, { "the", nil, "the" })
    files.refuses("item 2 of the ids is nil", bert.decode, bert, { 10, nil, 10 })
    local messages = { { role = "system", content = "a" }, nil, { role = "user", content = "b" } }
    local given = { template = "{{ messages | length }}" }
    files.refuses("item 2 of the messages is nil", bert.applyChatTemplate, bert, messages, given)
  end)

  local function split_at(regex)
    return { type = "Split", pattern = { Regex = regex } }
  end
  for cause, change in pairs({
    ["the type UnicodeScripts is not supported"] = { "pre_tokenizer", { type = "UnicodeScripts" } },
    ["normalizer NFC: there is no option 'fast'"] = { "normalizer", { type = "NFC", fast = true } },
    ["no option 'extras'"] = { "extras", 1 },
    ["dropout must be 0"] = { "model", { vocab = { a = 0 }, merges = { "a a" }, dropout = 0.1 } },
    ['merge 1, "a a", does not join'] = { "model", { vocab = { a = 0 }, merges = { "a a" } } },
    ["both have the id 0"] = { "model", { vocab = { a = 0, b = 0 } } },
    ["x has the id 20, where 11 is due"] = { "added_tokens", { { id = 20, content = "x" } } },
    ["not supported from: &&b]"] = { "pre_tokenizer", split_at("[a&&b]") },
    ["missing closing parenthesis"] = { "pre_tokenizer", split_at("(a") },
    ["is damaged"] = { "normalizer", { type = "Precompiled", precompiled_charsmap = "/////wAA" } },
  }) do
    it("refuses a definition with: " .. cause, function()
      files.refuses(cause, make, with(tiny.gpt2(), change[1], change[2]))
    end)
  end

  it("refuses other files that it cannot follow", function()
    files.refuses(
      "tokenizer.json: it is not a JSON object",
      make,
      nil,
      { ["tokenizer.json"] = "<html>" }
    )
    files.refuses("not a SentencePiece model", make, nil, { ["spiece.model"] = "\10\200" })
    local japanese = { tokenizer_class = "BertJapaneseTokenizer" }
    files.refuses(
      "BertJapaneseTokenizer",
      make,
      nil,
      { ["vocab.txt"] = "", ["tokenizer_config.json"] = japanese }
    )
    files.refuses("nor is there a vocab.txt", pretrained.tokenizer, "spec/support")
  end)
end)
