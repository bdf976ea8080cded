---@meta torch.digests

---Checksums and keyed tags, as hexadecimal text. A stream comes from `torch.native.file.on_disk`.
---Offsets count from 0, and a range excludes its `stop`.
---@class torch.Digests
local digests = {}

---Up to 64 bytes of the file. Its position stays.
---@param stream lightuserdata
---@param offset integer
---@return string
function digests.peek(stream, offset) end

---Begins a checksum. One that `observes` takes in the bytes that the file moves from now on, which
---spares reading them again; it must be kept alive until it is finished or the file is closed.
---@param stream lightuserdata
---@param start integer
---@param observes? boolean
---@return userdata sum
function digests.start_sum(stream, start, observes) end

---@param stream lightuserdata
---@param sum userdata
---@param stop integer
---@return string
function digests.finish_sum(stream, sum, stop) end

---@param key string
---@param text string
---@return string
function digests.tag_text(key, text) end

---A keyed hash of a range, which must never be shown: store its `tag_text`.
---@param stream lightuserdata
---@param key string
---@param start integer
---@param stop integer
---@return string
function digests.secret_hash(stream, key, start, stop) end

---@param path string
---@param creates boolean whether to make a key if there is none
---@return string? key
---@return string problem
function digests.user_key(path, creates) end

---A random key that ends with the process.
---@return string
function digests.process_key() end

return digests
