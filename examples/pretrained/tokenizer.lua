---GPT-2's byte-level byte-pair encoding. Text is cut into words, each word starts as one token for
---each byte, and neighbours are merged in the order of a learned list. Ids count from 0.
local hub = require("rekindle.pretrained.hub")
local rex = require("rex_pcre2")

local END_OF_TEXT = "<|endoftext|>"
local UTF, NO_UTF_CHECK = rex.flags().UTF, rex.flags().NO_UTF_CHECK

-- PCRE2's own \s differs from Unicode's white space, so that is spelled out. `_` stands for it.
local SPACE = [[\t-\r\x{85}\p{Z}]]
local WORDS = [=['(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^_\p{L}\p{N}]+|[_]+(?![^_])|[_]+]=]
local WORD = rex.new((WORDS:gsub("_", SPACE)), UTF)

---The vocabulary spells each byte as a visible character: its own in Latin-1, or else the next
---from U+0100 on.
---@type table<string, string>
local BYTE_OF = {}
do
  local spare = 256
  for byte = 0, 255 do
    local code = byte
    if byte <= 32 or byte >= 127 and byte <= 160 or byte == 173 then
      code, spare = spare, spare + 1
    end
    local spelled = code < 128 and string.char(code)
      or string.char(192 + math.floor(code / 64), 128 + code % 64)
    BYTE_OF[spelled] = string.char(byte)
  end
end

---@param spelled string
---@return string
local function bytes_of(spelled)
  return (spelled:gsub("[\192-\255][\128-\191]*", BYTE_OF))
end

---@class example.Tokenizer
---@field ids table<string, integer> by the token's bytes
---@field tokens table<integer, string>
---@field ranks table<integer, table<integer, integer?>?> of each merge, by its two ids
local Tokenizer = {}
Tokenizer.__index = Tokenizer

---@param model string a folder with vocab.json and merges.txt, or a name
---@return example.Tokenizer
function Tokenizer.load(model)
  local files = hub.open(model)
  local ids, tokens, ranks, rank = {}, {}, {}, 0
  for spelled, id in pairs(files:json("vocab.json")) do
    tokens[id] = bytes_of(spelled)
    ids[tokens[id]] = id
  end
  local path = files:path("merges.txt")
  for line in files:read("merges.txt"):gsub("^#version[^\n]*", ""):gmatch("[^\r\n]+") do
    local left, right = line:match("^([^ ]+) ([^ ]+)$")
    local first, second = left and ids[bytes_of(left)], right and ids[bytes_of(right)]
    if not (first and second and ids[bytes_of(left .. right)]) then
      error(("%s: '%s' is not a merge of two tokens of vocab.json"):format(path, line), 0)
    end
    rank = rank + 1
    ranks[first] = ranks[first] or {}
    ranks[first][second] = rank
  end
  return setmetatable({ ids = ids, tokens = tokens, ranks = ranks }, Tokenizer)
end

---Makes the earliest merge that applies, wherever it does.
---@param self example.Tokenizer
---@param parts integer[]
---@return integer[]? merged nil if none applies
local function merge_once(self, parts)
  local best, left, right = math.huge, nil, nil
  for i = 1, #parts - 1 do
    local row = self.ranks[parts[i]]
    local rank = row and row[parts[i + 1]] or math.huge
    if rank < best then
      best, left, right = rank, parts[i], parts[i + 1]
    end
  end
  if not left then return nil end
  local merged, joined, i = {}, self.ids[self.tokens[left] .. self.tokens[right]], 1
  while i <= #parts do
    local is_pair = parts[i] == left and parts[i + 1] == right
    merged[#merged + 1] = is_pair and joined or parts[i]
    i = i + (is_pair and 2 or 1)
  end
  return merged
end

---@param self example.Tokenizer
---@param word string
---@return integer[]
local function encode_word(self, word)
  local parts = {}
  for i = 1, #word do
    parts[i] = self.ids[word:sub(i, i)] or error(("there is no token for '%s'"):format(word), 0)
  end
  while true do
    local merged = merge_once(self, parts)
    if not merged then return parts end
    parts = merged
  end
end

---@param text string in UTF-8, where "<|endoftext|>" stands for that token
---@return integer[] ids
function Tokenizer:encode(text)
  if not pcall(WORD.find, WORD, text) then error("the text is not valid UTF-8", 0) end
  local ids, first = {}, 1
  repeat
    local mark, mark_end = text:find(END_OF_TEXT, first, true)
    for word in rex.gmatch(text:sub(first, mark and mark - 1), WORD, nil, NO_UTF_CHECK) do
      local parts = encode_word(self, word)
      table.move(parts, 1, #parts, #ids + 1, ids)
    end
    if mark_end then
      ids[#ids + 1], first = self.ids[END_OF_TEXT], mark_end + 1
    end
  until not mark
  return ids
end

---@param ids integer[]
---@return string bytes which may end within a character
function Tokenizer:decode(ids)
  local parts = {}
  for i, id in ipairs(ids) do
    parts[i] = self.tokens[id] or error(("there is no token %s"):format(id), 0)
  end
  return table.concat(parts)
end

return Tokenizer
