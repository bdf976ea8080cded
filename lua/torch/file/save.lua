-- One object to and from a path, a string or a storage.
local checksum = require("torch.file.checksum")
local foreign = require("torch.file.foreign")
local native = require("torch.native").file --[[@as torch.file.Native]]
local reader = require("torch.file.reader")
local replace = require("torch.file.replace")
---@class torch
local torch = require("torch.package")
local using = require("torch.file.using")
local writer = require("torch.file.writer")

---@alias torch.Format "binary"|"ascii"|"b32"|"b64"

---@class torch.LoadOptions
---@field format? torch.Format
---@field safe? boolean refuse functions, whose bytecode can do anything
---@field trust? boolean true lets every function run, and false none

local LONG_SIZE = { binary = 8, ascii = 8, b32 = 4, b64 = 8 }

---@param format any
---@return torch.Format
local function checked_format(format)
  if not format or LONG_SIZE[format] then return format or "binary" end
  error(("the format must be 'binary', 'ascii', 'b32' or 'b64', not '%s'"):format(format), 0)
end

---@param options? torch.Format|torch.LoadOptions
---@return torch.LoadOptions
local function checked_options(options)
  if type(options) ~= "table" then return { format = checked_format(options) } end
  for key in pairs(options) do
    if key ~= "format" and key ~= "safe" and key ~= "trust" then
      error(("'%s' is not an option: there are 'format', 'safe' and 'trust'"):format(key), 0)
    end
  end
  if options.trust ~= nil and type(options.trust) ~= "boolean" then
    error(("'trust' must be true or false, not a %s"):format(torch.type(options.trust)), 0)
  end
  return { format = checked_format(options.format), safe = options.safe, trust = options.trust }
end

---@param file torch.DiskFile|torch.MemoryFile
---@param format torch.Format
local function set_format(file, format)
  file:longSize(LONG_SIZE[format])
  if format ~= "ascii" then file:binary() end
end

---@param file torch.DiskFile|torch.MemoryFile
---@param object any
---@param format torch.Format
---@param referenced? boolean
local function write(file, object, format, referenced)
  set_format(file, format)
  file:referenced(referenced ~= false):writeObject(object)
end

---@generic T
---@param contents fun(file: torch.File): T
---@param object any
---@param format? torch.Format
---@return T
local function serialize(contents, object, format)
  format = checked_format(format)
  local bytes = using(torch.MemoryFile("w"), function(file)
    write(file, object, format)
    return contents(file)
  end)
  return bytes
end

---Reads an object. Its first tag shows the encoding and the byte order, but not the size of a long.
---@param file torch.DiskFile|torch.MemoryFile
---@param options torch.LoadOptions
---@return any
local function read(file, options)
  set_format(file, options.format)
  if options.safe then file:safe() end
  if options.trust ~= nil then file:trust(options.trust) end
  local head = native.head(file)
  if head:find("^[%z\1-\8]%z%z%z") then
    file:binary():littleEndianEncoding()
  elseif head:find("^%z%z%z[\1-\8]") then
    file:binary():bigEndianEncoding()
  elseif head:find("^[0-8]\r?\n") then
    file:ascii()
  elseif head:find("^\239\187\191[0-8]\r?\n") then
    file:ascii():seek(4) -- past an editor's byte order mark
  elseif #head >= 4 and not (options.format == "ascii" and head:find("^%s*[0-8]%s")) then
    local name, kind = native.attributes(file).name, foreign(head)
    local cause = kind and "it is " .. kind or "it starts with an unknown object"
    error(("cannot read %s, which is not a Torch file: %s"):format(name, cause), 0)
  end
  return file:readObject()
end

---Saves `object`. The file at `path` is replaced only once the new one is whole.
---@param path string
---@param object any
---@param format? torch.Format
---@param referenced? boolean false writes a new copy each time that an object occurs
function torch.save(path, object, format, referenced)
  format = checked_format(format)
  replace(path, function(file)
    if type(object) == "table" and format ~= "ascii" and native.on_disk(file) then
      writer.of(file).first_index = checksum.TRAILER_MARK
    end
    checksum.write(file, write, object, format, referenced)
  end)
end

---Loads an object. Its functions are inert, unless this user saved it or gives `trust`.
---@param path string
---@param options? torch.Format|torch.LoadOptions
---@param _referenced? boolean not needed: files saved either way load alike
---@return any
function torch.load(path, options, _referenced) -- luacheck: no unused args
  options = checked_options(options)
  return (using(torch.DiskFile(path, "r"), read, options))
end

---The bytes that `torch.save` would write, without checksum and signatures.
---@param object any
---@param format? torch.Format
---@return string
function torch.serialize(object, format)
  return serialize(native.to_string, object, format)
end

---@param object any
---@param format? torch.Format
---@return torch.Storage
function torch.serializeToStorage(object, format)
  return serialize(native.to_storage, object, format)
end

---@param bytes string|torch.Storage|torch.Tensor a string, a CharStorage or a CharTensor
---@param options? torch.Format|torch.LoadOptions
---@return any
function torch.deserialize(bytes, options)
  if torch.isTensor(bytes) then
    ---@cast bytes torch.Tensor
    return torch.deserialize(bytes:clone():storage() or "", options)
  end
  ---@cast bytes string|torch.Storage
  return (using(native.open_bytes(bytes), read, checked_options(options)))
end

torch.deserializeFromStorage = torch.deserialize
torch.saveobj, torch.loadobj = torch.save, torch.load

-- Messages between the Lua states of one process, in which some values are sent as tokens.

local messages = {}

---Like `torch.serialize`. `encode_token` is asked about each table, function and userdata, and
---may return a token to stand for it.
---@param object any
---@param encode_token fun(value: any): string?
---@return string
function messages.encode(object, encode_token)
  local file = torch.MemoryFile("w"):binary()
  writer.of(file).encode_token = encode_token
  file:writeObject(object)
  local bytes = native.to_string(file)
  file:close()
  return bytes
end

---Like `torch.deserialize`. `decode_token` is called once for each token, and gives its value.
---@param bytes string
---@param decode_token fun(token: string): any
---@return any
function messages.decode(bytes, decode_token)
  local file = native.open_bytes(bytes):binary()
  reader.of(file).decode_token = decode_token
  local object = file:readObject()
  file:close()
  return object
end

return messages
