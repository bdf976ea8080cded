local native = require("torch.native").file --[[@as torch.file.Native]]
local using = require("torch.file.using")

---Calls `write` on a new file, which takes the place of `path` only once it is whole and on
---the disk. Any failure, such as a full disk, is an error and leaves the old file as it was.
---@param path string
---@param write fun(file: torch.DiskFile)
return function(path, write)
  using(native.open_draft(path), function(file)
    write(file)
    native.commit(file)
  end)
end
