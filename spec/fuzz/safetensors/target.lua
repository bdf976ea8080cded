-- What must hold for any bytes: they are refused with a message of the reader's own, or they give
-- tensors that can be used and that hold no more elements than the file has bytes.
local native = require("torch.native").file
local read = require("safetensors.read")
local torch = require("torch")
local using = require("torch.file.using")

local function read_all(file)
  local tensors, entries, metadata = {}, read.contents(file)
  for _, entry in ipairs(entries) do
    tensors[entry.name] = read.tensor(entry, entry.dtype.widened)
  end
  return tensors, metadata
end

local function try(bytes)
  local ok, tensors, metadata = pcall(using, native.open_bytes(bytes), read_all)
  if not ok then return assert(tensors:find("^cannot read the serialized data: "), tensors) end
  local elements = 0
  for name, tensor in pairs(tensors) do
    assert(type(name) == "string" and torch.isTensor(tensor))
    elements = elements + tensor:clone():nElement()
  end
  assert(elements <= #bytes)
  for key, value in pairs(metadata) do
    assert(type(key) == "string" and type(value) == "string")
  end
end

-- Few mutations would keep the header's length right, so the first line is also tried as a header.
return function(bytes)
  try(bytes)
  local header, data = bytes:match("^([^\n]*)\n?(.*)$")
  try(string.char(#header % 256, math.floor(#header / 256), 0, 0, 0, 0, 0, 0) .. header .. data)
end
