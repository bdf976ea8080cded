---Modules assembled from others. Their parts are laid out as saved models and scripts expect.
local check = require("nn.check")
local define = require("nn.define")
local nn = require("nn.package")
local parameters = require("nn.parameters")
local substitute = require("nn.substitute")
local torch = require("torch")

local Module = nn.Module

---The largest of several linear maps, for each output.
---Shapes: `[N x] inputSize` -> `[N x] outputSize`
---@class nn.Maxout: nn.Sequential
local Maxout, Sequential = define("nn.Maxout", "nn.Sequential")

---@param inputSize integer
---@param outputSize integer
---@param maxoutNumber integer how many maps
---@param preprocess? nn.Module runs before the maximum is taken
function Maxout:__init(inputSize, outputSize, maxoutNumber, preprocess)
  Sequential.__init(self)
  local maps = check.number(self, "maxoutNumber", maxoutNumber)
  self:add(nn.Linear(inputSize, maps * check.number(self, "outputSize", outputSize)))
  self:add(nn.View(maps, outputSize):setNumInputDims(1)):add(nn.Max(1, 2))
  if preprocess then self:insert(preprocess, 3) end
end

---A linear layer that computes only the outputs chosen with `setPartition`.
---Shapes: `N x inputsize` -> `N x (size of the partition)`
---@class nn.PartialLinear: nn.Module
local PartialLinear = define("nn.PartialLinear", "nn.Module")

---@param inputsize integer
---@param outputsize integer
---@param bias? boolean true by default
function PartialLinear:__init(inputsize, outputsize, bias)
  Module.__init(self)
  self.inputsize, self.outputsize = inputsize, outputsize
  local factors = nn.ParallelTable():add(nn.Identity()):add(nn.LookupTable(outputsize, inputsize))
  self.network = nn.Sequential():add(factors):add(nn.MM(false, true))
  if bias ~= false then
    self.bias, self.gradBias = parameters.new(self, 1, outputsize)
  end
  self.allcolumns = torch.range(1, outputsize)
  self:resetPartition()
end

---@param indices torch.Tensor the outputs to compute
function PartialLinear:setPartition(indices)
  self.partition = check.tensor(self, indices, "the partition"):typeAs(self.allcolumns)
end

---Goes back to computing every output.
function PartialLinear:resetPartition()
  self.partition = self.allcolumns
end

---@return torch.Tensor[] weights
---@return torch.Tensor[] gradients
function PartialLinear:parameters()
  local weights, gradients = self.network:parameters()
  weights[2], gradients[2] = self.bias, self.gradBias
  return weights, gradients
end

---@param input torch.Tensor
---@return torch.Tensor
function PartialLinear:updateOutput(input)
  self.output = self.network:updateOutput({ input, self.partition })
  if not self.bias then return self.output end
  return self.output:add(self.bias:index(2, self.partition:long()):expandAs(self.output))
end

---@type onnx.Converter
function PartialLinear:__onnx(call)
  local rows, weight = self.partition:long(), self.network:get(1):get(2).weight
  return call.graph:linear(call.x, weight:index(1, rows), self.bias and self.bias:index(2, rows))
end

---@param input torch.Tensor
---@param gradOutput torch.Tensor
---@return torch.Tensor?
function PartialLinear:updateGradInput(input, gradOutput)
  local gradients = self.network:updateGradInput({ input, self.partition }, gradOutput)
  self.gradInput = self.gradInput and gradients[1]
  return self.gradInput
end

---@param input torch.Tensor
---@param gradOutput torch.Tensor
---@param scale? number
function PartialLinear:accGradParameters(input, gradOutput, scale)
  self.network:accGradParameters({ input, self.partition }, gradOutput, scale or 1)
  if not self.bias then return end
  self.gradBias:indexAdd(2, self.partition:long(), gradOutput:sum(1):mul(scale or 1))
end

---@param input torch.Tensor
---@param gradOutput torch.Tensor
---@param lr number
function PartialLinear:defaultAccUpdateGradParameters(input, gradOutput, lr)
  local rows = self.network:get(1):get(2)
  substitute(rows, { gradWeight = rows.weight }, function()
    Module.defaultAccUpdateGradParameters(self, input, gradOutput, lr)
  end)
end

---The weight lies in `network`.
---@param other nn.PartialLinear
---@param ... string
---@return nn.Module self
function PartialLinear:share(other, ...)
  self.network:share(other.network, ...)
  return Module.share(self, other, ...)
end

---@return nn.Module self
function PartialLinear:clearState()
  self.network:clearState()
  return Module.clearState(self)
end

---@return string
function PartialLinear:__tostring__()
  local note = self.bias and "" or " without bias"
  return ("%s(%d -> %d)%s"):format(torch.type(self), self.inputsize, self.outputsize, note)
end
