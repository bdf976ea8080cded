-- Serialisation between the Lua states of one process, where some values travel as tokens.
local native = require("torch.native").file --[[@as torch.file.Native]]
local reader = require("torch.file.reader")
local torch = require("torch.package")
local writer = require("torch.file.writer")

local exchange = {}

---Like `torch.serialize`. `outside` is asked about each table, function and userdata, and
---may return a token to stand for it.
---@param object any
---@param outside fun(value: any): string?
---@return string
function exchange.encode(object, outside)
  local file = torch.MemoryFile("w"):binary()
  writer.of(file).outside = outside
  file:writeObject(object)
  local bytes = native.to_string(file)
  file:close()
  return bytes
end

---Like `torch.deserialize`. `inside` is asked once for the value of each token that was written.
---@param bytes string
---@param inside fun(token: string): any
---@return any
function exchange.decode(bytes, inside)
  local file = native.open_bytes(bytes):binary()
  reader.of(file).inside = inside
  local object = file:readObject()
  file:close()
  return object
end

return exchange
