---Prepares pictures as a checkpoint's own preprocessor does.
local config = require("rekindle.pretrained.config")
local options = require("rekindle.options")
local torch = require("torch")

local images = {}

---The steps, in order.
---@class pretrained.ImageSteps
---@field shortest? integer scales the shorter side to this, or else
---@field size? integer[] scales to this height and width
---@field filter string a key of FILTERS
---@field crop? integer[] cuts this height and width from the middle
---@field rounds_to_even? boolean where the middle falls between two pixels, as torchvision does
---@field rescale number the factor from bytes
---@field mean number[]
---@field deviation number[]

local LONGEST_SIDE, MOST_PIXELS = 2 ^ 14, 2 ^ 28

-- Settings

local SIDE = options.kind("a whole number from 1 to " .. LONGEST_SIDE, function(value)
  return options.count.accepts(value) and value <= LONGEST_SIDE
end)
local SHARE = options.kind("a number from 0.1 to 1", function(value)
  return options.number.accepts(value) and value >= 0.1 and value <= 1
end)
local SIZE = options.either(SIDE, options.table)
local SIDES = { shortest_edge = { SIDE }, height = { SIDE }, width = { SIDE } }
local MEANS = options.either(options.number, config.list_of(options.number)[1])
local DEVIATIONS = options.either(options.positive, config.list_of(options.positive)[1])

local FILTER_BY_NUMBER = { "lanczos", "bilinear", "bicubic" }
local HALVES = { 0.5, 0.5, 0.5 }

local EVERY_PROCESSOR = {
  do_resize = config.flag(true),
  do_center_crop = config.flag(false),
  do_rescale = config.flag(true),
  do_normalize = config.flag(true),
  size = { SIZE, 224 },
  crop_size = { SIZE, 224 },
  resample = config.one_of(2, 1, 3),
  rescale_factor = config.positive(1 / 255),
  image_mean = { MEANS, HALVES },
  image_std = { DEVIATIONS, HALVES },
  do_pad = config.absent,
}

---What differs, by the name of the class in transformers.
local PROCESSORS = {
  ViT = {},
  ConvNext = { size = { SIZE, 384 }, crop_pct = { SHARE, 224 / 256 } },
  Bit = {
    do_center_crop = config.flag(true),
    resample = config.one_of(3, 1, 2),
    image_mean = { MEANS, { 0.48145466, 0.4578275, 0.40821073 } },
    image_std = { DEVIATIONS, { 0.26862954, 0.26130258, 0.27577711 } },
  },
}

local TIMM = {
  input_size = config.list_of(SIDE, { 3, 224, 224 }),
  interpolation = config.one_of("bicubic", "bilinear", "lanczos"),
  crop_pct = { SHARE, 0.875 },
  crop_mode = config.one_of("center", "squash"),
  mean = { MEANS, { 0.485, 0.456, 0.406 } },
  std = { DEVIATIONS, { 0.229, 0.224, 0.225 } },
}

---@param value number|number[]
---@return number[]
local function listed(value)
  return type(value) == "table" and value or { value }
end

---@param where string
---@param size integer|table
---@param is_square boolean what one number means: both sides, or else the shorter
---@return integer? shortest
---@return integer[]? sides
local function read_size(where, size, is_square)
  if type(size) == "number" then
    return not is_square and size or nil, is_square and { size, size } or nil
  end
  local given =
    options.read(where, size[1] and { height = size[1], width = size[2] } or size, SIDES)
  if given.height and given.width then return nil, { given.height, given.width } end
  return given.shortest_edge or options.fail(where, "it needs shortest_edge, or height and width")
end

---@param given table preprocessor_config.json
---@param usual string the processor that the family has, if the file names none
---@return pretrained.ImageSteps
function images.from_transformers(given, usual)
  local where, class = "preprocessor_config.json", given.image_processor_type
  class = tostring(class or given.feature_extractor_type or usual)
  local name = class:gsub("Fast$", ""):gsub("ImageProcessor$", ""):gsub("FeatureExtractor$", "")
  if not PROCESSORS[name] then
    options.fail(where, "%s is not supported; there are those of ViT, ConvNext and Bit", class)
  end
  local c = config.read(where, given, EVERY_PROCESSOR, PROCESSORS[name])
  local steps = {
    filter = FILTER_BY_NUMBER[c.resample],
    rescale = c.do_rescale and c.rescale_factor or 1,
    mean = c.do_normalize and listed(c.image_mean) or { 0 },
    deviation = c.do_normalize and listed(c.image_std) or { 1 },
  }
  if c.do_resize then
    steps.shortest, steps.size = read_size(where .. ": size", c.size, name == "ViT")
  end
  if name == "ConvNext" and steps.shortest then
    local square = { steps.shortest, steps.shortest }
    if steps.shortest < 384 then
      steps.shortest, steps.crop = math.floor(steps.shortest / c.crop_pct), square
    else
      steps.shortest, steps.size = nil, square
    end
  elseif name == "Bit" and c.do_center_crop then
    local side, sides = read_size(where .. ": crop_size", c.crop_size, true)
    steps.crop = sides or { side, side }
  end
  return steps
end

---@param given table the pretrained_cfg of config.json
---@return pretrained.ImageSteps
function images.from_timm(given)
  local where = "config.json: pretrained_cfg"
  local c = config.read(where, given, TIMM)
  local _, height, width = unpack(c.input_size)
  local is_squashed = c.crop_mode == "squash"
  if #c.input_size ~= 3 or height ~= width and not is_squashed then
    options.fail(where, "input_size must be channels x height x width, and square")
  end
  local scaled = { math.floor(height / c.crop_pct), math.floor(width / c.crop_pct) }
  return {
    shortest = not is_squashed and scaled[1] or nil,
    size = is_squashed and scaled or nil,
    filter = c.interpolation,
    crop = { height, width },
    rounds_to_even = true,
    rescale = 1 / 255,
    mean = listed(c.mean),
    deviation = listed(c.std),
  }
end

-- Scaling, with the very results of Pillow, on which the models were trained

---@param x number
---@return number
local function sinc(x)
  return x == 0 and 1 or math.sin(math.pi * x) / (math.pi * x)
end

---The radius of each, and its weight at a distance within that.
---@type table<string, { [1]: number, [2]: fun(distance: number): number }>
-- stylua: ignore
local FILTERS = {
  bilinear = { 1, function(d) return 1 - d end },
  bicubic = { 2, function(d)
    return d < 1 and (1.5 * d - 2.5) * d * d + 1 or -0.5 * (d - 1) * (d - 2) ^ 2
  end },
  lanczos = { 3, function(d) return sinc(d) * sinc(d / 3) end },
}

local WEIGHT_UNIT = 2 ^ 22 -- weights are rounded to fixed point

---The pixels that make a new one. A filter widens as the line shrinks, so that none is skipped.
---@param filter string
---@param index integer of the new pixel, from 1
---@param from integer the length of the line
---@param to integer its new length
---@return integer first
---@return torch.Tensor weights
local function taps(filter, index, from, to)
  local radius, weight_at = unpack(FILTERS[filter])
  local centre, width = (index - 0.5) * (from / to), math.max(from / to, 1)
  local first = math.max(math.floor(centre - radius * width + 0.5), 0) + 1
  local weights, total = {}, 0
  for at = first, math.min(math.floor(centre + radius * width + 0.5), from) do
    local distance = math.abs(at - 0.5 - centre) / width
    weights[at - first + 1] = distance < radius and weight_at(distance) or 0
    total = total + weights[at - first + 1]
  end
  return first, torch.DoubleTensor(weights):div(total):mul(WEIGHT_UNIT):round():div(WEIGHT_UNIT)
end

---Scales the first dimension of a tensor of bytes, and keeps `count` slices from `start` on.
---@param bytes torch.Tensor
---@param length integer
---@param start integer from 0
---@param count integer
---@param filter string
---@return torch.Tensor
local function scale_slices(bytes, length, start, count, filter)
  if length == bytes:size(1) then return bytes:narrow(1, start + 1, count) end
  local lines, part = bytes:contiguous():view(bytes:size(1), -1), torch.DoubleTensor()
  local scaled = torch.DoubleTensor(count, lines:size(2))
  for i = 1, count do
    local first, weights = taps(filter, start + i, lines:size(1), length)
    local source = lines:narrow(1, first, weights:size(1))
    scaled[i]:mv(part:resize(source:size()):copy(source):t(), weights)
  end
  return scaled:add(0.5):floor():clamp(0, 255):byte():view(count, bytes:size(2), bytes:size(3))
end

-- Preparing a picture

---@param picture any a path, or a tensor of bytes or of numbers from 0 to 1
---@param channels integer
---@return torch.Tensor bytes channels x height x width
local function bytes_of(picture, channels)
  if type(picture) == "string" then picture = require("image").load(picture, channels, "byte") end
  if torch.isTensor(picture) and picture:dim() == 2 then
    picture = picture:contiguous():view(1, picture:size(1), picture:size(2))
  end
  local planes = torch.isTensor(picture) and picture:dim() == 3 and picture:size(1)
  if planes ~= 1 and planes ~= channels then
    local message = "an image must be a path, or a tensor of %d x height x width, but is %s"
    error(message:format(channels, require("nn.describe").value(picture)), 0)
  end
  if picture:type() ~= "torch.ByteTensor" then
    picture = picture:float() * 255
    if not (picture:min() > -0.5 and picture:max() < 255.5) then
      error("an image must hold bytes, or numbers from 0 to 1", 0)
    end
    picture = picture:round():byte()
  end
  return picture:expand(channels, picture:size(2), picture:size(3))
end

---Where a crop starts, from 0.
---@param steps pretrained.ImageSteps
---@param slack integer
---@param augments? boolean
---@return integer
local function crop_start(steps, slack, augments)
  if augments then return torch.random(0, slack) end
  return math.floor(slack / 2) + (steps.rounds_to_even and slack % 4 == 3 and 1 or 0)
end

---@param steps pretrained.ImageSteps
---@param picture string|torch.Tensor
---@param channels integer
---@param augments? boolean crops at a random place, and mirrors half of the time
---@return torch.Tensor floats channels x height x width
function images.prepare(steps, picture, channels, augments)
  local bytes = bytes_of(picture, channels)
  local height, width = bytes:size(2), bytes:size(3)
  if steps.shortest then
    local shorter = math.min(height, width)
    height = math.floor(steps.shortest * height / shorter)
    width = math.floor(steps.shortest * width / shorter)
  elseif steps.size then
    height, width = unpack(steps.size)
  end
  local rows, columns = unpack(steps.crop or { height, width })
  if rows > height or columns > width or rows * columns > MOST_PIXELS then
    error(("cannot cut %dx%d from an image of %dx%d"):format(rows, columns, height, width), 0)
  end
  local top, left =
    crop_start(steps, height - rows, augments), crop_start(steps, width - columns, augments)
  bytes = scale_slices(bytes:permute(3, 1, 2), width, left, columns, steps.filter)
  bytes = scale_slices(bytes:permute(3, 2, 1), height, top, rows, steps.filter)

  local floats = bytes:transpose(1, 2):float():mul(steps.rescale)
  for _, numbers in ipairs({ steps.mean, steps.deviation }) do
    if #numbers ~= 1 and #numbers ~= channels then
      error(
        ("the preprocessor has %d means or deviations for %d channels"):format(#numbers, channels),
        0
      )
    end
  end
  for channel = 1, channels do
    floats[channel]:csub(steps.mean[channel] or steps.mean[1])
    floats[channel]:div(steps.deviation[channel] or steps.deviation[1])
  end
  return augments and torch.uniform() < 0.5 and require("image").hflip(floats) or floats
end

return images
