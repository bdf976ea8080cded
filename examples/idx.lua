---Reads the IDX files of MNIST and its kin, gzipped or not: zlib takes both.
local ffi = require("ffi")
local paths = require("paths")
local torch = require("torch")

ffi.cdef([[
void *gzopen(const char *path, const char *mode);
size_t gzfread(void *buffer, size_t size, size_t count, void *file);
int gzclose(void *file);
]])
local zlib = ffi.load("libz.so.1")

local UNSIGNED_BYTES = 8

---@param path string the name without ".gz"
---@return torch.Tensor bytes
return function(path)
  local dotted = path:gsub("%-idx(%d%-ubyte)$", ".idx%1") -- as some unpackers name them
  local found = paths.filep(path) and path or paths.filep(dotted) and dotted or path .. ".gz"
  local file = zlib.gzopen(found, "rb")
  if file == nil then error(("cannot open %s, gzipped or not"):format(path), 0) end
  ffi.gc(file, zlib.gzclose)

  local function read(...)
    local bytes = torch.ByteTensor(...)
    if bytes:dim() == 0 or zlib.gzfread(bytes:data(), bytes:nElement(), 1, file) ~= 1 then
      error(found .. " is cut off or damaged", 0)
    end
    return bytes
  end

  local magic = read(4)
  if magic[1] + magic[2] ~= 0 or magic[3] ~= UNSIGNED_BYTES then
    error(found .. " is not an IDX file of bytes", 0)
  end
  local sizes = read(magic[4], 4):double() * torch.DoubleTensor({ 2 ^ 24, 2 ^ 16, 2 ^ 8, 1 })
  return read(unpack(sizes:totable()))
end
