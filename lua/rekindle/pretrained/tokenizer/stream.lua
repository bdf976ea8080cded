---Decodes tokens as they come. A token's text can depend on the tokens before it, and a character
---can take several, so it decodes a short window and gives what the window's text has gained.

---@class pretrained.DecodeStream
---@field private decode fun(ids: integer[]): string
---@field private window integer[]
---@field private shown integer how many of the window's ids have been given as text
---@field private prefix string their text
local Stream = {}
Stream.__index = Stream

---@param decode fun(ids: integer[]): string
---@param prompt integer[] ids that come before, and whose text is not wanted
---@return pretrained.DecodeStream
function Stream.new(decode, prompt)
  local window = table.move(prompt, 1, #prompt, 1, {})
  local fields = { decode = decode, window = window, shown = #window, prefix = decode(window) }
  return setmetatable(fields, Stream)
end

---@private
---@param text string of the whole window
---@return string gained
function Stream:advance(text)
  local fresh = table.move(self.window, self.shown + 1, #self.window, 1, {})
  local prefix, alone = self.prefix, self.decode(fresh)
  self.window, self.shown, self.prefix = fresh, #fresh, alone
  -- Bytes that turn out to be no UTF-8 can spoil the text before them, which is already out.
  return text:sub(1, #prefix) == prefix and text:sub(#prefix + 1) or alone
end

---The text that one more token adds. It is "" while a character is incomplete.
---@param id integer
---@return string
function Stream:step(id)
  self.decode({ id }) -- refuses a bad id before the window takes it
  table.insert(self.window, id)
  local text = self.decode(self.window)
  if text == self.prefix or text:sub(-3) == "\u{FFFD}" then return "" end
  return self:advance(text)
end

---The text that is still held back, with U+FFFD for an incomplete character.
---@return string
function Stream:finish()
  local text = self.decode(self.window)
  return text == self.prefix and "" or self:advance(text)
end

return Stream
