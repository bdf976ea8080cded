---Convolutions and poolings, over one to three axes. A sequence runs as an image of one row.
local Builder = require("onnx.import.Builder")
local arithmetic = require("onnx.import.arithmetic")
local layout = require("onnx.import.layout")
local nn = require("nn")
local refuse = require("onnx.import.refuse")
local sizes = require("onnx.import.sizes")
local tablex = require("pl.tablex")
local tensors = require("onnx.import.tensors")

---@type onnx.Rules
local rules = {}

---One axis of a sliding window.
---@class onnx.Axis
---@field name string as in Torch7's fields: "T", "H" or "W"
---@field dim integer
---@field index integer in the attributes; 0 for the row that a sequence is given
---@field size onnx.Extent of the input
---@field k integer
---@field step integer
---@field dilation integer
---@field span integer from the window's first element to its last
---@field before onnx.Extent
---@field after onnx.Extent

---@param g onnx.Builder
---@param x onnx.Value
---@return onnx.Value
local function as_image(g, x)
  return #x.shape == 3 and layout.reshape(g, x, layout.spliced(x.shape, 3, 2, { 1 })) or x
end

---@param g onnx.Builder
---@param y onnx.Value
---@param x onnx.Value the node's input
---@return onnx.Value
local function like_input(g, y, x)
  return #x.shape == 3 and layout.reshape(g, y, layout.resized(y, 3)) or y
end

---Divides the padding of "SAME_UPPER" or "SAME_LOWER" between the ends.
---@param axis onnx.Axis
---@param total onnx.Extent
---@param mode string
local function share_padding(axis, total, mode)
  axis.before = mode == "SAME_UPPER" and sizes.divide(total, 2) or total - sizes.divide(total, 2)
  axis.after = total - axis.before
end

---@param node onnx.Node
---@param x onnx.Value
---@param kernel? integer[] if the weight gives it
---@return onnx.Axis[] axes of `as_image(x)`
---@return string? mode if the padding keeps the size
local function axes_of(node, x, kernel)
  local count, axes = #x.shape - 2, {}
  local given = node:ints("kernel_shape", kernel)
  if count < 1 or count > 3 then refuse("only 1 to 3 spatial axes are supported") end
  if #given ~= count or kernel and not layout.equal(given, kernel) then
    refuse("its kernel does not fit")
  end
  local mode = node:choice("auto_pad", { "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER" })
  local steps, dilations, pads =
    node:ints("strides", {}), node:ints("dilations", {}), node:ints("pads", {})
  for i = count == 1 and 0 or 1, count do
    local axis = { name = ({ "W", "H", "T" })[count - i + 1], dim = #axes + 3, index = i }
    axis.size, axis.k, axis.step = i > 0 and x.shape[i + 2] or 1, given[i] or 1, steps[i] or 1
    axis.dilation, axis.before, axis.after =
      dilations[i] or 1, pads[i] or 0, i > 0 and pads[i + count] or 0
    if math.min(axis.k, axis.step, axis.dilation) < 1 or math.min(axis.before, axis.after) < 0 then
      refuse("its window is not valid")
    end
    axis.span = (axis.k - 1) * axis.dilation + 1
    if mode:find("SAME") then
      local covered = (sizes.divide_up(axis.size, axis.step) - 1) * axis.step + axis.span
      share_padding(axis, sizes.max(covered - axis.size, 0), mode)
    end
    table.insert(axes, axis)
  end
  return axes, mode:find("SAME") and mode or nil
end

---@param axis onnx.Axis
---@return onnx.Extent
local function window_count(axis)
  return sizes.divide(axis.size + axis.before + axis.after - axis.span, axis.step) + 1
end

---Makes a layer with the window's sizes and steps. Its weight is the caller's to give.
---@param axes onnx.Axis[]
---@param kind string such as "Convolution"
---@return table
local function layer_for(axes, kind)
  local is_dilated = false
  for _, axis in ipairs(axes) do
    is_dilated = is_dilated or axis.dilation > 1
  end
  local class =
    nn[(axes[3] and "Volumetric" or "Spatial") .. (is_dilated and "Dilated" or "") .. kind]
  if not class then refuse("dilations are not supported") end
  local module = class(unpack(tablex.new(#axes + (kind:find("Convolution") and 2 or 0), 1)))
  for _, axis in ipairs(axes) do
    module["k" .. axis.name], module["d" .. axis.name] = axis.k, axis.step
    module["dilation" .. axis.name] = is_dilated and axis.dilation or nil
  end
  return module
end

---@param g onnx.Builder
---@param node onnx.Node
---@param kind string
---@param weight onnx.Value
---@return table module
---@return onnx.Axis[]
---@return string? mode
local function convolution(g, node, kind, weight)
  local x, bias, groups = node.inputs[1], node.inputs[3], node:int("group", 1)
  if not weight.tensor then refuse("its weight must be constant") end
  local axes, mode = axes_of(node, x, { unpack(weight.shape, 3) })
  local module, outputs, inputs = layer_for(axes, kind), weight.shape[1], weight.shape[2] * groups
  if kind == "FullConvolution" then
    inputs, outputs = outputs, inputs
  end
  local fits = groups >= 1
    and weight.shape[1] % groups == 0
    and (tonumber(x.shape[2]) or inputs) == inputs
  if not fits or bias and not layout.equal(bias.shape, { outputs }) then
    refuse("its weight or its bias does not fit the channels")
  end
  module.nInputPlane, module.nOutputPlane, module.groups =
    inputs, outputs, groups > 1 and groups or nil
  return g:learn(g:learn(module, "weight", as_image(g, weight)), "bias", bias), axes, mode
end

function rules.Conv(g, node, x, weight, _)
  local module, axes = convolution(g, node, "Convolution", weight)
  local image, shape = as_image(g, x), { x.shape[1], module.nOutputPlane }
  for _, axis in ipairs(axes) do
    local even = tonumber(axis.before)
        and tonumber(axis.after)
        and math.min(axis.before, axis.after)
      or 0
    module["pad" .. axis.name], shape[axis.dim] = even, window_count(axis)
    image = layout.pad(g, image, axis.dim, axis.before - even, axis.after - even)
  end
  return like_input(g, g:call(module, { image }, shape), x)
end

---Its padding crops the output. The layer crops both ends alike, and adds `adj` at the last.
function rules.ConvTranspose(g, node, x, weight, _)
  local module, axes, mode = convolution(g, node, "FullConvolution", weight)
  local extras, targets = node:ints("output_padding", {}), node:ints("output_shape", {})
  local shape = { x.shape[1], module.nOutputPlane }
  for _, axis in ipairs(axes) do
    local extra, whole = extras[axis.index] or 0, (axis.size - 1) * axis.step + axis.span
    local target = axis.index > 0 and targets[#targets - #x.shape + 2 + axis.index]
      or mode and axis.size * axis.step
    if target then
      local total = tonumber(whole + extra - target) or refuse("output_shape needs a fixed input")
      share_padding(axis, math.max(total, 0), mode or "SAME_LOWER")
      extra = extra + math.max(-total, 0)
    end
    local even = math.min(axis.before, axis.after)
    if extra < 0 or extra >= axis.step then
      refuse("its output padding must be less than its stride")
    end
    module["pad" .. axis.name], module["adj" .. axis.name] = even, extra
    shape[axis.dim], axis.before, axis.after =
      whole + extra - 2 * even, axis.before - even, axis.after - even
  end
  local y = g:call(module, { as_image(g, x) }, shape)
  for _, axis in ipairs(axes) do
    y = layout.pad(g, y, axis.dim, -axis.before, -axis.after)
  end
  return like_input(g, y, x)
end

---@param g onnx.Builder
---@param node onnx.Node
---@param x onnx.Value
---@param kind "MaxPooling"|"AveragePooling"
---@return onnx.Value
local function pool(g, node, x, kind)
  local axes, mode = axes_of(node, x)
  local rounds_up = node:flag("ceil_mode") and not mode
  local counts_padding = kind == "AveragePooling" and node:flag("count_include_pad")
  local image, module, is_plain = as_image(g, x), layer_for(axes, kind), true
  local shape = tablex.copy(image.shape)
  for _, axis in ipairs(axes) do
    local count = window_count(axis)
    if rounds_up then -- No window starts in the padding at the end.
      count = sizes.divide_up(axis.size + axis.before + axis.after - axis.span, axis.step) + 1
      count = sizes.min(count, sizes.divide_up(axis.size + axis.before, axis.step))
    end
    shape[axis.dim] = count
    local is_even = axis.before == axis.after
      and type(axis.before) == "number"
      and 2 * axis.before <= axis.k
    is_plain = is_plain and is_even and not (rounds_up and axis.step > axis.k)
  end
  if is_plain then
    for _, axis in ipairs(axes) do
      module["pad" .. axis.name] = axis.before
    end
    module.ceil_mode = rounds_up
    if kind == "AveragePooling" then module.count_include_pad = counts_padding end
    return like_input(g, g:call(module, { image }, shape, nil, { cost = math.huge }), x)
  end

  -- The layers cannot pad like this, so it is done before them.
  local function padded_pool(input, value, outside)
    for _, axis in ipairs(axes) do
      local reach = (shape[axis.dim] - 1) * axis.step + axis.span - axis.size - axis.before
      input = layout.pad(g, input, axis.dim, axis.before, axis.after, nil, value)
      input = layout.pad(g, input, axis.dim, 0, rounds_up and reach - axis.after or 0, nil, outside)
    end
    local pooled = { input.shape[1], input.shape[2], unpack(shape, 3) }
    return g:call(layer_for(axes, kind), { input }, pooled, nil, { cost = math.huge })
  end
  if kind == "MaxPooling" then
    return like_input(g, padded_pool(image, -math.huge, -math.huge), x)
  end
  local ones = layout.expand(g, Builder.scalar(1, x.type), { 1, 1, unpack(image.shape, 3) })
  local shares = padded_pool(ones, counts_padding and 1 or 0, 0)
  return like_input(g, arithmetic.div(g, padded_pool(image, 0, 0), shares), x)
end

---Where the maximum of each window lies, counted through the whole of `x`.
---@param g onnx.Builder
---@param node onnx.Node
---@param x onnx.Value
---@param pooled onnx.Value
---@return onnx.Value
local function places_of_maxima(g, node, x, pooled)
  local axes, windows, shape = axes_of(node, x), as_image(g, x), as_image(g, pooled).shape
  local inner, taps = {}, 1
  for i = #axes, 1, -1 do -- Each axis becomes two: across the windows, and within each.
    local axis, count = axes[i], shape[axes[i].dim]
    local starts = layout.reshape(g, layout.range(g, 0, count, axis.step), { count, 1 })
    local picks = arithmetic.add(g, starts, layout.range(g, 0, axis.k, axis.dilation))
    windows = layout.pad(g, windows, axis.dim, axis.before, axis.after + axis.step, nil, -math.huge)
    windows, inner[i], taps = layout.gather(g, windows, axis.dim, picks), 2 * i + 2, taps * axis.k
  end
  local best = arithmetic.add(g, arithmetic.reduce(g, "argmax", windows, inner), -1)
  local places = layout.reshape(
    g,
    layout.range(g, 0, shape[1] * shape[2]),
    layout.spliced(tablex.new(#shape, 1), 1, 2, { shape[1], shape[2] })
  )
  for _, axis in ipairs(axes) do
    taps = taps / axis.k
    local tap = arithmetic.remainder(g, g:map(nn.Floor(), arithmetic.div(g, best, taps)), axis.k)
    local count = shape[axis.dim]
    local starts = layout.reshape(
      g,
      layout.range(g, 0 - axis.before, count, axis.step),
      { count, unpack(tablex.new(#shape - axis.dim, 1)) }
    )
    local at = arithmetic.add(
      g,
      arithmetic.mul(g, arithmetic.cast(g, tap, tensors.INT64), axis.dilation),
      starts
    )
    places = arithmetic.mul(g, places, Builder.scalar(axis.size, tensors.INT64))
    places = arithmetic.add(g, arithmetic.max(g, at, 0), places) -- Padding ties with -inf.
  end
  places = like_input(g, places, x)
  places.pooled_shape = x.shape
  return places
end

function rules.MaxPool(g, node, x)
  local y, is_by_columns = pool(g, node, x, "MaxPooling"), node:flag("storage_order")
  return y, node:is_read(2) and not is_by_columns and places_of_maxima(g, node, x, y) or nil
end

---Given an output shape, ONNX Runtime counts the indices through it, and ONNX's reference through
---the shape that the window implies. So those must be equal, unless a MaxPool settles the matter.
function rules.MaxUnpool(g, node, x, indices, output_shape)
  local axes, mode = axes_of(node, x)
  local implied, overlaps = { x.shape[1], x.shape[2] }, false
  for _, axis in ipairs(axes) do
    local size = (axis.size - 1) * axis.step + axis.span - axis.before - axis.after
    implied[#implied + 1] = axis.index > 0 and size or nil
    overlaps = overlaps or axis.span > axis.step
  end
  local shape = g:list(output_shape) or implied
  if mode or not layout.equal(indices.shape, x.shape) then
    refuse("its padding or its indices do not fit its input")
  elseif not (layout.equal(shape, implied) or layout.equal(shape, indices.pooled_shape or {})) then
    refuse("its output shape is neither the one that its window implies nor a MaxPool's input's")
  end
  local total, count = { sizes.product(shape) }, { sizes.product(x.shape) }
  local places = layout.from_one(g, layout.reshape(g, indices, count), total)
  local function scatter(values, adds)
    local zeros = layout.expand(g, Builder.scalar(0, values.type), total)
    return g:call(nn.Scatter(1, adds), { zeros, places, values }, total)
  end
  local values = layout.reshape(g, x, count)
  if overlaps then -- Of the values for one place, only the one that stays may get a gradient.
    local order = layout.range(g, 0, count[1])
    local stays = arithmetic.eq(g, layout.pick(g, scatter(order), 1, places), order)
    values = arithmetic.where(g, stays, values, Builder.scalar(0, x.type))
  end
  return layout.reshape(g, scatter(values, overlaps), shape)
end

function rules.AveragePool(g, node, x)
  return pool(g, node, x, "AveragePooling")
end

return rules
