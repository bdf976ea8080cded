-- What must hold for any files: they are refused with a message of the reader's own, or they give a
-- tokenizer whose ids do not depend on its cache, and whose offsets lie within the text.
local Tokenizer = require("rekindle.pretrained.tokenizer")
local expect_own = require("spec.fuzz.expect_own")

local TEXT = "Aab  unaffable, b a <s>é\u{323}ﬁ 日本12\r\n😀[MASK] aaaa"

local function use(tokenizer)
  local found = tokenizer:encodeWithOffsets(TEXT, TEXT)
  for _ = 1, 2 do
    assert(table.concat(tokenizer:encode(TEXT, TEXT), " ") == table.concat(found.ids, " "))
  end
  for _, offsets in ipairs(found.offsets) do
    assert(offsets[1] >= 1 and offsets[2] <= #TEXT)
  end
  tokenizer:decode(found.ids)
end

return function(bytes)
  local texts = {}
  for name, text in bytes:gmatch("([%w_.]+)\t([^\f]*)") do
    texts[name] = text
  end
  local ok, result = pcall(Tokenizer.from_texts, texts, "the input")
  if expect_own(ok, result) then expect_own(pcall(use, result)) end
  collectgarbage("step", 1000) -- Lua does not see the pipelines' memory.
end
