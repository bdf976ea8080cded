---Layers that are linear in their input or in their weight.
local check = require("nn.check")
local define = require("nn.define")
local draw = require("nn.draw")
local nn = require("nn.package")
local parameters = require("nn.parameters")
local torch = require("torch")
local unsized = require("nn.shapes.unsized")

local Module = nn.Module

---`weight * x + bias`, for a vector or a batch of them.
---@class nn.Linear: nn.Module
local Linear = define("nn.Linear", "nn.Module", "Linear")

---@param inputSize integer? nil to take it from the first shape or input
---@param outputSize integer
---@param bias? boolean true by default
function Linear:__init(inputSize, outputSize, bias)
  if unsized.postpone(self, inputSize, outputSize, bias) then return end
  Module.__init(self)
  check.size(self, "inputSize", inputSize)
  check.size(self, "outputSize", outputSize)
  self.weight, self.gradWeight = parameters.new(self, outputSize, inputSize)
  if bias ~= false then
    self.bias, self.gradBias = parameters.new(self, outputSize)
  end
  self:reset()
end

---@return nn.Linear self
function Linear:noBias()
  self.bias, self.gradBias = nil, nil
  return self
end

---@param stdv? number
---@return nn.Linear self
function Linear:reset(stdv)
  draw(self.weight, stdv, self.weight:size(2))
  if self.bias then draw(self.bias, stdv, self.weight:size(2)) end
  return self
end

---For subclasses: makes `addBuffer` a vector with a 1 for each sample.
---@param input torch.Tensor
function Linear:updateAddBuffer(input)
  self.addBuffer = (self.addBuffer or input.new()):resize(input:size(1)):fill(1)
end

Linear.sharedAccUpdateGradParameters = Module.defaultAccUpdateGradParameters

---@return string
function Linear:__tostring__()
  local text = ("%s(%d -> %d)"):format(torch.type(self), self.weight:size(2), self.weight:size(1))
  return self.bias and text or text .. " without bias"
end

---Adds a learned bias to each sample.
---@class nn.Add: nn.Module
local Add = define("nn.Add", "nn.Module", "CAdd")

---@param inputSize integer|torch.Storage the size of one sample
---@param scalar? boolean|integer whether one number serves all elements, or a sample's second size
---@param third? integer its third size
function Add:__init(inputSize, scalar, third)
  Module.__init(self)
  if type(scalar) == "number" and (third or scalar ~= 1) then
    inputSize, scalar = check.sizes(self, inputSize, scalar, third), nil
  else
    check.that(self, third == nil, "nothing after scalar", third)
  end
  self.scalar = scalar
  self.bias, self.gradBias = parameters.new(self, scalar and 1 or inputSize)
  self:reset()
end

---@param stdv? number
function Add:reset(stdv)
  draw(self.bias, stdv, self.bias:size(1))
end

---Adds a learned bias, which is repeated along its dimensions of size 1 and over the batch.
---@class nn.CAdd: nn.Module
local CAdd = define("nn.CAdd", "nn.Module", "CAdd")

---@param ... any the sizes of the bias, as numbers or a LongStorage
function CAdd:__init(...)
  Module.__init(self)
  self.bias, self.gradBias = parameters.new(self, ...)
  self.size = self.bias:size()
  self.output:resize(self.size):zero()
  self:reset()
end

---@param stdv? number
function CAdd:reset(stdv)
  draw(self.bias, stdv, self.bias:nElement())
end

---Multiplies by one learned number.
---@class nn.Mul: nn.Module
local Mul = define("nn.Mul", "nn.Module", "CMul")

function Mul:__init()
  Module.__init(self)
  self.weight, self.gradWeight = parameters.new(self, 1)
  self:reset()
end

---@param stdv? number
function Mul:reset(stdv)
  draw(self.weight, stdv, 1)
end

---Multiplies by a learned weight, which is repeated along its dimensions of size 1 and over the
---batch.
---@class nn.CMul: nn.Module
local CMul = define("nn.CMul", "nn.Module", "CMul")

---@param ... any the sizes of the weight, as numbers or a LongStorage
function CMul:__init(...)
  Module.__init(self)
  self.weight, self.gradWeight = parameters.new(self, ...)
  self.size = self.weight:size()
  self.output:resize(self.size):zero()
  self:reset()
end

---@param stdv? number
function CMul:reset(stdv)
  draw(self.weight, stdv, self.weight:nElement())
end
