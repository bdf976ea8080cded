---@meta

local native = {}

---Makes Ctrl-C raise "interrupted!", or end the process if that takes more than a second.
function native.watch() end

---Makes Ctrl-C raise "interrupted!" in compiled loops too, and never end the process.
function native.watch_session() end

---Whether Ctrl-C has ever raised its error.
---@return boolean
function native.was_interrupted() end

return native
