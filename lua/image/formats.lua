---The file formats that libvips is allowed to read and write. All hold plain pixels: it could also
---render SVG and PDF, which can refer to other files, and is never asked to.
local formats = {}

---@class image.Format
---@field name string
---@field signatures string[] patterns, one of which matches the start of a file
---@field loader string libvips's operation
---@field prepare? fun(bytes: string): string?, string? gives what the loader reads, or nil and why

---Skips whitespace and comments, and reads a whole number.
---@param bytes string
---@param at integer
---@return integer? number
---@return integer after
local function header_number(bytes, at)
  while bytes:find("^%s*#", at) do
    at = bytes:match("^%s*#[^\r\n]*()", at)
  end
  local digits, after = bytes:match("^%s*(%d+)()", at)
  return tonumber(digits), after or at
end

---libvips takes missing samples of a PNM file as 0, and part of a Windows line end as a sample.
---This checks the samples against the header, and rewrites the header without comments.
---@param bytes string
---@return string? bytes
---@return string? cause
local function prepare_pnm(bytes)
  local kind, at, header = tonumber(bytes:sub(2, 2)), 3, {}
  local is_bitmap = kind % 3 == 1
  for i = 1, is_bitmap and 2 or 3 do
    header[i], at = header_number(bytes, at)
    if (header[i] or 0) < 1 then return nil, "a number is missing from the header" end
  end
  local width, height, white = header[1], header[2], header[3] or 1
  if white > 65535 then return nil, "the maximum is above 65535" end
  local missing, samples = width * height * (kind % 3 == 0 and 3 or 1), bytes:sub(at + 1)
  if kind <= 3 then
    samples = samples:gsub("#[^\r\n]*", "")
    if is_bitmap then samples = samples:gsub("%d", "%0 ") end
    for word in samples:gmatch("%S+") do
      if missing == 0 then break end
      if word:find("%D") or tonumber(word) > white then return nil, "a sample is out of range" end
      missing = missing - 1
    end
  else
    missing = is_bitmap and math.ceil(width / 8) * height or missing * (white > 255 and 2 or 1)
    if #samples > missing and bytes:find("^\r\n", at) then samples = samples:sub(2) end
    missing = missing - #samples
  end
  if missing > 0 then return nil, "samples are missing" end
  return ("P%d\n%s\n"):format(kind, table.concat(header, " ")) .. samples
end

local COMPRESSION, PHOTOMETRIC = 259, 262 -- TIFF tags
local YCBCR, JPEG_CODECS = 6, { [6] = true, [7] = true }

---libvips converts YCbCr in a TIFF file only as part of JPEG compression, and otherwise takes it
---for RGB without saying so. This finds such a file by the tags of its first page.
---@param bytes string
---@return string? bytes
---@return string? cause
local function prepare_tiff(bytes)
  local function integer(offset, size)
    local field, value = bytes:sub(offset + 1, offset + size), 0
    if bytes:find("^II") then field = field:reverse() end
    for i = 1, #field do
      value = value * 256 + field:byte(i)
    end
    return value
  end
  local is_big = integer(2, 2) == 43 -- BigTIFF, whose offsets and counts are wider
  local word, count_size = is_big and 8 or 4, is_big and 8 or 2
  local directory, tags = math.min(integer(word, word), #bytes), {}
  for i = 0, math.min(integer(directory, count_size), PHOTOMETRIC) - 1 do -- they are sorted
    local entry = directory + count_size + i * (4 + 2 * word)
    tags[integer(entry, 2)] = integer(entry + 4 + word, 2)
  end
  if tags[PHOTOMETRIC] ~= YCBCR or JPEG_CODECS[tags[COMPRESSION]] then return bytes end
  return nil, "its colours are YCbCr without JPEG compression: save it as RGB"
end

---@type image.Format[]
local READABLE = {
  { name = "JPEG", signatures = { "^\255\216\255" }, loader = "jpegload_buffer" },
  { name = "PNG", signatures = { "^\137PNG" }, loader = "pngload_buffer" },
  { name = "WebP", signatures = { "^RIFF....WEBP" }, loader = "webpload_buffer" },
  { name = "GIF", signatures = { "^GIF8[79]a" }, loader = "gifload_buffer" },
  { name = "BMP", signatures = { "^BM.............%z%z%z" }, loader = "magickload_buffer" },
  {
    name = "TIFF",
    signatures = { "^II[*+]%z", "^MM%z[*+]" },
    loader = "tiffload_buffer",
    prepare = prepare_tiff,
  },
  {
    name = "HEIC",
    signatures = { "^....ftyphei[cx]", "^....ftypmif1" },
    loader = "heifload_buffer",
  },
  { name = "AVIF", signatures = { "^....ftypavif" }, loader = "heifload_buffer" },
  {
    name = "PNM",
    signatures = { "^P[1-6]%s+%d", "^P[1-6]%s*#" },
    loader = "ppmload_source",
    prepare = prepare_pnm,
  },
}

---The format of a file that starts with these bytes.
---@param bytes string
---@return image.Format? format
---@return string? cause
function formats.recognise(bytes)
  local names = {}
  for i, format in ipairs(READABLE) do
    for _, signature in ipairs(format.signatures) do
      if bytes:find(signature) then return format end
    end
    names[i] = format.name
  end
  return nil, bytes == "" and "it is empty" or "it is none of " .. table.concat(names, ", ")
end

---@class image.Saver
---@field name string
---@field channels integer[] the numbers of them that the format holds
---@field suffix string libvips's name for the saver and its options; `%d` stands for the quality

local JPEG = { name = "JPEG", channels = { 1, 3 }, suffix = ".jpg[Q=%d,subsample_mode=on,strip]" }
local TIFF = { name = "TIFF", channels = { 1, 2, 3, 4 }, suffix = ".tif[compression=deflate]" }

---By extension.
---@type table<string, image.Saver>
formats.savers = {
  png = { name = "PNG", channels = { 1, 2, 3, 4 }, suffix = ".png[filter=all,strip]" },
  jpg = JPEG,
  jpeg = JPEG,
  tif = TIFF,
  tiff = TIFF,
  webp = { name = "WebP", channels = { 1, 2, 3, 4 }, suffix = ".webp[lossless,strip]" },
  bmp = { name = "BMP", channels = { 1, 3 }, suffix = ".bmp[format=bmp3]" },
  gif = { name = "GIF", channels = { 1, 2, 3, 4 }, suffix = ".gif" },
  ppm = { name = "PPM", channels = { 3 }, suffix = ".ppm[strip]" },
  pgm = { name = "PGM", channels = { 1 }, suffix = ".pgm[strip]" },
}

return formats
