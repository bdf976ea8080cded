---@meta

local native = {}

---The system's name, this computer's, and the processor's.
---@return string, string, string
function native.uname() end

return native
