-- The classes of files, and what tensors and storages have to do with files.
local checksum = require("torch.file.checksum")
local class = require("torch.class")
local ffi = require("ffi")
local native = require("torch.native")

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
  local place = file.storage and "" or " on " .. files.notes(file).name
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
