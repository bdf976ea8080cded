---@meta rekindle.wire

---@class rekindle.Schema the description of a type of message

local wire = {}

---@param fields table the message's `name`, and its fields in the order of their numbers
---@return rekindle.Schema
function wire.describe(fields) end

---@param schema rekindle.Schema
---@param message table
---@param stream? lightuserdata an open file, which then receives the bytes
---@return string? bytes
function wire.encode(schema, message, stream) end

---@param schema rekindle.Schema
---@param bytes string|torch.Tensor
---@return table message
function wire.decode(schema, bytes) end

return wire
