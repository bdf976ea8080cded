---Preparing tensors to be looked at.
local args = require("image.args")
local paths = require("paths")
local sys = require("sys")
local torch = require("torch")

---@class image
local image = require("image.package")

local GRID = { "input", "padding", "nrow", "scaleeach", "min", "max", "symmetric", "saturate" }
local DISPLAY = sys.split(
  "image zoom min max legend win x y scaleeach gui offscreen padding symmetric nrow saturate",
  " "
)

---@class image.Range
---@field tensor torch.Tensor
---@field min? number what becomes 0; the least value by default
---@field max? number what becomes 1; the greatest by default
---@field symm? boolean whether the defaults are instead symmetric about 0
---@field saturate? boolean whether to clamp the result to 0 to 1
---@field inplace? boolean
---@field tensorOut? torch.Tensor where to put the result

---Maps a range of values to 0 to 1.
---@param range image.Range
---@return torch.Tensor
function image.minmax(range)
  local tensor = type(range) == "table" and range.tensor
  args.expect("minmax", torch.isTensor(tensor), "a table with the field tensor", range)
  ---@cast tensor torch.Tensor
  local result = range.tensorOut or range.inplace and tensor or torch.Tensor()
  if not rawequal(result, tensor) then result:resize(tensor:size()):copy(tensor) end
  local low, high = result:min(), result:max()
  if range.symm then
    high = math.max(-low, high)
    low = -high
  end
  low, high = range.min or low, range.max or high
  result:add(-low)
  if high ~= low then result:div(high - low) end
  return range.saturate and result:clamp(0, 1) or result
end

---@param input torch.Tensor|torch.Tensor[]
---@return torch.Tensor copy of the default type
local function gather(input)
  if torch.isTensor(input) then return torch.Tensor(input:size()):copy(input) end
  args.expect("toDisplayTensor", type(input) == "table", "a tensor or a list of them", input)
  local height, width = args.image_size("toDisplayTensor", input[1])
  local batch = torch.Tensor(#input, input[1]:nElement() / (height * width), height, width)
  for i, picture in ipairs(input) do
    local fits = torch.isTensor(picture) and picture:nElement() == input[1]:nElement()
    args.expect("toDisplayTensor", fits, "images of one size", picture)
    batch[i]:copy(picture)
  end
  return batch
end

---@param batch torch.Tensor count x channels x height x width
---@param per_row integer
---@param padding integer
---@return torch.Tensor
local function tile(batch, per_row, padding)
  local count, channels, height, width = unpack(batch:size():totable())
  local columns, inset = math.min(per_row, count), math.floor(padding / 2)
  local rows = math.ceil(count / columns)
  local grid = batch.new(channels, rows * (height + padding), columns * (width + padding))
  grid:fill(batch:max())
  for i = 0, count - 1 do
    local top, left = math.floor(i / columns) * (height + padding), i % columns * (width + padding)
    grid:narrow(2, top + inset + 1, height):narrow(3, left + inset + 1, width):copy(batch[i + 1])
  end
  return grid
end

---Lays a batch or list of images out in a grid, with values from 0 to 1. The arguments, in order or
---by name: input, padding (0), nrow (6 to a row), scaleeach, min, max, symmetric, saturate (true).
---@param ... any
---@return torch.Tensor
function image.toDisplayTensor(...)
  local given = args.named(GRID, ...)
  local range = { min = given.min, max = given.max, symm = given.symmetric, inplace = true }
  range.saturate = given.saturate ~= false

  ---@param tensor torch.Tensor
  ---@return torch.Tensor
  local function stretch(tensor)
    range.tensor = tensor
    return image.minmax(range)
  end

  local batch = gather(given.input)
  local dims = batch:dim()
  local channels = dims > 2 and batch:size(dims - 2)
  local is_picture = dims == 2 or channels == 1 or channels == 3
  local is_displayable = dims == 3 or is_picture and dims <= 4
  args.expect("toDisplayTensor", is_displayable, "images of 1 or 3 channels", batch)
  if is_picture and dims < 4 then return stretch(batch) end
  if dims == 3 then batch = batch:view(batch:size(1), 1, batch:size(2), batch:size(3)) end
  for i = 1, given.scaleeach and batch:size(1) or 0 do
    stretch(batch[i])
  end
  local per_row, padding = given.nrow or 6, given.padding or 0
  args.expect_numbers("toDisplayTensor", per_row, padding)
  args.expect("toDisplayTensor", per_row >= 1, "an nrow from 1", per_row)
  args.expect("toDisplayTensor", padding >= 0, "a padding from 0", padding)
  local grid = tile(batch, math.floor(per_row), math.floor(padding))
  if not given.scaleeach then stretch(grid) end
  return dims == 3 and grid[1] or grid
end

---Shows images as a PNG file, since there is no window system: it prints the file's name, and
---rewrites that file whenever it is given its own result as `win`. The arguments are by name those
---of `image.toDisplayTensor`, with `image` for `input`, and `zoom`, `legend` and `win`.
---@param ... any
---@return { path: string } win
function image.display(...)
  local given = args.named(DISPLAY, ...)
  given.input = given.image
  local picture, win = image.toDisplayTensor(given), given.win
  if given.zoom then picture = image.scale(picture, "*" .. given.zoom, "simple") end
  if type(win) ~= "table" or not win.path then
    win = { path = paths.tmpname() .. ".png" } -- the extension saves it from removal at exit
    io.stderr:write(("%s: %s\n"):format(given.legend or "image.display", win.path))
  end
  image.save(win.path, picture)
  return win
end

---A colour test card of 3 x 512 x 512, in the place of Torch7's photograph.
---@return torch.Tensor
function image.lena()
  local ramp = torch.DoubleTensor():linspace(0, 1, 512):view(1, 512):expand(512, 512)
  local hsv = torch.DoubleTensor(3, 512, 512)
  local squared_radius = torch.pow(ramp - 0.5, 2):add(torch.pow(ramp:t() - 0.5, 2))
  hsv[1]:copy(ramp)
  hsv[2]:copy(ramp:t())
  hsv[3]:copy(squared_radius):mul(200):cos():mul(0.4):add(0.6)
  return torch.Tensor(3, 512, 512):copy(image.hsv2rgb(hsv))
end

---The same card in grey, 257 x 271.
---@return torch.Tensor
function image.fabio()
  return image.scale(image.rgb2y(image.lena())[1], 271, 257)
end
