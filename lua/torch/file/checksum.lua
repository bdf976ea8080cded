-- The trailer: a line that torch.save adds after an object, with its length and checksum. Torch7
-- stops reading before it. It is found from the end of the file, so a damaged object cannot hide
-- it. If the trailer itself is damaged, the object is still whole.
local native = require("torch.native").file --[[@as torch.file.Native]]

local checksum = {}

local LABEL = "#checksum xxh3 "
local TRAILER = LABEL .. "%016d %s\n"
local PATTERN = ("^%s(%s) (%s)\n"):format(LABEL, ("%d"):rep(16), ("[%x-]"):rep(16))
local VOID = ("-"):rep(16) -- in the place of a checksum that no longer applies
local SIZE = #TRAILER:format(0, VOID)
local BYTE_ORDER_MARK_SIZE = 3

---A lone tensor or scalar up to this size gets no trailer, and is exactly the file of Torch7.
local LARGEST_BARE_VALUE = 4096

---Written as the index of the outermost table, to say that a trailer must follow. This catches a
---file that is cut off just before its trailer. Torch7 accepts any index.
checksum.TRAILER_MARK = 0x23232323 -- "####"

---@return torch.Digests
local function digests()
  return require("torch.digests")
end

---@param stream lightuserdata
---@param offset integer
---@return integer? length of what precedes the trailer at `offset`, if there is one
---@return string sum
local function trailer_at(stream, offset)
  local length, sum = digests().peek(stream, offset):match(PATTERN)
  return length and tonumber(length), sum
end

---The checksum in the trailer at the end of the file, if that belongs to the object at `start`.
---@param stream lightuserdata
---@param size integer
---@param start integer
---@return string? sum
local function last_sum(stream, size, start)
  local length, sum = trailer_at(stream, size - SIZE)
  return length == size - SIZE - start and sum ~= VOID and sum or nil
end

---@param stream lightuserdata
---@param start integer
---@param stop integer
---@return string
local function sum_of(stream, start, stop)
  return digests().finish_sum(stream, digests().start_sum(stream, start), stop)
end

---@param file torch.File
local function refuse(file)
  local advice = file:isBinary() and "" or "; if you edited it yourself, delete its last line"
  error("it is damaged: its contents do not match its checksum" .. advice, 0)
end

---Calls `write(file, object, ...)` on a new file, and adds the trailer. Pipes and devices get none.
---@param file torch.DiskFile
---@param write function
---@param object any
---@param ... any
function checksum.write(file, write, object, ...)
  local stream, attributes = native.on_disk(file), native.attributes(file)
  if not stream then return write(file, object, ...) end
  attributes.running_sum = digests().start_sum(stream, 0, true)
  write(file, object, ...)
  local length, kind = file:position() - 1, type(object)
  if kind ~= "table" and kind ~= "function" and length <= LARGEST_BARE_VALUE then return end
  local ok, sum = pcall(digests().finish_sum, stream, attributes.running_sum, length)
  if not ok then error(("cannot write %s: %s"):format(attributes.name, sum), 0) end
  file:writeString(TRAILER:format(length, sum))
end

---Checks a trailer that follows the object just read, in a file that was cut short or added to.
---@param file torch.File
---@param stream lightuserdata
---@param start integer
---@return boolean has_trailer
local function check_following(file, stream, start)
  local stop = file:position() - 1
  local length, sum = trailer_at(stream, stop)
  local applies = length and sum ~= VOID
  if applies and (length ~= stop - start or sum ~= sum_of(stream, start, stop)) then
    refuse(file)
  end
  local rest = digests().peek(stream, stop)
  local is_begun = #rest > 0 and rest:sub(1, #LABEL) == LABEL:sub(1, #rest)
  local is_marked = digests().peek(stream, start):find("^[%z\3\4]+####") and file:isBinary()
  if #rest < SIZE and (is_begun or is_marked) then
    error("read error: the file ends early, before the end of its checksum", 0)
  end
  return length ~= nil
end

---Gives `read(...)`, which reads the object at `start`. If that has a trailer, it is checked in the
---same pass and then skipped.
---@param file torch.File on disk
---@param start integer
---@param read function
---@param ... any
---@return any
function checksum.read(file, start, read, ...)
  local attributes = native.attributes(file)
  if start > BYTE_ORDER_MARK_SIZE and start ~= attributes.after_trailer then return read(...) end
  local stream, size = native.on_disk(file)
  ---@cast stream lightuserdata
  local expected = last_sum(stream, size, start)
  attributes.running_sum = expected and digests().start_sum(stream, start, file:isBinary())
  local ok, value = pcall(read, ...)
  if not file:isReadable() then error(ok and "a read method closed the file" or value, 0) end
  if expected and digests().finish_sum(stream, attributes.running_sum, size - SIZE) ~= expected then
    refuse(file)
  end
  if not ok then error(value, 0) end
  if expected or check_following(file, stream, start) then
    attributes.after_trailer = expected and size or file:position() - 1 + SIZE
    file:seek(attributes.after_trailer + 1)
  end
  return value
end

---Raises an error if the object at `start` has a trailer that it does not match.
---@param file torch.File on disk
---@param start integer
function checksum.verify(file, start)
  local stream, size = native.on_disk(file)
  ---@cast stream lightuserdata
  local expected = last_sum(stream, size, start)
  if expected and sum_of(stream, start, size - SIZE) ~= expected then refuse(file) end
end

---Voids the checksum of a file that is about to be changed in place. A damaged file keeps it.
---@param file torch.File just opened
function checksum.void(file)
  local stream, size = native.on_disk(file)
  if not stream or size <= SIZE then return end
  local expected = last_sum(stream, size, 0)
  if not expected or sum_of(stream, 0, size - SIZE) ~= expected then return end
  file:seek(size - #VOID):writeString(VOID)
  file:seek(1)
end

return checksum
