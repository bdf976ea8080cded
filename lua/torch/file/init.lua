-- torch.File and its subclasses, and the `read` and `write` methods of tensors and storages.
local checksum = require("torch.file.checksum")
local class = require("torch.class")
local ffi = require("ffi")
local native = require("torch.native")
local reader = require("torch.file.reader")
local writer = require("torch.file.writer")

---@type torch.file.Native
local files = native.file

---@param path string
---@param mode? "r"|"w"|"rw"
---@param quiet? boolean
---@return torch.DiskFile?
local function open_disk(path, mode, quiet)
  local file = files.open_disk(path, mode, quiet)
  if file and mode == "rw" then checksum.void(file) end
  return file
end

---@class torch.File
local File = class.declare("torch.File", {
  metatable = files.File,
  new = function()
    error("torch.File is abstract: use a DiskFile, a MemoryFile or a PipeFile", 2)
  end,
})
local DiskFile =
  class.declare("torch.DiskFile", { metatable = files.DiskFile, parent = File, new = open_disk })
class.declare(
  "torch.PipeFile",
  { metatable = files.PipeFile, parent = DiskFile, new = files.open_pipe }
)
class.declare(
  "torch.MemoryFile",
  { metatable = files.MemoryFile, parent = File, new = files.open_memory }
)

---@param file torch.File
---@return string
function File.__tostring__(file)
  local mode = (file:isReadable() and "r" or "") .. (file:isWritable() and "w" or "")
  local place = file.storage and "" or " on " .. files.attributes(file).name
  local status = mode == "" and "closed" or "open -- mode: " .. mode
  return ("%s%s [status: %s]"):format(class.name(file), place, status)
end

---@return boolean
function DiskFile.isBigEndianCPU()
  return ffi.abi("be")
end

---@return boolean
function DiskFile.isLittleEndianCPU()
  return ffi.abi("le")
end

---@param tensor torch.Tensor
---@param file torch.File
function native.Tensor.write(tensor, file)
  file:writeObject((files.write_layout(file, tensor)))
end

---@param tensor torch.Tensor
---@param file torch.File
function native.Tensor.read(tensor, file)
  local layout = files.read_layout(file)
  files.set_layout(file, tensor, layout, file:readObject())
end

---@param storage torch.Storage
---@param file torch.File
function native.Storage.write(storage, file)
  files.write_elements(file, storage)
end

---@param storage torch.Storage
---@param file torch.File
function native.Storage.read(storage, file)
  files.read_elements(file, storage)
end
---Raises `failure` again with the file's name, unless it is an I/O error in a quiet file.
---@param file torch.File
---@param verb "read"|"write"
---@param failure any
---@param is_outermost boolean
local function report(file, verb, failure, is_outermost)
  if not is_outermost or type(failure) ~= "string" then error(failure, 0) end
  if file:isQuiet() and file:hasError() and failure:find(verb .. " error", 1, true) then return end
  error(("cannot %s %s: %s"):format(verb, files.attributes(file).name, failure), 0)
end

---Reads the next object. A quiet file gives nil at its end.
---@return any
function File:readObject()
  local walk = reader.of(self)
  local ok, value = reader.read(walk)
  if ok then return value end
  report(self, "read", value, walk.depth == 0)
  return nil
end

---Writes `object` with all that it holds. What the file has already is written as a reference.
---@param object any
---@param name? string what error messages call it
---@param hook? fun(object: any): any gives what to write in the place of each object
function File:writeObject(object, name, hook)
  local walk = writer.of(self)
  local ok, failure = writer.write(walk, object, name, hook)
  if not ok then report(self, "write", failure, walk.depth == 0) end
end

---Whether `object` is of a kind that can be written. What it holds is not examined.
---@param object any
---@return boolean
function File:isWritableObject(object)
  return writer.is_writable(object)
end

---Chooses whether an object that occurs again is a reference (the default) or a new copy.
---@param is_referenced boolean
---@return self
function File:referenced(is_referenced)
  reader.of(self).is_referenced = not not is_referenced
  writer.of(self).is_referenced = not not is_referenced
  return self
end

---@return boolean
function File:isReferenced()
  return reader.of(self).is_referenced
end

---Makes `readObject` refuse functions, whose bytecode can do anything.
---@return self
function File:safe()
  reader.of(self).is_safe = true
  return self
end

---Makes `readObject` give working functions whoever saved them, or with false only inert ones.
---@param is_trusted? boolean
---@return self
function File:trust(is_trusted)
  reader.of(self).is_trusted = is_trusted == nil or is_trusted == true
  return self
end

---@return boolean
function File:readBool()
  return self:readInt() == 1
end

---@param value any
---@return integer count
function File:writeBool(value)
  return self:writeInt(value and 1 or 0)
end
