---Converters of convolution, pooling, padding and upsampling.
local torch = require("torch")

---@type table<string, onnx.Converter> by the names of classes
local convert = {}

---One setting for each axis, from the outermost.
---@param module table
---@param prefix string
---@param default? integer
---@return integer[]
local function setting(module, prefix, default)
  local values = {}
  for _, axis in ipairs({ "T", "H", "W" }) do
    if module["k" .. axis] then
      values[#values + 1] = math.floor(module[prefix .. axis] or default or 0)
    end
  end
  return values
end

---@param first integer[]
---@param second integer[]
---@return integer[]
local function joined(first, second)
  return table.move(second, 1, #second, #first + 1, { unpack(first) })
end

---Lets a converter assume batch x channels x axes, as ONNX does.
---@param converter fun(call: onnx.Call, x: string): string
---@return onnx.Converter
local function batched(converter)
  return function(call)
    local graph, x, module = call.graph, call.x, call.module
    if not torch.isTensor(call.input) then error("it is given the size of its output", 0) end
    local temporal = module.kW and not module.kH
    local single = call.input:dim() == (temporal and 2 or module.kT and 4 or 3)
    if single then x = graph:add("Unsqueeze", { x, { 0 } }) end
    if temporal then x = graph:add("Transpose", { x, perm = { 0, 2, 1 } }) end
    x = converter(call, x)
    if temporal then x = graph:add("Transpose", { x, perm = { 0, 2, 1 } }) end
    return single and graph:add("Squeeze", { x, { 0 } }) or x
  end
end

---@param module table
---@param x string
---@return table arguments
local function convolution(module, x)
  local sizes, pads, filters =
    setting(module, "k"), setting(module, "pad", 0), module.weight:size(1)
  local weight = module.kH and module.weight:view(filters, -1, unpack(sizes))
    or module.weight:view(filters, module.kW, -1):transpose(2, 3)
  return {
    x,
    weight,
    module.bias,
    group = module.groups or 1,
    strides = setting(module, "d", 1),
    dilations = setting(module, "dilation", 1),
    pads = joined(pads, pads),
  }
end

local PLAIN = "TemporalConvolution SpatialConvolution SpatialConvolutionMM VolumetricConvolution"
convert[PLAIN] = batched(function(call, x)
  return call.graph:add("Conv", convolution(call.module, x))
end)

convert["SpatialFullConvolution VolumetricFullConvolution"] = batched(function(call, x)
  local arguments = convolution(call.module, x)
  arguments.output_padding = setting(call.module, "adj", 0)
  return call.graph:add("ConvTranspose", arguments)
end)

---The arguments of a pooling. Runtimes disagree on rounding up, so the last window is made to fit
---by more padding at the end.
---@param call onnx.Call
---@param x string
---@param padded boolean whether `x` has the module's own padding already
---@return table arguments
local function pooling(call, x, padded)
  local module = call.module
  local sizes, steps, pads =
    setting(module, "k"), setting(module, "d", 1), setting(module, "pad", 0)
  local before, after = {}, {}
  for a, dilation in ipairs(setting(module, "dilation", 1)) do
    local dim = call.input:dim() - #sizes + a - (module.kH and 0 or 1)
    local reach = (call.output:size(dim) - 1) * steps[a] + (sizes[a] - 1) * dilation + 1
    before[a] = padded and 0 or pads[a]
    local overhang = module.ceil_mode and reach - call.input:size(dim) - 2 * pads[a] or 0
    after[a] = before[a] + math.max(overhang, 0)
  end
  return { x, kernel_shape = sizes, strides = steps, pads = joined(before, after) }
end

---Runtimes refuse padding as wide as the window, which a dilated one may need. It is added first.
convert["TemporalMaxPooling SpatialMaxPooling VolumetricMaxPooling"] = batched(function(call, x)
  local arguments = pooling(call, x, false)
  local pads, axes = arguments.pads, #arguments.kernel_shape
  arguments.dilations = setting(call.module, "dilation", 1)
  if math.max(unpack(pads)) >= math.min(unpack(arguments.kernel_shape)) then
    local all = joined({ 0, 0, unpack(pads, 1, axes) }, { 0, 0, unpack(pads, axes + 1) })
    arguments[1], arguments.pads = call.graph:add("Pad", { x, all, -math.huge }), nil
  end
  return call.graph:add("MaxPool", arguments)
end)

convert["SpatialAveragePooling VolumetricAveragePooling"] = batched(function(call, x)
  local graph, module = call.graph, call.module
  local pads, counted =
    joined({ 0, 0 }, setting(module, "pad", 0)), module.count_include_pad ~= false
  if counted and math.max(unpack(pads)) > 0 then
    -- Two steps, so that no runtime merges this padding, which counts, with the one that does not.
    x = graph:add("Mul", { graph:add("Pad", { x, joined(pads, pads) }), 1 })
  end
  x = graph:add("AveragePool", pooling(call, x, counted))
  if module.divide ~= false then return x end
  return graph:add("Mul", { x, torch.Tensor(setting(module, "k")):prod() })
end)

for class, op in pairs({
  SpatialAdaptiveMaxPooling = "MaxPool",
  SpatialAdaptiveAveragePooling = "AveragePool",
}) do
  convert[class] = batched(function(call, x)
    local input, module = call.input, call.module
    local cell = { input:size(input:dim() - 1) / module.H, input:size(input:dim()) / module.W }
    if cell[1] % 1 + cell[2] % 1 > 0 then error("its cells differ in size", 0) end
    return call.graph:add(op, { x, kernel_shape = cell, strides = cell })
  end)
end

convert.SpatialCrossMapLRN = batched(function(call, x)
  local module = call.module
  if module.size % 2 == 0 then error("runtimes take only an odd size", 0) end
  local alpha, beta, bias = { real = module.alpha }, { real = module.beta }, { real = module.k }
  return call.graph:add("LRN", { x, size = module.size, alpha = alpha, beta = beta, bias = bias })
end)

for class, mode in pairs({
  SpatialZeroPadding = "constant",
  SpatialReflectionPadding = "reflect",
  SpatialReplicationPadding = "edge",
}) do
  convert[class] = batched(function(call, x)
    local m = call.module
    return call.graph:add(
      "Pad",
      { x, { 0, 0, m.pad_t, m.pad_l, 0, 0, m.pad_b, m.pad_r }, mode = mode }
    )
  end)
end

convert["SpatialUpSamplingNearest SpatialUpSamplingBilinear UpSampling"] = batched(function(call, x)
  local linear = call.module.mode == "linear"
    or torch.isTypeOf(call.module, "nn.SpatialUpSamplingBilinear")
  local graph, sizes = call.graph, call.output:size():totable()
  local lead = graph:slice(graph:add("Shape", { x }), 0, 1, 2)
  return graph:add("Resize", {
    x,
    "",
    "",
    graph:add("Concat", { lead, { unpack(sizes, math.min(3, #sizes - 1)) }, axis = 0 }),
    mode = linear and "linear" or "nearest",
    nearest_mode = "floor",
    coordinate_transformation_mode = linear and "align_corners" or "asymmetric",
  })
end)

convert.PixelShuffle = batched(function(call, x)
  return call.graph:add("DepthToSpace", { x, blocksize = call.module.upscaleFactor, mode = "CRD" })
end)

return convert
