---@meta rekindle.protobuf

local protobuf = {}

---The values of each field of a message, by the field's number. A varint is an integer, a field of
---32 bits is a float, and any other is its bytes.
---@param bytes string
---@return table<integer, (number|string)[]>? fields nil if the bytes are no message
function protobuf.fields(bytes) end

return protobuf
