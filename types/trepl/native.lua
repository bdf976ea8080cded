---@meta

local native = {}

---@param prompt string
---@param complete fun(line: string): string?, string? gives text to insert, or choices to show
---@return string? line nil at the end of the input
function native.read_line(prompt, complete) end

---@param path string
function native.load_history(path) end

---Adds a line to the history, and saves that.
---@param line string
---@param path string
function native.remember(line, path) end

return native
