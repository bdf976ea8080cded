---Transforms that sample the source at a field (a grid) of coordinates, one for each output pixel.
local args = require("image.args")
local native = require("image.native")
local torch = require("torch")

---@class image
local image = require("image.package")

local FILTERS = { simple = 0, bilinear = 1, bicubic = 2, lanczos = 3 }

---For each border mode, how far beyond the centres of the edge pixels those pixels are repeated.
local MARGINS = { clamp = math.huge, pad = 0 }
local HALF_A_PIXEL = 0.5

---@param count integer
---@return torch.Tensor 0, 1, ..., count - 1
local function arange(count)
  return torch.DoubleTensor():range(0, count - 1)
end

---The field that gives the pixel (y, x) the source coordinates `matrix * (y, x) + shift`.
---@param height integer
---@param width integer
---@param matrix number[][]
---@param shift number[]
---@return torch.Tensor
local function linear_field(height, width, matrix, shift)
  local field = torch.DoubleTensor(2, height, width)
  for axis, row in ipairs(matrix) do
    local down = arange(height):mul(row[1]):view(height, 1):expand(height, width)
    local across = arange(width):mul(row[2]):add(shift[axis]):view(1, width):expand(height, width)
    field[axis]:add(down, across)
  end
  return field
end

---Like `linear_field`, with all coordinates measured from the centre of the image.
---@param name string
---@param src torch.Tensor
---@param matrix number[][]
---@param shift number[]
---@return torch.Tensor
local function centred_field(name, src, matrix, shift)
  local height, width = args.image_size(name, src)
  local centre, total = { (height - 1) / 2, (width - 1) / 2 }, {}
  for axis, row in ipairs(matrix) do
    total[axis] = centre[axis] - row[1] * centre[1] - row[2] * centre[2] + shift[axis]
  end
  return linear_field(height, width, matrix, total)
end

---@param name string
---@param dst torch.Tensor?
---@param src torch.Tensor
---@param field torch.Tensor
---@param mode string
---@param margin number
---@param fill? number
---@return torch.Tensor
local function sample(name, dst, src, field, mode, margin, fill)
  local filter = args.choose(name, mode, FILTERS)
  return native.sample(dst or src.new(), src, field, filter, margin, fill or 0)
end

---@param name string
---@param border? "clamp"|"pad"
---@param fill? number
---@return number
local function margin_of(name, border, fill)
  if fill and border ~= "pad" then args.fail(name, 'a value to pad with needs the mode "pad"') end
  return args.choose(name, border or "clamp", MARGINS)
end

---`rotate([dst,] src, angle, [mode])` turns an image anticlockwise about its centre, by an angle in
---radians. The corners become 0. `mode` is "simple" (the default) or "bilinear".
---@param ... any
---@return torch.Tensor
function image.rotate(...)
  local dst, src, angle, mode = args.split("rotate", 1, ...)
  args.expect_numbers("rotate", angle)
  local cos, sin = math.cos(angle), math.sin(angle)
  local field = centred_field("rotate", src, { { cos, sin }, { -sin, cos } }, { 0, 0 })
  return sample("rotate", dst, src, field, mode or "simple", HALF_A_PIXEL)
end

---`warp([dst,] src, field, [mode, offset, border, fill])` samples `src` at the points of `field`,
---2 x height x width, rows first. They are relative to each pixel unless `offset` is false. `mode`
---is "bilinear" (the default), "simple", "bicubic" or "lanczos"; `border` is "clamp" or "pad".
---@param ... any
---@return torch.Tensor
function image.warp(...)
  local dst, src, field, mode, offset, border, fill = args.split("warp", 2, ...)
  local is_field = field:dim() == 3 and field:size(1) == 2
  args.expect("warp", is_field, "a field of 2 x height x width", field)
  if offset ~= false then
    local grid = linear_field(field:size(2), field:size(3), { { 1, 0 }, { 0, 1 } }, { 0, 0 })
    field = grid:add(field:double())
  end
  return sample("warp", dst, src, field, mode or "bilinear", margin_of("warp", border, fill), fill)
end

---`affinetransform([dst,] src, matrix, [mode, translation, border, fill])` makes the pixel (y, x),
---measured from the centre, show the source at `matrix * (y, x) - translation`. See `image.warp`.
---@param ... any
---@return torch.Tensor
function image.affinetransform(...)
  local name = "affinetransform"
  local dst, src, matrix, mode, translation, border, fill = args.split(name, 2, ...)
  args.expect(name, matrix:isSize(2, 2), "a 2x2 matrix", matrix)
  local shift = translation and { -translation[1], -translation[2] } or { 0, 0 }
  local field = centred_field(name, src, matrix:totable(), shift)
  return sample(name, dst, src, field, mode or "bilinear", margin_of(name, border, fill), fill)
end

---@param name string
---@param radii fun(fractions: torch.Tensor, max_radius: number): torch.Tensor
---@param ... any
---@return torch.Tensor
local function to_polar(name, radii, ...)
  local dst, src, mode, extent = args.split(name, 1, ...)
  local height, width = args.image_size(name, src)
  local diameters = { valid = math.min(height, width), full = math.sqrt(height ^ 2 + width ^ 2) }
  local rows, columns = math.max(height, width), math.max(height, width)
  if dst then
    rows, columns = args.image_size(name, dst)
  end
  local angle = arange(rows):mul(2 * math.pi / rows)
  local radius =
    radii(arange(columns):div(columns), args.choose(name, extent or "valid", diameters) / 2)
  local field = torch.DoubleTensor(2, rows, columns)
  field[1]:copy(torch.ger(torch.cos(angle), radius)):add(height / 2)
  field[2]:copy(torch.ger(torch.sin(angle), radius)):neg():add(width / 2)
  mode = mode or "simple"
  return sample(name, dst, src, mode == "simple" and field:floor() or field, mode, HALF_A_PIXEL)
end

---`polar([dst,] src, [mode, extent])` unrolls an image about its centre: angles go down and radii
---across. `mode` is "simple" or "bilinear"; `extent` is "valid" (the inner circle) or "full".
---@param ... any
---@return torch.Tensor
function image.polar(...)
  return to_polar("polar", torch.mul, ...)
end

---Like `image.polar`, with radii that grow geometrically from 1.
---@param ... any
---@return torch.Tensor
function image.logpolar(...)
  return to_polar("logpolar", function(fractions, max_radius)
    return fractions:mul(math.log(max_radius)):exp()
  end, ...)
end
