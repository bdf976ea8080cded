local native = require("torch.native").file --[[@as torch.file.Native]]
local using = require("torch.file.using")

---Writes a temporary file, which replaces `path` only once it is complete and synced to the disk.
---Any failure, such as a full disk, is an error and leaves the old file as it was.
---@param path string
---@param contents string|fun(file: torch.DiskFile) the bytes, or a function that writes them
return function(path, contents)
  using(native.open_atomic(path), function(file)
    if type(contents) == "string" then
      file:writeString(contents)
    else
      contents(file)
    end
    native.commit(file)
  end)
end
