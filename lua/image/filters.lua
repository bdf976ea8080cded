---Kernels, and filtering with them.
local args = require("image.args")
local sys = require("sys")
local torch = require("torch")

---@class image
local image = require("image.package")

local LINE = { "size", "sigma", "amplitude", "normalize", "mean", "tensor" }
local PLANE = sys.split(
  "size sigma amplitude normalize width height sigma_horz sigma_vert mean_horz mean_vert tensor",
  " "
)

---Half the squared distance of each cell from the mean, in deviations.
---@param size integer
---@param sigma number as a fraction of the size
---@param mean? number the same
---@return torch.Tensor
local function exponents(size, sigma, mean)
  local distances = torch.DoubleTensor():range(1, size):add(-(mean or 0.5) * size - 0.5)
  return distances:div(sigma * size):pow(2):div(2)
end

---@param given table<string, any>
---@param default_sigma number
---@return torch.Tensor
local function plane_exponents(given, default_sigma)
  local size, sigma = given.size or 3, given.sigma or default_sigma
  local height, width = given.height or size, given.width or size
  if given.tensor then
    height, width = args.image_size("gaussian", given.tensor)
  end
  local down = exponents(height, given.sigma_vert or sigma, given.mean_vert)
  local across = exponents(width, given.sigma_horz or sigma, given.mean_horz)
  return down:view(-1, 1):repeatTensor(1, across:size(1)):add(across:repeatTensor(down:size(1), 1))
end

---@param given table<string, any>
---@param values torch.Tensor
---@return torch.Tensor
local function finish_kernel(given, values)
  values:mul(given.normalize and 1 / values:sum() or given.amplitude or 1)
  if torch.type(given.tensor) == "torch.ByteTensor" then values:round():clamp(0, 255) end
  return (given.tensor or torch.Tensor(values:size())):copy(values)
end

---A Gaussian kernel. The arguments, in order or by name: size (3), sigma (0.25), amplitude (1),
---normalize, width, height, sigma_horz, sigma_vert, mean_horz (0.5), mean_vert (0.5), and a tensor
---to fill. Deviations and means are fractions of the size.
---@param ... any
---@return torch.Tensor
function image.gaussian(...)
  local given = args.named(PLANE, ...)
  return finish_kernel(given, plane_exponents(given, 0.25):neg():exp())
end

---Like `image.gaussian`, as a vector: size, sigma, amplitude, normalize, mean, tensor.
---@param ... any
---@return torch.Tensor
function image.gaussian1D(...)
  local given = args.named(LINE, ...)
  local size = given.tensor and given.tensor:nElement() or given.size or 3
  return finish_kernel(given, exponents(size, given.sigma or 0.25, given.mean):neg():exp())
end

---A Laplacian of a Gaussian, with the arguments of `image.gaussian`; sigma is 0.1 by default.
---@param ... any
---@return torch.Tensor
function image.laplacian(...)
  local given = args.named(PLANE, ...)
  local power = plane_exponents(given, 0.1):neg()
  return finish_kernel(given, torch.exp(power):cmul(power:add(1)))
end

---The centre crop of `larger` that has the height and width of `smaller`.
---@param larger torch.Tensor
---@param smaller torch.Tensor
---@param round? fun(x: number): number rounds the offset; `math.floor` by default
---@return torch.Tensor view
local function centre_crop(larger, smaller, round)
  for back = 0, 1 do
    local dim, size = larger:dim() - back, smaller:size(smaller:dim() - back)
    larger = larger:narrow(dim, (round or math.floor)((larger:size(dim) - size) / 2) + 1, size)
  end
  return larger
end

---`convolve([dst,] src, kernel, [mode])` convolves each channel. `mode` is "valid" (the default),
---"full" or "same".
---@param ... any
---@return torch.Tensor
function image.convolve(...)
  local dst, src, kernel, mode = args.split("convolve", 2, ...)
  local extent = args.choose("convolve", mode or "valid", { valid = "V", full = "F", same = "F" })
  if src:dim() == 3 and kernel:dim() == 2 then kernel = kernel:repeatTensor(src:size(1), 1, 1) end
  local result = torch.conv2(src, kernel:typeAs(src), extent)
  if mode == "same" then result = centre_crop(result, src) end
  return (dst or src.new()):resize(result:size()):copy(result)
end

---`gaussianpyramid([dst,] src, scales)` gives a list of scaled copies, each taken from the one
---before it after a blur.
---@param ... any
---@return torch.Tensor[]
function image.gaussianpyramid(...)
  local levels, src, scales = ...
  if torch.isTensor(levels) then
    levels, src, scales = {}, levels, src
  end
  local height, width = args.image_size("gaussianpyramid", src)
  args.expect("gaussianpyramid", type(scales) == "table", "a list of scales", scales)
  local blur, previous = image.gaussian({ normalize = true }), src
  for i, scale in ipairs(scales) do
    local level = image.scale(previous, width * scale, height * scale, "simple")
    levels[i] = levels[i] and levels[i]:resize(level:size()):copy(level) or level
    previous = image.convolve(level:double(), blur, "same"):typeAs(src)
  end
  return levels
end

---Local contrast normalisation of a grey image, which shrinks by the kernel's size less 1.
---@param src torch.Tensor
---@param kernel? torch.Tensor a 9x9 Gaussian by default
---@return torch.Tensor double
function image.lcn(src, kernel)
  local height, width = args.image_size("lcn", src)
  args.expect("lcn", src:nElement() == height * width, "a grey image", src)
  kernel = kernel or image.gaussian({ size = 9, sigma = 1.591 / 9, normalize = true })
  local standard = torch.DoubleTensor(height, width):copy(src)
  standard:add(-standard:mean()):div(standard:std())
  local mean = image.convolve(standard, kernel)
  local variance = image.convolve(torch.pow(standard, 2), kernel):addcmul(-1, mean, mean)
  return (centre_crop(standard, mean, math.ceil) - mean):cdiv(variance:cmax(1):sqrt())
end

---For each pixel of a binary image, how many ones the kernel covers there.
---@param name string
---@param src torch.Tensor
---@param kernel torch.Tensor
---@param outside number
---@param filter function torch.conv2 or torch.xcorr2
---@return torch.Tensor
local function count_covered(name, src, kernel, outside, filter)
  args.expect(name, torch.isTensor(src) and src:dim() == 2, "an image of 2 dimensions", src)
  local odd = kernel:dim() == 2 and kernel:nElement() % 2 == 1
  args.expect(name, odd, "a kernel of odd height and width", kernel)
  local padded =
    torch.DoubleTensor(src:size(1) + kernel:size(1) - 1, src:size(2) + kernel:size(2) - 1)
  centre_crop(padded:fill(outside), src):copy(src)
  return filter(padded, kernel:double())
end

---Erodes an image of zeros and ones.
---@param src torch.Tensor
---@param kernel? torch.Tensor 3x3 ones by default
---@param outside? number the value beyond the edges, 1 by default
---@return torch.Tensor
function image.erode(src, kernel, outside)
  kernel = kernel or torch.ones(3, 3)
  return count_covered("erode", src, kernel, outside or 1, torch.conv2):eq(kernel:sum()):typeAs(src)
end

---Dilates an image of zeros and ones.
---@param src torch.Tensor
---@param kernel? torch.Tensor 3x3 ones by default
---@param outside? number the value beyond the edges, 0 by default
---@return torch.Tensor
function image.dilate(src, kernel, outside)
  kernel = kernel or torch.ones(3, 3)
  return count_covered("dilate", src, kernel, outside or 0, torch.xcorr2):gt(0):typeAs(src)
end
