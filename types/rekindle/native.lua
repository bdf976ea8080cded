---@meta rekindle.native

local native = {}

---A temporary file, and a path that leads to it until it is collected.
---@return userdata spool
---@return string path
function native.spool() end

---@param spool userdata
---@param tensor torch.Tensor contiguous, on the host
function native.append(spool, tensor) end

---Appends the contents of a gzip file.
---@param spool userdata
---@param path string
---@return string? cause of a failure
function native.inflate(spool, path) end

---Fills an empty spool with a copy of a file.
---@param spool userdata
---@param path string
function native.copy(spool, path) end

---Closes a spool without waiting for the collector. Its mappings stay valid.
---@param spool userdata
function native.discard(spool) end

---Opens a file for `read_watched`. It stays open for as long as the result lives.
---@param path string
---@return torch.Storage
function native.watch(path) end

---Fills `into` with the bytes from `offset`, unless the file has changed since `watch`.
---@param watched torch.Storage
---@param offset integer
---@param into torch.Storage
---@return string? cause of a failure
function native.read_watched(watched, offset, into) end

---The whole rows at the start of `text`, with their cells trimmed.
---@param text string
---@param delimiter string
---@param quote string one character, or none
---@param line integer on which the text starts
---@param is_last boolean whether the file ends with the text
---@return rekindle.Row[] rows
---@return integer bytes that they take
---@return integer line of the next row
---@return string? fault of the next row
function native.split_csv(text, delimiter, quote, line, is_last) end

return native
