---Reductions along one dimension, which is negative to count from the end. Given `nInputDims`, it
---counts within one sample of that many dimensions.
local check = require("nn.check")
local define = require("nn.define")

---The sum along a dimension.
---Shapes: `*` -> the same, without `dimension`
---@class nn.Sum: nn.Module
local Sum, Module = define("nn.Sum", "nn.Module", "Sum")
Sum.__is_linear = true
Sum._getPositiveDimension = check.own_dimension

---@param dimension? integer 1 by default
---@param nInputDims? integer
---@param sizeAverage? boolean whether to divide by the dimension's size
---@param squeeze? boolean whether to remove the dimension; true by default
function Sum:__init(dimension, nInputDims, sizeAverage, squeeze)
  Module.__init(self)
  self.dimension, self.nInputDims = dimension or 1, nInputDims
  self.sizeAverage = sizeAverage or false
  self.squeeze = squeeze ~= false
end

---@type onnx.Converter
function Sum:__onnx(call)
  local op = self.sizeAverage and "ReduceMean" or "ReduceSum"
  return call.reduce(op, { check.own_dimension(self, call.input) - 1 })
end

---The mean along a dimension.
---Shapes: `*` -> the same, without `dimension`
---@class nn.Mean: nn.Sum
local Mean = define("nn.Mean", "nn.Sum")

Mean.sizeAverage = true -- for files from before that field

---@param dimension? integer 1 by default
---@param nInputDims? integer
function Mean:__init(dimension, nInputDims)
  Sum.__init(self, dimension, nInputDims, true)
end

---The largest element along a dimension. The first of equals takes the gradient.
---Shapes: `*` -> the same, without `dimension`
---@class nn.Max: nn.Module
local Max = define("nn.Max", "nn.Module", "Max")
Max._getPositiveDimension = check.own_dimension

---@param dimension? integer 1 by default
---@param nInputDims? integer
function Max:__init(dimension, nInputDims)
  Module.__init(self)
  self.dimension, self.nInputDims = dimension or 1, nInputDims
end

---@type onnx.Converter
function Max:__onnx(call)
  return call.reduce("ReduceMax", { check.own_dimension(self, call.input) - 1 })
end

---The smallest element along a dimension.
---Shapes: `*` -> the same, without `dimension`
---@class nn.Min: nn.Module
local Min = define("nn.Min", "nn.Module", "Min")
Min._getPositiveDimension = check.own_dimension

Min.__init = Max.__init

---@type onnx.Converter
function Min:__onnx(call)
  return call.reduce("ReduceMin", { check.own_dimension(self, call.input) - 1 })
end
