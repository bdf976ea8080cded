---Colour spaces and colour maps.
local args = require("image.args")
local native = require("image.native")
local torch = require("torch")

---@class image
local image = require("image.package")

local CONVERSIONS = "rgb2y rgb2yuv yuv2rgb rgb2hsv hsv2rgb rgb2hsl hsl2rgb rgb2lab lab2rgb rgb2nrgb"

for name in CONVERSIONS:gmatch("%S+") do
  image[name] = function(...)
    local dst, src = args.split(name, 1, ...)
    local ok, result = pcall(native.convert, dst or src.new(), src, name)
    return ok and result or error(tostring(result):gsub("image%.convert", "image." .. name), 0)
  end
end

---@param colors torch.Tensor 3 x count
---@return torch.Tensor map count x 3, of the default type
local function as_map(colors)
  return torch.Tensor(colors:size(2), 3):copy(colors:t())
end

---`count` colours that are easy to tell apart, as count x 3.
---@param count integer
---@return torch.Tensor
function image.colormap(count)
  local hsl, index = torch.DoubleTensor(3, 1, count), torch.DoubleTensor():range(0, count - 1)
  local hue, saturation, lightness = hsl[1][1], hsl[2][1], hsl[3][1]
  hue:mul(index, 39):fmod(360):div(360)
  -- Summed step by step, as Torch7 does: where the sum wraps around depends on its rounding.
  saturation:cumsum(torch.cmin(index, 1):div(9)):fmod(0.7):add(0.3)
  lightness:fill(0.5)
  return as_map(image.hsl2rgb(hsl):view(3, count))
end

---@param fractions torch.Tensor from 0 to 1
---@return torch.Tensor colors with a new first dimension of 3
local function jet(fractions)
  local colors = torch.DoubleTensor(3, unpack(fractions:size():totable()))
  for channel = 1, 3 do
    colors[channel]:mul(fractions, 4):add(channel - 4):abs():neg():add(1.5):clamp(0, 1)
  end
  return colors
end

---`count` colours from blue through green to red, as count x 3.
---@param count integer
---@return torch.Tensor
function image.jetColormap(count)
  return as_map(jet(torch.DoubleTensor():range(1, count):div(count)))
end

---`y2jet([dst,] src)` shows the levels 1, 2, ... of a grey image in `image.jetColormap`'s colours.
---@param ... any
---@return torch.Tensor
function image.y2jet(...)
  local dst, src = args.split("y2jet", 1, ...)
  local grey = src:dim() < 3 or src:dim() == 3 and src:size(1) == 1
  args.expect("y2jet", grey and src:min() >= 1, "a grey image with levels from 1 up", src)
  local levels = torch.floor(src:double()):view(-1, src:size(src:dim()))
  local colors = jet(levels:div(src:max()))
  if torch.type(src) == "torch.ByteTensor" then colors:mul(255):round() end
  return (dst or src.new()):resize(colors:size()):copy(colors)
end
