---Padding and resampling.
local layout = require("onnx.import.layout")
local nn = require("nn")
local refuse = require("onnx.import.refuse")
local sizes = require("onnx.import.sizes")
local tablex = require("pl.tablex")

---@type onnx.Rules
local rules = {}

function rules.Pad(g, node, x, pads, value, axes)
  local mode = node:choice("mode", { "constant", "edge", "reflect", "wrap" })
  local dims = axes and layout.dims(g:numbers(axes, "axes"), #x.shape) or tablex.range(1, #x.shape)
  pads, value = g:list(pads) or node:ints("pads"), value and g:list(value)[1] or node:float("value")
  if #pads ~= 2 * #dims then refuse("it has %d pads for %d axes", #pads, #dims) end
  for i, dim in ipairs(dims) do
    local before, after = pads[i], pads[i + #dims]
    if mode ~= "wrap" then
      x = layout.pad(g, x, dim, before, after, mode, value)
    elseif not (tonumber(before) and tonumber(after)) then
      refuse("its pads must be constant")
    else
      local tail = layout.slice(g, x, dim, x.shape[dim] - before, before)
      x = layout.join(g, { tail, x, layout.slice(g, x, dim, 0, after) }, dim)
    end
  end
  return x
end

---@param node onnx.Node
---@return table options for nn.Interpolate
local function options_of(node)
  node:ignore("extrapolation_value") -- It is for "tf_crop_and_resize".
  node:choice("keep_aspect_ratio_policy", { "stretch" })
  return {
    mode = node:string("mode", "nearest"),
    coordinates = node:string("coordinate_transformation_mode"),
    rounding = node:string("nearest_mode"),
    cubicCoefficient = node:float("cubic_coeff_a"),
    antialias = node:flag("antialias"),
    excludeOutside = node:flag("exclude_outside"),
  }
end

---Whether each pixel of a batch of images is repeated as often in both directions.
---@param options table
---@param scales number[]
---@return boolean
local function repeats_pixels(options, scales)
  local scale = tonumber(scales[3]) or 0
  return options.mode == "nearest"
    and options.coordinates == "asymmetric"
    and options.rounding == "floor"
    and scale >= 1
    and scale % 1 == 0
    and layout.equal(scales, { 1, 1, scale, scale })
end

function rules.Resize(g, node, x, _, scales, targets)
  local options, axes = options_of(node), node:ints("axes")
  local dims = axes and layout.dims(axes, #x.shape) or tablex.range(1, #x.shape)
  scales, targets = g:list(scales) or {}, g:list(targets) or {}
  if #scales + #targets ~= #dims then refuse("it needs a scale or a size for each axis") end
  if not axes and repeats_pixels(options, scales) then
    local shape = { x.shape[1], x.shape[2], x.shape[3] * scales[3], x.shape[4] * scales[3] }
    return g:call(nn.SpatialUpSamplingNearest(scales[3]), { x }, shape)
  end
  for i, dim in ipairs(dims) do
    local size, scale = targets[i], scales[i]
    if scale then
      size = tonumber(scale) and scale % 1 == 0 and x.shape[dim] * scale
        or sizes.apply("floor", { sizes.apply("float", { x.shape[dim] * scale }) }, 1)
    end
    if size ~= x.shape[dim] or (scale or 1) ~= 1 then
      local how = { settings = { size = size, scale = scale }, cost = math.huge }
      x = g:call(nn.Interpolate(dim, 1, options), { x }, layout.resized(x, dim, size), nil, how)
    end
  end
  return x
end

return rules
