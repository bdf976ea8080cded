local check = require("nn.check")
local common = require("nn.reshaping.common")
local torch = require("torch")

---The running total along a dimension.
---Shapes: `*` -> the same
---@class nn.CumSum: nn.Module
local CumSum, Module = common.define("nn.CumSum", { "dim" })
CumSum.__is_linear = true

---@param dim integer
function CumSum:__init(dim)
  Module.__init(self)
  self.dim = common.whole(self, "the dimension", dim)
end

---@param input torch.Tensor
---@return torch.Tensor
function CumSum:updateOutput(input)
  local dim = check.dimension(self, check.tensor(self, input), self.dim)
  self.output = common.buffer(self, "output", input):cumsum(input, dim)
  return self.output
end

---@param input torch.Tensor
---@param gradOutput torch.Tensor
---@return torch.Tensor
function CumSum:updateGradInput(input, gradOutput)
  local dim, dy = check.dimension(self, input, self.dim), common.gradient(self, gradOutput)
  local backwards = torch.LongTensor():range(input:size(dim), 1, -1)
  local totals = dy:index(dim, backwards):cumsum(dim)
  self.gradInput = common.buffer(self, "gradInput", dy):index(totals, dim, backwards)
  return self.gradInput
end

---@type onnx.Converter
function CumSum:__onnx(call)
  return call.graph:add("CumSum", { call.x, { check.dimension(self, call.input, self.dim) - 1 } })
end
