local check = require("nn.check")
local define = require("nn.define")
local nn = require("nn.package")

---Takes `{x, mask}`, and gives the last frame of each sequence at which the mask is not 0.
---Shapes: {batch x time x size, batch x time} -> batch x size
---@class nn.SelectLast: nn.Module
local SelectLast = define("nn.SelectLast", "nn.Module")
SelectLast.shapeFromForward = true

function SelectLast:__init()
  nn.Module.__init(self)
  self.gradInput = {}
end

---@param self nn.SelectLast
---@param input torch.Tensor[]
---@return torch.Tensor indices batch x 1 x size
local function indices_of(self, input)
  check.list(self, input, "the input", 2)
  local x, mask = check.tensor(self, input[1]), check.tensor(self, input[2], "the mask")
  local fits = x:dim() == 3 and mask:isSameSizeAs(x:select(3, 1))
  check.that(self, fits, "batch x time x size, and a mask of batch x time", input)
  local _, last = mask:ne(0):typeAs(x):cumsum(2):max(2) -- the first of equals
  return last:view(-1, 1, 1):expand(x:size(1), 1, x:size(3))
end

---@param input torch.Tensor[]
---@return torch.Tensor
function SelectLast:updateOutput(input)
  local indices = indices_of(self, input)
  return self.output:gather(input[1], 2, indices):resize(indices:size(1), indices:size(3))
end

---@param input torch.Tensor[]
---@param gradOutput torch.Tensor
---@return torch.Tensor[]
function SelectLast:updateGradInput(input, gradOutput)
  local indices = indices_of(self, input)
  local sizes = { indices:size(1), indices:size(3) }
  local frames = check.gradient(self, gradOutput, sizes):contiguous():view(indices:size())
  for i, x in ipairs(input) do
    self.gradInput[i] = x.new():resizeAs(x):zero()
  end
  self.gradInput[1]:scatter(2, indices, frames)
  return self.gradInput
end

---@type onnx.Converter
function SelectLast.__onnx(_, call)
  local graph = call.graph
  local is_token = graph:cast(graph:cast(call.x[2], "BOOL"), "FLOAT")
  local last = graph:add("ArgMax", { graph:add("CumSum", { is_token, { int = 1 } }), axis = 1 })
  local indices = graph:add("Expand", { graph:unsqueeze(last, 2), { 1, 1, call.output:size(2) } })
  return graph:add(
    "Squeeze",
    { graph:add("GatherElements", { call.x[1], indices, axis = 1 }), { 1 } }
  )
end
