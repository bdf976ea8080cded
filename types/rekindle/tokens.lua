---@meta rekindle.tokens

local tokens = {}

---Ids count from 1 here. A text that is not UTF-8, or longer than 256 MB, is an error.
---@class rekindle.Pipeline
local Pipeline = {}

---@param text string
---@param wants_offsets? boolean
---@param splits_special? boolean whether the text of a special token is ordinary text
---@return integer[] ids
---@return integer[] starts each token's first byte, if wanted
---@return integer[] ends and its last
function Pipeline:encode(text, wants_offsets, splits_special) end

---What a pipeline that has only normalizers makes of a text.
---@param text string
---@return string
function Pipeline:rewrite(text) end

---@param token string
---@return integer? id in the model's vocabulary
function Pipeline:id(token) end

---@param id integer
---@return string? token of the model's vocabulary
function Pipeline:token(id) end

---Each step names its `kind`, and the C function that sets up that kind reads its other fields.
---Ids count from 0 there, as in a tokenizer's files.
---@param steps table[]
---@return rekindle.Pipeline
function tokens.pipeline(steps) end

---UTF-8, with U+FFFD for each invalid sequence of bytes.
---@param bytes string
---@return string
function tokens.repair(bytes) end

---@param bytes string
---@return string
function tokens.base64(bytes) end

return tokens
