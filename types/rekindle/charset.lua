---@meta rekindle.charset

local charset = {}

---How many bytes at the start are UTF-8, without a zero byte.
---@param bytes string
---@return integer
function charset.valid_length(bytes) end

---@param bytes string
---@return string? encoding the likeliest, if any fits
---@return integer confidence from 0 to 100
function charset.detect(bytes) end

---Writes a file again in UTF-8. Bytes that its encoding lacks become a replacement character.
---@param source string
---@param encoding string
---@param target string
---@return string? cause of a failure
function charset.convert(source, encoding, target) end

---The composed form (NFC) of UTF-8 text, with U+FFFD for invalid bytes.
---@param text string
---@return string
function charset.normalize(text) end

return charset
