---Layers that add noise in training.
local check = require("nn.check")
local define = require("nn.define")
local nn = require("nn.package")
local stored = require("nn.stored")
local torch = require("torch")
local values = require("nn.values")

---The output for ones is the factor that the forward pass draws for each element.
---@type autograd.LayerRule
local function functional(self, F, x)
  return F.ops.cmul(x, self:updateOutput(F.like(F.plain(x)):fill(1)):clone())
end

---@type onnx.Converter
local function export(self, call)
  if self.stochastic_inference then error("it drops in evaluation too", 0) end
  return self.v2 and call.x or call.graph:add("Mul", { call.x, 1 - self.p })
end

---@param name string
---@return any class
local function define_dropout(name)
  local class = define("nn." .. name, "nn.Module", name)
  class.__upgrade = stored.off_if_missing("train")
  class.__functional, class.__onnx = functional, export
  class.setp = function(self, p)
    self.p = p
  end
  class.__tostring__ = function(self)
    return ("%s(%f)"):format(torch.type(self), self.p)
  end
  return class
end

---@param self nn.Module
---@param p? number 0.5 by default
---@param stochasticInference? boolean whether evaluation drops too
local function initialize(self, p, stochasticInference)
  nn.Module.__init(self)
  self.p = check.number(self, "p", p or 0.5)
  check.that(self, self.p >= 0 and self.p <= 1, "a probability from 0 to 1", p)
  self.train = true
  self.stochastic_inference = stochasticInference or false
  self.noise = torch.Tensor()
end

---In training, zeroes each element with probability `p` and scales the rest by `1 / (1 - p)`.
---Shapes: `*` -> the same
---@class nn.Dropout: nn.Module
local Dropout = define_dropout("Dropout")

Dropout.v2 = false -- for files from before that field

---@param p? number 0.5 by default
---@param v1? boolean scale by `1 - p` in evaluation instead
---@param inplace? boolean
---@param stochasticInference? boolean whether evaluation drops too
function Dropout:__init(p, v1, inplace, stochasticInference)
  initialize(self, p, stochasticInference)
  check.that(self, self.p < 1, "a probability below 1", p)
  self.v2, self.inplace = not v1, inplace
end

---In training, zeroes whole channels of an image; evaluation scales by `1 - p`.
---Shapes: `[N x] C x H x W` -> the same
---@class nn.SpatialDropout: nn.Module
local SpatialDropout = define_dropout("SpatialDropout")

SpatialDropout.__init = initialize

---SpatialDropout for volumes.
---Shapes: `[N x] C x T x H x W` -> the same
---@class nn.VolumetricDropout: nn.Module
local VolumetricDropout = define_dropout("VolumetricDropout")

VolumetricDropout.__init = initialize

---In training, adds normally distributed noise.
---Shapes: `*` -> the same
---@class nn.WhiteNoise: nn.Module
local WhiteNoise, parent = define("nn.WhiteNoise", "nn.Module")

---@param mean? number 0 by default
---@param std? number 0.1 by default
function WhiteNoise:__init(mean, std)
  parent.__init(self)
  self.mean, self.std = mean or 0, std or 0.1
  self.noise = torch.Tensor()
end

---@param input torch.Tensor
---@return torch.Tensor
function WhiteNoise:updateOutput(input)
  self.output = values.copy(self.output, check.tensor(self, input))
  if self.train == false then return self.output:add(self.mean) end
  self.noise = values.zeros(self.noise, input):normal(self.mean, self.std)
  return self.output:add(self.noise)
end

---@param _ torch.Tensor
---@param gradOutput torch.Tensor
---@return torch.Tensor
function WhiteNoise:updateGradInput(_, gradOutput)
  self.gradInput = values.copy(self.gradInput, check.tensor(self, gradOutput, "gradOutput"))
  return self.gradInput
end

---@type onnx.Converter
function WhiteNoise:__onnx(call)
  return call.graph:add("Add", { call.x, self.mean })
end

---@return boolean
function WhiteNoise:__is_repeatable()
  return self.train == false
end

---@return nn.WhiteNoise self
function WhiteNoise:clearState()
  return parent.clearState(nn.utils.clear(self, "noise"))
end

---@return string
function WhiteNoise:__tostring__()
  return ("%s mean: %f, std: %f"):format(torch.type(self), self.mean, self.std)
end
