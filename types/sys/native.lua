---@meta

local sys = {}

---The seconds since 1970, with a fraction.
---@return number
function sys.clock() end

---@param seconds number
function sys.sleep(seconds) end

---The number of columns, or nil if the file descriptor is not a terminal.
---@param descriptor integer
---@return integer?
function sys.terminal_width(descriptor) end

return sys
