---@meta rekindle.crc32c

---@param bytes string
---@return integer
return function(bytes) end
