---The decoders of tokenizer.json. Each is a function from a list of tokens to a list of texts.
local fields = require("rekindle.pretrained.tokenizer.fields")
local options = require("rekindle.options")
local steps = require("rekindle.pretrained.tokenizer.steps")
local tokens = require("rekindle.tokens")
local escape = require("pl.utils").escape

---@alias pretrained.Decoder fun(pieces: string[]): string[]

---A decoder that changes each piece by itself.
---@param convert fun(piece: string, i: integer, count: integer): string
---@return pretrained.Decoder
local function each(convert)
  return function(pieces)
    for i = 1, #pieces do
      pieces[i] = convert(pieces[i], i, #pieces)
    end
    return pieces
  end
end

---The byte that each of ByteLevel's characters stands for.
---@type table<string, string>
local BYTE_OF = {}
do
  local spare = 0x100
  for byte = 0, 255 do
    local code = byte
    if byte <= 0x20 or byte >= 0x7F and byte <= 0xA0 or byte == 0xAD then
      code, spare = spare, spare + 1
    end
    BYTE_OF[require("cjson").decode(('"\\u%04x"'):format(code))] = string.char(byte)
  end
end

---@param token string
---@return string bytes or the token as it is, if ByteLevel did not spell it
local function unspell(token)
  local is_spelled = true
  local bytes = token:gsub("[^!-~][\128-\191]*", function(character)
    is_spelled = is_spelled and BYTE_OF[character] ~= nil
    return BYTE_OF[character]
  end)
  return is_spelled and bytes or token
end

---Turns each run of tokens such as <0xE2> into its text, or into U+FFFD for each if it is no UTF-8.
---@type pretrained.Decoder
local function join_bytes(pieces)
  local result, run = {}, {}
  for i = 1, #pieces + 1 do
    local hex = pieces[i] and pieces[i]:match("^<0x(%x%x)>$")
    if hex then
      run[#run + 1] = string.char(tonumber(hex, 16))
    else
      local bytes = table.concat(run)
      local is_text = tokens.repair(bytes) == bytes
      for _ = 1, is_text and math.min(#run, 1) or #run do
        result[#result + 1] = is_text and bytes or "\u{FFFD}"
      end
      result[#result + 1], run = pieces[i], {}
    end
  end
  return result
end

-- stylua: ignore
local CLEAN_UPS = {
  { " ([.?!,])", "%1" }, { " ' ", "'" }, { " n't", "n't" }, { " 'm", "'m" },
  { " do not", " don't" }, { " 's", "'s" }, { " 've", "'ve" }, { " 're", "'re" },
}

---@param piece string
---@return string
local function clean_up(piece)
  if not piece:find(" [.?!,'nd]") then return piece end
  for _, rule in ipairs(CLEAN_UPS) do
    piece = piece:gsub(rule[1], rule[2])
  end
  return piece
end

---The rules for each type's settings, and the function that makes it of them.
---@type table<string, { [1]: table, [2]: fun(settings: table): pretrained.Decoder }>
local makers = {}

makers.ByteLevel = {
  steps.BYTE_LEVEL,
  function()
    local known = {}
    local to_bytes = each(function(token)
      known[token] = known[token] or unspell(token)
      return known[token]
    end)
    return function(pieces)
      return { tokens.repair(table.concat(to_bytes(pieces))) }
    end
  end,
}

makers.WordPiece = {
  { prefix = { options.string, "##" }, cleanup = fields.flag(true) },
  function(given)
    local prefix = given.prefix
    return each(function(piece, i)
      if i > 1 then
        piece = piece:sub(1, #prefix) == prefix and piece:sub(#prefix + 1) or " " .. piece
      end
      return given.cleanup and clean_up(piece) or piece
    end)
  end,
}

makers.Metaspace = {
  steps.METASPACE,
  function(given)
    local mark = escape(given.replacement)
    local has_prefix = given.add_prefix_space and given.prepend_scheme ~= "never"
    return each(function(piece, i)
      return (piece:gsub(mark, i == 1 and has_prefix and "" or " "))
    end)
  end,
}

makers.BPEDecoder = {
  { suffix = { options.string, "</w>" } },
  function(given)
    local suffix = escape(given.suffix)
    return each(function(piece, i, count)
      return (piece:gsub(suffix, i == count and "" or " "))
    end)
  end,
}

makers.Replace = {
  { pattern = fields.required(options.table), content = fields.required(options.string) },
  function(given)
    local replace = tokens.pipeline(steps.add_normalizer(given, {}))
    return each(function(piece)
      return replace:rewrite(piece)
    end)
  end,
}

makers.Strip = {
  {
    content = fields.required(fields.character),
    start = { fields.id, 0 },
    stop = { fields.id, 0 },
  },
  function(given)
    local content, width = given.content, #given.content
    return each(function(piece)
      local first, last = 1, #piece
      while first <= given.start * width and piece:sub(first, first + width - 1) == content do
        first = first + width
      end
      while
        last >= first
        and #piece - last < given.stop * width
        and piece:sub(last - width + 1, last) == content
      do
        last = last - width
      end
      return piece:sub(first, last)
    end)
  end,
}

-- stylua: ignore start
makers.ByteFallback = { {}, function() return join_bytes end }
makers.Fuse = { {}, function() return function(pieces) return { table.concat(pieces) } end end }
-- stylua: ignore end

local types = {}
for name, maker in pairs(makers) do
  types[name] = {
    maker[1],
    function(given, into)
      table.insert(into, maker[2](given))
    end,
  }
end
local add_decoder = fields.family("decoder", types, "decoders")

---@param decoder? table as in tokenizer.json
---@return fun(pieces: string[]): string decode which may change the list
return function(decoder)
  local chain = add_decoder(decoder, {})
  return function(pieces)
    for _, decode in ipairs(chain) do
      pieces = decode(pieces)
    end
    return table.concat(pieces, decoder and "" or " ")
  end
end
