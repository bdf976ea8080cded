---Layers that repeat a tensor along its dimensions of size 1, as views. Shapes are aligned on their
---last dimensions, as in NumPy.
local check = require("nn.check")
local common = require("nn.reshaping.common")
local describe = require("nn.describe")
local torch = require("torch")
local values = require("nn.values")

local Module = torch.getmetatable("nn.Module")

---The sizes that `x` and a tensor of `sizes` both expand to.
---@param self table
---@param x any
---@param sizes integer[]
---@return integer[]
local function common_sizes(self, x, sizes)
  check.that(self, check.tensor(self, x):dim() > 0, "some elements", x)
  local own, result = x:size():totable(), {}
  local dims = math.max(#own, #sizes)
  for dim = 1, dims do
    local a, b = own[dim - dims + #own] or 1, sizes[dim - dims + #sizes] or 1
    if b < 1 or a ~= b and a ~= 1 and b ~= 1 then
      local other = table.concat(sizes, "x")
      check.fail(self, "size mismatch: %s does not broadcast with %s", describe.value(x), other)
    end
    result[dim] = math.max(a, b)
  end
  return result
end

---The gradient of `x`, from that of its expansion.
---@param buffer any
---@param x torch.Tensor
---@param gradient torch.Tensor
---@return torch.Tensor
local function summed(buffer, x, gradient)
  for dim = 1, gradient:dim() do
    local own = dim - gradient:dim() + x:dim()
    if gradient:size(dim) > 1 and (own < 1 or x:size(own) == 1) then
      gradient = gradient:sum(dim)
    end
  end
  return values.copy(buffer, gradient):resize(x:size())
end

---Broadcasts the input with a shape, without copying it. A size of 1 leaves the input's as it is.
---Shapes: `*` -> the larger of each of its sizes and `sizes`
---@class nn.Expand: nn.Module
local Expand = common.define("nn.Expand", { "sizes" })

---@param sizes integer[]
function Expand:__init(sizes)
  Module.__init(self)
  self.sizes = common.size_list(self, sizes)
end

---@param input torch.Tensor
---@return torch.Tensor
function Expand:updateOutput(input)
  local sizes = common_sizes(self, input, self.sizes)
  self.output = input:expand(unpack(sizes))
  return self.output
end

---@param input torch.Tensor
---@param gradOutput torch.Tensor
---@return torch.Tensor
function Expand:updateGradInput(input, gradOutput)
  self.gradInput = summed(self.gradInput, input, common.gradient(self, gradOutput))
  return self.gradInput
end

---@type onnx.Converter
function Expand:__onnx(call)
  return call.graph:add("Expand", { call.x, call.graph:vector(call.sized.sizes or self.sizes) })
end

---Expands a list of tensors to one size, without copying them. Before nn.CAddTable and its kin it
---gives NumPy's rule, by which 3x1 and 1x3 make 3x3.
---Shapes: tensors that broadcast -> as many of their common size
---@class nn.BroadcastTable: nn.Module
local Broadcast = common.define("nn.BroadcastTable", {})

---@param input torch.Tensor[]
---@return torch.Tensor[]
function Broadcast:updateOutput(input)
  local sizes = {}
  for _, x in ipairs(check.list(self, input, nil, 1)) do
    sizes = common_sizes(self, x, sizes)
  end
  self.output = {}
  for i, x in ipairs(input) do
    self.output[i] = x:expand(unpack(sizes))
  end
  return self.output
end

---@param input torch.Tensor[]
---@param gradOutput torch.Tensor[]
---@return torch.Tensor[]
function Broadcast:updateGradInput(input, gradOutput)
  check.list(self, gradOutput, "gradOutput", #input)
  self.gradInput = values.trim(self.gradInput, #input)
  for i, x in ipairs(input) do
    local gradient = common.gradient(self, gradOutput[i], self.output[i])
    self.gradInput[i] = summed(self.gradInput[i], x, gradient)
  end
  return self.gradInput
end

---@type onnx.Converter
function Broadcast.__onnx(_, call)
  local graph, results = call.graph, {}
  for i, x in ipairs(call.x) do
    results[i] = x
    for j, other in ipairs(call.x) do
      if j ~= i then
        results[i] = graph:add("Expand", { results[i], graph:add("Shape", { other }) })
      end
    end
  end
  return results
end
