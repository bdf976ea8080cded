---The softmax family.
local check = require("nn.check")
local define = require("nn.define")

---@param module nn.Module
---@param input torch.Tensor
---@return integer dim of the classes, from 1
local function class_dim(module, input)
  local given = module.classDim or (2 - input:dim() % 2)
  return given < 0 and input:dim() + given + 1 or given
end

---@type nn.ArgumentRules
local TAKES_DIM = {
  extra_name = "dim",
  extra = function(module, dim, name)
    if not (name and type(dim) == "number") then return false end
    check.that(module, dim % 1 == 0 and dim ~= 0, "a dimension from 1, or -1 for the last", dim)
    module.classDim = dim
    return true
  end,
}

---@param name string
---@param layer "SoftMax"|"LogSoftMax"|"SoftMin"
---@param rules? nn.ArgumentRules
local function define_softmax(name, layer, rules)
  local class, is_log = define(name, "nn.Module", layer), layer == "LogSoftMax"
  local negates = layer == "SoftMin"
  class.__arguments = rules

  ---@type autograd.LayerRule
  function class:__functional(F, x)
    local normalize = is_log and F.logSoftMax or F.softMax
    return normalize(negates and F.ops.neg(x) or x, class_dim(self, F.plain(x)))
  end

  ---@type onnx.Converter
  function class:__onnx(call)
    local x = negates and call.graph:add("Neg", { call.x }) or call.x
    local axis = class_dim(self, call.input) - 1
    return call.graph:add(is_log and "LogSoftmax" or "Softmax", { x, axis = axis })
  end
end

---`nn.SoftMax([dim])` is `exp(x) / sum(exp(x))` along `dim`, which counts from the end if negative.
---By default that is the first dimension of a 1D or 3D input, and the second of a 2D or 4D one.
---Shapes: 1 to 4 dimensions, or any number with `dim` -> the same
---@class nn.SoftMax: nn.Module
define_softmax("nn.SoftMax", "SoftMax", TAKES_DIM)

---`nn.LogSoftMax([dim])` is the logarithm of SoftMax, computed without overflow.
---Shapes: 1 to 4 dimensions, or any number with `dim` -> the same
---@class nn.LogSoftMax: nn.Module
define_softmax("nn.LogSoftMax", "LogSoftMax", TAKES_DIM)

---`nn.SoftMin([dim])` is SoftMax of `-x`.
---Shapes: 1 to 4 dimensions, or any number with `dim` -> the same
---@class nn.SoftMin: nn.Module
define_softmax("nn.SoftMin", "SoftMin", TAKES_DIM)

---SoftMax over the channels at each pixel.
---Shapes: `[N x] C x H x W` -> the same
---@class nn.SpatialSoftMax: nn.Module
define_softmax("nn.SpatialSoftMax", "SoftMax")

---LogSoftMax over the channels at each pixel.
---Shapes: `[N x] C x H x W` -> the same
---@class nn.SpatialLogSoftMax: nn.Module
define_softmax("nn.SpatialLogSoftMax", "LogSoftMax")
