---Transforms for `dataset:map`. Images are channels x height x width, or height x width.
---
---Those that move pixels do the same to each map in the target, such as a mask.
local image = require("image")
local maps = require("rekindle.data.maps")
local options = require("rekindle.options")
local torch = require("torch")
local tree = require("torch.support.tree")

local is_map = maps.is_map

local transforms = {}

---@param caller string
---@param picture any
---@return integer height
---@return integer width
local function image_size(caller, picture)
  local dims = torch.isTensor(picture) and picture:dim()
  if dims ~= 2 and dims ~= 3 then
    local shown = dims and ("a %dD tensor"):format(dims) or torch.type(picture)
    options.fail(caller, "expected an image of 2 or 3 dimensions, got %s", shown)
  end
  return picture:size(dims - 1), picture:size(dims)
end

---Replaces each map in a target by what `move` returns.
---@param target any
---@param height integer of the image
---@param width integer
---@param move fun(map: torch.Tensor, dim: integer): torch.Tensor `dim` is that of its rows
---@return any target
---@return boolean has_map
local function move_maps(target, height, width, move)
  local has_map = false
  local moved = tree.map(function(leaf)
    if not is_map(leaf, height, width) then return leaf end
    has_map = true
    return move(leaf, leaf:dim() - 1)
  end, target)
  return moved, has_map
end

---The slices at `position(0)` to `position(count - 1)`, which count from 0.
---@param tensor torch.Tensor
---@param dim integer
---@param count integer
---@param position fun(i: integer): number
---@return torch.Tensor
local function pick(tensor, dim, count, position)
  local indices = {}
  for i = 1, count do
    indices[i] = math.floor(position(i - 1)) + 1
  end
  return tensor:index(dim, torch.LongTensor(indices))
end

---`count` slices from `start`, which counts from 0. Beyond its edges the tensor is mirrored.
---@param tensor torch.Tensor
---@param dim integer
---@param start integer
---@param count integer
---@return torch.Tensor
local function cut_mirrored(tensor, dim, start, count)
  local size = tensor:size(dim)
  if start >= 0 and start + count <= size then return tensor:narrow(dim, start + 1, count) end
  return pick(tensor, dim, count, function(i)
    local place = (start + i) % (2 * size)
    return math.min(place, 2 * size - 1 - place)
  end)
end

---@param picture torch.Tensor
---@param pad integer
---@return torch.Tensor
local function with_zeros(picture, pad)
  local dim, sizes = picture:dim() - 1, picture:size()
  local height, width = sizes[dim], sizes[dim + 1]
  sizes[dim], sizes[dim + 1] = height + 2 * pad, width + 2 * pad
  local padded = picture.new():resize(sizes):zero()
  padded:narrow(dim, pad + 1, height):narrow(dim + 1, pad + 1, width):copy(picture)
  return padded
end

---@param caller string
---@param height integer
---@param width? integer
---@param pad integer
---@param place fun(slack: integer): integer how much of the slack comes before the window
---@return rekindle.Transform
local function cropper(caller, height, width, pad, place)
  options.expect(caller, "the height", height, options.count)
  local columns = options.expect(caller, "the width", width or height, options.count)
  options.expect(caller, "the padding", pad, options.whole)
  return maps.mover(function(picture, target)
    local full_height, full_width = image_size(caller, picture)
    local slack_height, slack_width = full_height + 2 * pad - height, full_width + 2 * pad - columns
    if math.min(slack_height, slack_width) < 0 then
      local message = "cannot cut %dx%d from an image of %dx%d"
      options.fail(caller, message, height, columns, full_height, full_width)
    end
    local top, left = place(slack_height) - pad, place(slack_width) - pad

    local function cut(tensor, dim)
      local function scaled(pixels)
        local length = pixels * tensor:size(dim) / full_height
        if length % 1 == 0 then return length end
        local message = "the window splits the pixels of a target of %dx%d: scale it to the image's"
        return options.fail(caller, message .. " size", tensor:size(dim), tensor:size(dim + 1))
      end
      local rows = cut_mirrored(tensor, dim, scaled(top), scaled(height))
      return cut_mirrored(rows, dim + 1, scaled(left), scaled(columns))
    end
    -- Nothing says which label belongs to zeros, so an image that has a map is mirrored with it.
    local moved, has_map = move_maps(target, full_height, full_width, cut)
    local dim = picture:dim() - 1
    if has_map or pad == 0 then return cut(picture, dim), moved end
    local rows = with_zeros(picture, pad):narrow(dim, pad + top + 1, height)
    return rows:narrow(dim + 1, pad + left + 1, columns), moved
  end)
end

---Cuts a window at a random place.
---@param height integer
---@param width? integer the height by default
---@param pad? integer zeros to add on each side first
---@return rekindle.Transform
function transforms.crop(height, width, pad)
  return cropper("data.crop", height, width, pad or 0, function(slack)
    return torch.random(0, slack)
  end)
end

---Cuts the window in the middle.
---@param height integer
---@param width? integer the height by default
---@return rekindle.Transform
function transforms.centerCrop(height, width)
  return cropper("data.centerCrop", height, width, 0, function(slack)
    return math.floor(slack / 2)
  end)
end

---Takes the pixel nearest to where image.scale samples: it enlarges with the corners aligned, and
---shrinks by averaging areas.
---@param tensor torch.Tensor
---@param dim integer
---@param size integer
---@return torch.Tensor
local function scale_nearest(tensor, dim, size)
  local old = tensor:size(dim)
  return pick(tensor, dim, size, function(i)
    return size > old and i * (old - 1) / (size - 1) + 0.5 or (i + 0.5) * old / size
  end)
end

---Scales to a height and a width, or with one number, so that the shorter side has that length.
---@param height integer
---@param width? integer
---@return rekindle.Transform
function transforms.scale(height, width)
  options.expect("data.scale", "the height", height, options.count)
  options.expect("data.scale", "the width", width or height, options.count)
  return maps.mover(function(picture, target)
    local old_height, old_width = image_size("data.scale", picture)
    local scaled = width and image.scale(picture, width, height)
      or image.scale(picture, "^" .. height)
    local new_height, new_width = image_size("data.scale", scaled)
    local moved = move_maps(target, old_height, old_width, function(map, dim)
      local rows = math.ceil(new_height * map:size(dim) / old_height)
      local columns = math.ceil(new_width * map:size(dim) / old_height)
      -- Whole numbers are labels, which a blend would turn into other labels.
      if map:long():typeAs(map):equal(map) then
        return scale_nearest(scale_nearest(map, dim, rows), dim + 1, columns)
      end
      local planes, sizes = map:contiguous():view(-1, map:size(dim), map:size(dim + 1)), map:size()
      sizes[dim], sizes[dim + 1] = rows, columns
      return image.scale(planes, columns, rows):view(sizes)
    end)
    return scaled, moved
  end)
end

---@param tensor torch.Tensor
---@param dim integer that of its rows
---@return torch.Tensor
local function mirrored(tensor, dim)
  return tensor:index(dim + 1, torch.LongTensor():range(tensor:size(dim + 1), 1, -1))
end

---Mirrors left and right, at random.
---@param probability? number 0.5 by default
---@return rekindle.Transform
function transforms.flip(probability)
  local chance = options.expect("data.flip", "the probability", probability or 0.5, options.amount)
  return maps.mover(function(picture, target)
    if not torch.isTensor(picture) then image_size("data.flip", picture) end
    if torch.uniform() >= chance then return picture, target end
    local flipped = image.hflip(picture)
    local height, width = picture:size(picture:dim() - 1), picture:size(picture:dim())
    return flipped, (move_maps(target, height, width, mirrored))
  end)
end

---@param name string
---@param numbers any
---@return torch.Tensor
local function as_vector(name, numbers)
  if torch.isTensor(numbers) then return numbers:double():clone():view(-1) end
  options.expect("data.normalize", name, numbers, options.either(options.number, options.table))
  return torch.DoubleTensor(type(numbers) == "number" and { numbers } or numbers)
end

---Subtracts a mean and divides by a deviation: one of each, or one for each slice of the first
---dimension, such as a channel or a column.
---@param mean number|number[]|torch.Tensor
---@param deviation number|number[]|torch.Tensor
---@return rekindle.Transform
function transforms.normalize(mean, deviation)
  local means, deviations = as_vector("the mean", mean), as_vector("the deviation", deviation)
  options.expect("data.normalize", "each deviation", deviations:min(), options.positive)

  local function spread(numbers, input)
    local count, sizes = numbers:nElement(), input:size():fill(1)
    if count ~= 1 and count ~= input:size(1) then
      options.fail("data.normalize", "got %d numbers for %d channels", count, input:size(1))
    end
    sizes[1] = count
    return numbers:typeAs(input):view(sizes):expandAs(input)
  end
  return function(input)
    return input:csub(spread(means, input)):cdiv(spread(deviations, input))
  end
end

return transforms
