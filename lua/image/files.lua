---Reading and writing image files. image.vips is slow to load, so it is required where used.
local formats = require("image.formats")
local args = require("image.args")
local paths = require("paths")
local replace = require("torch.file.replace")
local tablex = require("pl.tablex")
local torch = require("torch")

---@class image
local image = require("image.package")

---@alias image.Type "byte"|"float"|"double"

---The number of channels to convert to. 2 and 4, which scripts give for alpha, convert nothing.
---@alias image.Depth 1|2|3|4

local DEPTHS = { true, true, true, true }
local TYPES = { byte = "ByteTensor", float = "FloatTensor", double = "DoubleTensor" }
local DEFAULT_QUALITY = 75

---Some programs recognise a JPEG only by this header, which libvips strips with the metadata.
local JFIF_HEADER = "\255\224\0\16JFIF\0\1\1\0\0\1\0\1\0\0"

---For each EXIF orientation, the dimensions to reverse. From 5 on, rows and columns swap first.
local FLIPS = { {}, { 3 }, { 2, 3 }, { 2 }, {}, { 3 }, { 2, 3 }, { 2 } }
local FIRST_SIDEWAYS = 5

---@param name string
---@param path any
---@return string
local function read(name, path)
  args.expect(name, type(path) == "string", "a file name", path)
  local file, cause = io.open(path, "rb")
  if not file then args.fail(name, "cannot open %s", cause) end
  ---@cast file file*
  local bytes, read_cause = file:read("*a")
  file:close()
  return bytes or args.fail(name, "cannot read %s: %s", path, read_cause)
end

---@param picture torch.Tensor
---@param depth? image.Depth
---@return torch.Tensor
local function with_depth(picture, depth)
  local channels = picture:size(1)
  if depth == channels or (depth ~= 1 and depth ~= 3) then return picture end
  if channels >= 3 then return depth == 3 and picture:narrow(1, 1, 3) or image.rgb2y(picture)[1] end
  local grey = picture:narrow(1, 1, 1)
  return depth == 1 and grey or grey:repeatTensor(3, 1, 1)
end

---Detects the format, and calls `load` with libvips's loader for it. Raises any failure.
---@param name string
---@param origin string what to call the bytes in a message
---@param bytes string
---@param load fun(loader: string, bytes: string): integer?, any, boolean? one of image.vips's
---@return integer orientation
---@return any result
local function with_loader(name, origin, bytes, load)
  local format, cause = formats.recognise(bytes)
  if not format then return args.fail(name, "cannot read %s: %s", origin, cause) end
  ---@type string?, integer?, any, boolean?
  local prepared, orientation, result, is_invalid = bytes, nil, nil, true
  if format.prepare then
    prepared, result = format.prepare(bytes)
  end
  if prepared then
    orientation, result, is_invalid = load(format.loader, prepared)
  end
  if orientation then return orientation, result end
  if is_invalid then
    result = ("the data is cut off, or is no readable %s (%s)"):format(format.name, result)
  end
  return args.fail(name, "cannot read %s: %s", origin, result)
end

---@param picture torch.Tensor as it is stored
---@param orientation integer
---@return torch.Tensor picture as viewers show it
local function upright(picture, orientation)
  if orientation >= FIRST_SIDEWAYS then picture = picture:transpose(2, 3):contiguous() end
  for _, dim in ipairs(FLIPS[orientation]) do
    picture = image.flip(picture, dim)
  end
  return picture
end

---@param name string
---@param origin string what to call the bytes in a message
---@param bytes string
---@param depth? image.Depth
---@param element? image.Type
---@return torch.Tensor
local function decode(name, origin, bytes, depth, element)
  args.expect(name, not depth or DEPTHS[depth], "a depth of 1 or 3", depth)
  local picture = torch[element and args.choose(name, element, TYPES) or "Tensor"]()
  local orientation = with_loader(name, origin, bytes, function(loader, prepared)
    return require("image.vips").decode(picture, loader, prepared)
  end)
  return with_depth(upright(picture, orientation), depth)
end

---Reads an image, whatever its extension says, as channels x height x width. Values are 0 to 1, or
---0 to 255 in bytes. A colour image read with a depth of 1 is height x width.
---@param path string
---@param depth? image.Depth the number of channels; the file's own by default
---@param element? image.Type the default tensor type's by default
---@return torch.Tensor
function image.load(path, depth, element)
  return decode("load", path, read("load", path), depth, element)
end

---Like `image.load`, from the contents of a file.
---@param bytes torch.Tensor a ByteTensor
---@param depth? image.Depth
---@param element? image.Type
---@return torch.Tensor
function image.decompress(bytes, depth, element)
  local kind = torch.type(bytes)
  args.expect("decompress", kind == "torch.ByteTensor", "a ByteTensor", kind)
  local text = bytes:dim() > 0 and bytes:clone():storage():string() or ""
  return decode("decompress", "the data", text, depth, element)
end

---The channels, height and width that `image.load` gives, from the file's header.
---@param path string
---@return torch.Tensor
function image.getSize(path)
  local bytes = read("getSize", path)
  local orientation, sizes = with_loader("getSize", path, bytes, require("image.vips").measure)
  if orientation >= FIRST_SIDEWAYS then
    sizes[2], sizes[3] = sizes[3], sizes[2]
  end
  return torch.LongTensor(sizes)
end

---@param name string
---@param picture torch.Tensor
---@param extension string
---@param quality? number
---@return string
local function encode(name, picture, extension, quality)
  args.image_size(name, picture)
  local saver = args.choose(name, extension:lower(), formats.savers)
  local channels = picture:dim() == 3 and picture:size(1) or 1
  if not tablex.find(saver.channels, channels) then
    local held = table.concat(saver.channels, " or ")
    args.fail(name, "%s holds %s channels, not %d", saver.name, held, channels)
  end
  local suffix = saver.suffix:format(math.min(math.max(quality or DEFAULT_QUALITY, 1), 100))
  local bytes, cause = require("image.vips").encode(picture, suffix)
  if not bytes then return args.fail(name, "cannot encode it as %s: %s", saver.name, cause) end
  return (bytes:gsub("^\255\216\255\219", "\255\216" .. JFIF_HEADER .. "\255\219"))
end

---@param path string
---@param picture torch.Tensor
---@param extension? string
local function save(path, picture, extension)
  args.expect("save", type(path) == "string", "a file name", path)
  local bytes = encode("save", picture, extension or paths.extname(path) or path)
  local ok, cause = pcall(replace, path, bytes)
  if not ok then args.fail("save", "%s", (tostring(cause):gsub("^%S+%.lua:%d+: ", ""))) end
end

---Writes an image in the format of its extension: png, jpg, jpeg, webp, bmp, gif, tif, tiff, ppm or
---pgm. Values are clamped to 0 to 1, or are bytes. If saving fails, an older file stays as it was.
---@param path string
---@param picture torch.Tensor
function image.save(path, picture)
  save(path, picture)
end

---@param bytes string
---@return torch.Tensor
local function as_tensor(bytes)
  return torch.ByteTensor(torch.ByteStorage():string(bytes))
end

---The contents of a JPEG file, as a ByteTensor.
---@param picture torch.Tensor
---@param quality? number 1 to 100; 75 by default
---@return torch.Tensor
function image.compressJPG(picture, quality)
  if quality then args.expect_numbers("compressJPG", quality) end
  return as_tensor(encode("compressJPG", picture, "jpg", quality))
end

---The contents of a PNG file, as a ByteTensor.
---@param picture torch.Tensor
---@return torch.Tensor
function image.compressPNG(picture)
  return as_tensor(encode("compressPNG", picture, "png"))
end

---Whether `image.save` knows this extension.
---@param extension? string
---@return boolean
function image.is_supported(extension)
  return formats.savers[tostring(extension):lower()] ~= nil
end

for _, format in ipairs({ "PNG", "JPG", "PPM", "PGM" }) do
  image["load" .. format] = image.load
  image["save" .. format] = function(path, picture)
    save(path, picture, format)
  end
  image["get" .. format .. "size"] = function(path)
    return unpack(image.getSize(path):totable())
  end
end
image.decompressJPG, image.decompressPNG = image.decompress, image.decompress
