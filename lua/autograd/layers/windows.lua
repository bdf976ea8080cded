---Convolution and max pooling, to any order. Each runs the layer's own kernels on a copy of the
---module, so that calls keep no state in it.
local box = require("autograd.core.box")
local buffers = require("autograd.core.buffers")
local indexing = require("autograd.rules.indexing")
local shapes = require("autograd.rules.shapes")

local apply, plain = box.apply, box.plain

local windows = {}

---A module with the same settings, no parameters, and results of its own.
---@param module nn.Module
---@param model torch.Tensor gives the type
---@return nn.Module
local function stateless_copy(module, model)
  local copy = {}
  for key, field in pairs(module) do
    if type(field) ~= "userdata" then copy[key] = field end
  end
  copy.output, copy.gradInput = model.new(), model.new()
  return setmetatable(copy, getmetatable(module))
end

-- A convolution and its two gradients are the three derivatives of one form, which is linear in
-- each of the input, the weight and the output's gradient. So each one's vjps are the other two.
-- Their settings are the module, and tensors with the shapes of the input and the weight.

---@type autograd.Op, autograd.Op, autograd.Op
local output, grad_input, grad_weight =
  { name = "convolution", needs = { { 2 }, { 1 }, {} } },
  { name = "convolution gradInput", bilinear = true, needs = { { 2 }, { 1 } } },
  { name = "convolution gradWeight", bilinear = true, needs = { { 2 }, { 1 } } }

function output.compute(args, settings)
  local layer = stateless_copy(settings.module, args[1])
  layer.weight, layer.bias = args[2], args[3]
  return layer:updateOutput(args[1])
end

function output.vjp(g, k, args, settings)
  if k == 1 then return apply(grad_input, { g, args[2] }, settings) end
  if k == 2 then return apply(grad_weight, { args[1], g }, settings) end
  local sizes = plain(g):size():fill(1)
  sizes[#sizes - settings.axes] = plain(args[3]):nElement()
  return shapes.fit(shapes.fit(g, plain(args[3]):contiguous():view(sizes)), args[3])
end

function grad_input.compute(args, settings)
  local layer = stateless_copy(settings.module, settings.input)
  layer.weight = args[2]
  return layer:updateGradInput(settings.input, args[1])
end

function grad_input.vjp(g, k, args, settings)
  return apply(k == 1 and output or grad_weight, { g, args[3 - k] }, settings)
end

function grad_weight.compute(args, settings)
  local layer = stateless_copy(settings.module, settings.input)
  layer.weight, layer.gradWeight = settings.weight, buffers.zeros(settings.weight)
  layer:accGradParameters(args[1], args[2], 1)
  return layer.gradWeight
end

function grad_weight.vjp(g, k, args, settings)
  return apply(k == 1 and grad_input or output, { args[3 - k], g }, settings)
end

---@param module nn.Module
---@param x autograd.Value
---@param weight autograd.Value
---@param bias autograd.Value?
---@param axes integer how many dimensions follow that of the planes
---@return autograd.Value
function windows.convolve(module, x, weight, bias, axes)
  local settings = { module = module, input = plain(x), weight = plain(weight), axes = axes }
  return apply(output, { x, weight, bias }, settings)
end

---Its settings are a copy of the module, which keeps the indices that won, and the number of axes.
---@type autograd.Op, autograd.Op
local pool, unpool =
  { name = "max pooling", needs = { {} } }, { name = "max unpooling", linear = 1 }

function pool.compute(args, settings)
  settings.input, settings.layer = args[1], stateless_copy(settings.module, args[1])
  local y, module = settings.layer:updateOutput(args[1]), settings.module
  for _, field in ipairs({ "itime", "iheight", "iwidth" }) do -- what an unpooling reads
    module[field] = settings.layer[field]
  end
  if module.iwidth then module.indices = settings.layer.indices:clone() end
  return y
end

function pool.vjp(g, _, _, settings)
  return apply(unpool, { g }, settings)
end

function unpool.compute(args, settings)
  settings.layer.gradInput = settings.input.new()
  return settings.layer:updateGradInput(settings.input, args[1])
end

function unpool.vjp(g, _, args, settings)
  local indices = settings.layer.indices
  if settings.axes == 0 then return indexing.gather(g, indices:dim() - 1, indices) end
  local planes = 1
  for d = 1, indices:dim() - settings.axes do
    planes = planes * indices:size(d)
  end
  local won = indexing.gather(shapes.reshape(g, { planes, -1 }), 2, indices:view(planes, -1))
  return shapes.fit(won, args[1])
end

---@param module nn.Module
---@param x autograd.Value
---@param axes integer how many dimensions follow that of the planes
---@return autograd.Value
function windows.pool(module, x, axes)
  return apply(pool, { x }, { module = module, axes = axes })
end

---A copy of an unpooling that keeps the indices which its pooling has now.
---@param module nn.Module
---@param model torch.Tensor gives the type
---@return nn.Module
function windows.unpooling(module, model)
  local copy, indices = stateless_copy(module, model), module.pooling.indices
  copy.pooling = stateless_copy(module.pooling, model)
  copy.pooling.indices = indices and indices:clone()
  return copy
end

return windows
