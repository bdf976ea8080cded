---Scaling, cropping, shifting and flipping. Coordinates count from 0, at the top left.
local args = require("image.args")
local native = require("image.native")
local torch = require("torch")

---@class image
local image = require("image.package")

local FILTERS = { simple = 0, bilinear = 1, bicubic = 2 }

---Where a crop lies, as fractions of the spare width and height.
local ANCHORS = { c = { 0.5, 0.5 }, tl = { 0, 0 }, tr = { 1, 0 }, bl = { 0, 1 }, br = { 1, 1 } }

---@param size number|string
---@param height integer
---@param width integer
---@return number width
---@return number height
local function parse_size(size, height, width)
  local text = tostring(size)
  local new_width, new_height = text:match("^(%d+)x(%d+)$")
  if new_width then return tonumber(new_width) or 0, tonumber(new_height) or 0 end
  local sign, top, bottom = text:match("^([%^*]?)([^/]*)/?(.*)$")
  local sides = { [""] = math.max(height, width), ["^"] = math.min(height, width), ["*"] = 1 }
  local wanted = tonumber(size) or tonumber(top)
  local present = bottom == "" and sides[sign] or tonumber(bottom)
  args.expect("scale", wanted and present, 'a size such as 64, "^64", "64x48" or "*0.5"', size)
  return width * wanted / present, height * wanted / present
end

---Resizes an image: `scale(src, width, height, [mode])`, `scale(src, size, [mode])` or
---`scale(dst, src, [mode])`. `size` is the longer side, "^N" for the shorter side, "WxH", "*F" or
---"*N/D". `mode` is "bilinear" (the default), "bicubic" or "simple".
---@param ... any
---@return torch.Tensor
function image.scale(...)
  local dst, src, width, height, mode = args.split("scale", 1, ...)
  local old_height, old_width = args.image_size("scale", src)
  if dst then
    mode, height, width = width, args.image_size("scale", dst)
    local alike = dst:dim() == src:dim() and (src:dim() == 2 or dst:size(1) == src:size(1))
    args.expect("scale", alike, "a result with the source's channels", dst)
  elseif tonumber(height) then
    width, height = tonumber(width), tonumber(height)
  else
    mode, width, height = height, parse_size(width, old_height, old_width)
  end
  args.expect_numbers("scale", width, height)
  ---@cast width number
  ---@cast height number
  if width < 0 or height < 0 then
    args.fail("scale", "the size %sx%s is negative", width, height)
  end
  local filter = args.choose("scale", mode or "bilinear", FILTERS)
  return native.scale(dst or src.new(), src, filter, math.max(height, 1), math.max(width, 1))
end

---@param picture torch.Tensor
---@param x integer
---@param y integer
---@param width integer
---@param height integer
---@return torch.Tensor view
local function window(picture, x, y, width, height)
  return picture:narrow(picture:dim() - 1, y + 1, height):narrow(picture:dim(), x + 1, width)
end

---@param x number
---@return integer
local function truncate(x)
  return (math.modf(x))
end

---Copies a rectangle: `crop([dst,] src, x1, y1, x2, y2)`, where x2 and y2 are just outside it,
---`crop([dst,] src, place, width, height)`, where `place` is "c", "tl", "tr", "bl" or "br", or
---`crop(dst, src, x1, y1)`. The rectangle is scaled to fit a `dst` of another size.
---@param ... any
---@return torch.Tensor
function image.crop(...)
  local dst, src, x, y, right, bottom = args.split("crop", 1, ...)
  local full_height, full_width = args.image_size("crop", src)
  local width, height
  if type(x) == "string" then
    local anchor = args.choose("crop", x, ANCHORS)
    width, height = y, right
    args.expect_numbers("crop", width, height)
    x, y = anchor[1] * (full_width - width), anchor[2] * (full_height - height)
  elseif dst and right == nil then
    args.expect_numbers("crop", x, y)
    height, width = args.image_size("crop", dst)
  else
    args.expect_numbers("crop", x, y, right, bottom)
    width, height = right - x, bottom - y
  end
  x, y, width, height = truncate(x), truncate(y), truncate(width), truncate(height)
  local is_inside = x >= 0 and y >= 0 and x + width <= full_width and y + height <= full_height
  if not is_inside or width < 1 or height < 1 then
    local message = "a rectangle of %dx%d at (%d, %d) does not lie in an image of %dx%d"
    args.fail("crop", message, width, height, x, y, full_width, full_height)
  end
  local part = window(src, x, y, width, height)
  if dst and dst:dim() > 0 then return image.scale(dst, part) end
  return (dst or src.new()):resize(part:size()):copy(part)
end

---`translate([dst,] src, x, y)` moves an image right and down, and fills the rest with zeros.
---@param ... any
---@return torch.Tensor
function image.translate(...)
  local dst, src, x, y = args.split("translate", 1, ...)
  local height, width = args.image_size("translate", src)
  args.expect_numbers("translate", x, y)
  x, y = truncate(x), truncate(y)
  height, width = height - math.abs(y), width - math.abs(x)
  local moved = src.new():resizeAs(src):zero()
  if height > 0 and width > 0 then
    local kept = window(src, math.max(-x, 0), math.max(-y, 0), width, height)
    window(moved, math.max(x, 0), math.max(y, 0), width, height):copy(kept)
  end
  return dst and dst:resize(src:size()):copy(moved) or moved
end

---`flip([dst,] src, dim)` reverses a tensor along one dimension.
---@param ... any
---@return torch.Tensor
function image.flip(...)
  local dst, src, dim = args.split("flip", 1, ...)
  local valid = type(dim) == "number" and dim >= 1 and dim <= src:dim()
  args.expect("flip", valid, "a dimension from 1 to " .. src:dim(), dim)
  local flipped = src:index(dim, torch.LongTensor():range(src:size(dim), 1, -1))
  return dst and dst:resize(src:size()):copy(flipped) or flipped
end

---`hflip([dst,] src)` swaps left and right.
---@param ... any
---@return torch.Tensor
function image.hflip(...)
  local dst, src = args.split("hflip", 1, ...)
  return image.flip(dst, src, src:dim())
end

---`vflip([dst,] src)` turns an image upside down.
---@param ... any
---@return torch.Tensor
function image.vflip(...)
  local dst, src = args.split("vflip", 1, ...)
  return image.flip(dst, src, src:dim() - 1)
end
