---Layers that make values without reading any. In a DAG, those that need no input at all need no
---predecessor.
local check = require("nn.check")
local common = require("nn.reshaping.common")
local describe = require("nn.describe")
local torch = require("torch")
local values = require("nn.values")

local Module = torch.getmetatable("nn.Module")

---Outputs its weight, whatever the input: a learned tensor, such as a class token.
---Shapes: any value, or none -> that of the weight
---@class nn.Parameter: nn.Module
local Parameter = common.define("nn.Parameter", {})
Parameter.__is_source, Parameter.updateGradInput = true, common.no_gradient

---@param weight torch.Tensor its first value, which is copied
function Parameter:__init(weight)
  Module.__init(self)
  check.that(self, check.tensor(self, weight, "the weight"):dim() > 0, "some elements", weight)
  self.weight = torch.Tensor(weight:size()):copy(weight)
  self.gradWeight = self.weight:clone():zero()
end

---@return torch.Tensor
function Parameter:updateOutput()
  self.output = values.copy(self.output, self.weight)
  return self.output
end

---@param _ nn.Value
---@param gradOutput torch.Tensor
---@param scale? number
function Parameter:accGradParameters(_, gradOutput, scale)
  self.gradWeight:add(scale or 1, common.gradient(self, gradOutput, self.weight))
end

---@type autograd.LayerRule
function Parameter:__functional(_, _, given)
  return given[self.weight]
end

---@type onnx.Converter
function Parameter:__onnx(call)
  return call.graph:add("Identity", { self.weight })
end

---@return string
function Parameter:__tostring__()
  return ("%s(%s)"):format(torch.type(self), describe.value(self.weight))
end

---Outputs `count` evenly spaced numbers, whatever the input.
---Shapes: any value, or none -> `count`
---@class nn.Range: nn.Module
local Range = common.define("nn.Range", { "first", "count", "step" })
Range.__is_source, Range.updateGradInput = true, common.no_gradient

---@param first number
---@param count integer
---@param step? number 1 by default
function Range:__init(first, count, step)
  Module.__init(self)
  self.first, self.step = check.number(self, "first", first), step or 1
  self.count = common.whole(self, "the count", count, 1)
end

---@return torch.Tensor
function Range:updateOutput()
  local last = common.whole(self, "the count", self.count, 1) - 1
  return self.output:range(0, last):mul(self.step):add(self.first)
end

---@type onnx.Converter
function Range:__onnx(call)
  local graph, sized = call.graph, call.sized
  local function number(field)
    return type(sized[field]) == "string" and graph:cast(graph.notes[sized[field]], "FLOAT")
      or self[field]
  end
  local steps = graph:range(graph:value(graph:vector({ sized.count or self.count })))
  return graph:affine(graph:cast(steps, "FLOAT"), number("step"), number("first"))
end

---Outputs random numbers, in training and in evaluation alike. The gradient is zero.
---Shapes: `*` -> the same
---@class nn.RandomLike: nn.Module
local RandomLike = common.define("nn.RandomLike", { "distribution" })
RandomLike.updateGradInput = common.no_gradient

---@param distribution? string "normal", the default, for the standard one; "uniform" for 0 to 1
function RandomLike:__init(distribution)
  Module.__init(self)
  self.distribution = distribution or "normal"
  local is_known = self.distribution == "normal" or self.distribution == "uniform"
  check.that(self, is_known, '"normal" or "uniform"', distribution)
end

---@param input torch.Tensor
---@return torch.Tensor
function RandomLike:updateOutput(input)
  self.output = values.apart(self.output, input):resize(check.tensor(self, input):size())
  return self.output[self.distribution](self.output)
end

---@type onnx.Converter
function RandomLike:__onnx(call)
  local op = self.distribution == "normal" and "RandomNormalLike" or "RandomUniformLike"
  return call.graph:add(op, { call.x })
end

---@return boolean
function RandomLike.__is_repeatable()
  return false
end
