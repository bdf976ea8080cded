---torch's convolutions and cross-correlations. The derivative of each is another of them.
local box = require("autograd.core.box")
local indexing = require("autograd.rules.indexing")
local shapes = require("autograd.rules.shapes")
local torch = require("torch")

local apply, plain = box.apply, box.plain

---@class autograd.Convolution
---@field axes integer the last so many dimensions slide
---@field convolves boolean rather than cross-correlates
---@field mode string "V" for valid, "F" for full

---@type autograd.Op
local convolve = { name = "convolution", bilinear = true, needs = { { 2 }, { 1 } } }

function convolve.compute(args, settings)
  return torch[(settings.convolves and "conv" or "xcorr") .. settings.axes](
    args[1],
    args[2],
    settings.mode
  )
end

---@param g autograd.Value
---@param kernel autograd.Value
---@param settings autograd.Convolution
---@return autograd.Value
local function vjp_input(g, kernel, settings)
  if plain(kernel):dim() == settings.axes + 2 then kernel = shapes.transpose(kernel, 1, 2) end
  local mode = settings.mode == "F" and "V" or "F"
  return apply(
    convolve,
    { g, kernel },
    { axes = settings.axes, convolves = not settings.convolves, mode = mode }
  )
end

---The gradient of one kernel for each plane of `x`, whose results have the gradient `g`.
---@param g autograd.Value
---@param x autograd.Value
---@param settings autograd.Convolution
---@return autograd.Value
local function vjp_kernels(g, x, settings)
  local full, rank = settings.mode == "F", plain(x):dim()
  local valid = { axes = settings.axes, convolves = false, mode = "V" }
  local grad = apply(convolve, full and { g, x } or { x, g }, valid)
  if settings.convolves == full then return grad end
  for dim = rank - settings.axes + 1, rank do
    grad = indexing.reversed(grad, dim)
  end
  return grad
end

function convolve.vjp(g, k, args, settings)
  local x, kernel = args[1], args[2]
  if k == 1 then return vjp_input(g, kernel, settings) end
  if plain(kernel):dim() < settings.axes + 2 then return vjp_kernels(g, x, settings) end
  local sizes, rows = plain(g):size(), {}
  sizes[1] = plain(x):size(1)
  for plane = 1, plain(g):size(1) do
    rows[plane] = vjp_kernels(shapes.expand(g:narrow(1, plane, 1), sizes), x, settings)
  end
  return shapes.fit(shapes.join(rows, 1), kernel)
end

---Makes `conv2`, `xcorr2`, `conv3` or `xcorr3`.
---@param axes integer
---@param convolves boolean
---@return fun(x: autograd.Value, kernel: autograd.Value, mode: string?): autograd.Value
return function(axes, convolves)
  return function(x, kernel, mode)
    return apply(
      convolve,
      { x, kernel },
      { axes = axes, convolves = convolves, mode = mode or "V" }
    )
  end
end
