---@meta rekindle.transfer

local transfer = {}

---@class rekindle.Response
---@field status integer
---@field headers table<string, string>
---@field redirect? string the whole address that the response points to

---Makes one request, and follows no redirect.
---@param url string
---@param headers string[]
---@param seconds integer how long the server may stay silent
---@param receive? fun(bytes: string, status: integer) takes the body; without it, this is a HEAD
---@return rekindle.Response?
---@return string? cause of a failure to get a whole response
function transfer.request(url, headers, seconds, receive) end

---The hash, in hexadecimal, of `prefix` followed by the whole file.
---@param file file*
---@param algorithm string such as "sha256"
---@param prefix string
---@return string
function transfer.digest(file, algorithm, prefix) end

---Waits until no other process has locked the file. Closing it unlocks it.
---@param file file*
---@return true?, string?
function transfer.lock(file) end

---Waits until what was written is on the disk.
---@param file file*
---@return true?, string?
function transfer.sync(file) end

---Empties a file.
---@param file file*
---@return true?, string?
function transfer.truncate(file) end

return transfer
