---@meta

---Numbers, strings and objects in a file. `readTYPE` and `writeTYPE` exist for every element type:
---they take or give a number, or a storage of that type; `readTYPE(n)` gives a new storage.
---@class torch.File
---@field [string] any
---@field readInt fun(self: torch.File, count?: integer|torch.Storage): any
---@field writeInt fun(self: torch.File, values: number|torch.Storage): integer
---@field readString fun(self: torch.File, format: "*a"|"*l"): string
---@field writeString fun(self: torch.File, text: string): integer
---@field ascii fun(self: torch.File): torch.File
---@field binary fun(self: torch.File): torch.File
---@field autoSpacing fun(self: torch.File): torch.File
---@field noAutoSpacing fun(self: torch.File): torch.File
---@field quiet fun(self: torch.File): torch.File
---@field pedantic fun(self: torch.File): torch.File
---@field clearError fun(self: torch.File): torch.File
---@field bigEndianEncoding fun(self: torch.File): torch.File
---@field littleEndianEncoding fun(self: torch.File): torch.File
---@field nativeEndianEncoding fun(self: torch.File): torch.File
---@field longSize fun(self: torch.File, bytes?: 0|4|8): torch.File
---@field noBuffer fun(self: torch.File): torch.File
---@field synchronize fun(self: torch.File): torch.File
---@field seek fun(self: torch.File, position: integer): torch.File
---@field seekEnd fun(self: torch.File): torch.File
---@field position fun(self: torch.File): integer
---@field close fun(self: torch.File): torch.File
---@field hasError fun(self: torch.File): boolean
---@field isAutoSpacing fun(self: torch.File): boolean
---@field isBinary fun(self: torch.File): boolean
---@field isQuiet fun(self: torch.File): boolean
---@field isReadable fun(self: torch.File): boolean
---@field isWritable fun(self: torch.File): boolean

---@class torch.DiskFile: torch.File

---@class torch.PipeFile: torch.DiskFile

---@class torch.MemoryFile: torch.File
---@field storage fun(self: torch.MemoryFile): torch.Storage its bytes and a zero after them

---`torch.native.file`.
---@class torch.file.Native
---@field File table the methods of all files
---@field DiskFile table a metatable
---@field PipeFile table a metatable
---@field MemoryFile table a metatable
local native = {}

---@param path string
---@param mode? "r"|"w"|"rw"
---@param quiet? boolean
---@return torch.DiskFile?
function native.open_disk(path, mode, quiet) end

---@param command string
---@param mode? "r"|"w"
---@param quiet? boolean
---@return torch.PipeFile?
function native.open_pipe(command, mode, quiet) end

---@overload fun(mode?: "r"|"w"|"rw"): torch.MemoryFile
---@param storage torch.Storage
---@param mode? "r"|"w"|"rw"
---@return torch.MemoryFile
function native.open_memory(storage, mode) end

---Opens the bytes for reading, without copying them.
---@param bytes string|torch.Storage
---@return torch.MemoryFile
function native.open_bytes(bytes) end

---A temporary file, which replaces `path` only at `commit`.
---@param path string
---@return torch.DiskFile
function native.open_atomic(path) end

---@param file torch.File
function native.commit(file) end

---Closes a file, if it is open, and raises nothing.
---@param file torch.File
function native.abandon(file) end

---Writes and flushes all of `text`, or takes back what it wrote.
---@param file file*
---@param text string
---@param syncs boolean whether to wait for the disk
---@return string? problem
function native.append(file, text, syncs) end

---@param path string
---@return string? problem
function native.sync_folder_of(path) end

---A table for the Lua state of a file, which lasts until the file is closed.
---@param file torch.File
---@return {name: string, reader: torch.file.Reader?, writer: torch.file.Writer?, [string]: any}
function native.attributes(file) end

---Gives nothing unless `file` is an open, regular file.
---@param file torch.File
---@return lightuserdata? stream for `torch.digests`
---@return integer size without what is still buffered
function native.on_disk(file) end

---@param file torch.File in memory
---@return string
function native.to_string(file) end

---@param file torch.File in memory
---@return torch.Storage
function native.to_storage(file) end

---A storage of the type of `model` over the bytes of a file.
---@param model torch.Storage
---@param path string
---@param shared? boolean
---@param size? integer
---@param in_memory? boolean
---@return torch.Storage
function native.map(model, path, shared, size, in_memory) end

---The first bytes of a file that was just opened, or none if it could not go back to them.
---@param file torch.File
---@return string
function native.head(file) end

---Reads a tag, and with it a scalar's value or an object's index.
---@param file torch.File
---@return integer tag
---@return any payload
function native.read_head(file) end

---Writes `value` if it is nil, a boolean, a number or a string.
---@param file torch.File
---@param value any
---@return true?
function native.write_scalar(file, value) end

---@param file torch.File
---@return integer
function native.read_length(file) end

---@param file torch.File
---@param ... integer
function native.write_int(file, ...) end

---@param file torch.File
---@return string
function native.read_text(file) end

---@param file torch.File
---@param text string
function native.write_text(file, text) end

---Raises an error if the latest ASCII read stopped short of a line end.
---@param file torch.File
function native.check_line_end(file) end

---@param file torch.File
---@param storage torch.Storage
function native.read_elements(file, storage) end

---@param file torch.File
---@param storage torch.Storage
function native.write_elements(file, storage) end

---Reads a tensor's sizes, strides and offset.
---@param file torch.File
---@return userdata layout
function native.read_layout(file) end

---Raises an error unless `storage` is one that the layout fits.
---@param file torch.File
---@param tensor torch.Tensor
---@param layout userdata
---@param storage any
function native.set_layout(file, tensor, layout, storage) end

---@param file torch.File
---@param tensor torch.Tensor
---@return torch.Storage? storage which is to be written next
function native.write_layout(file, tensor) end
