---nn.Scan: any module as a recurrent cell.
local check = require("nn.check")
local common = require("nn.reshaping.common")
local one_pass = require("nn.one_pass")
local torch = require("torch")
local values = require("nn.values")

require("nn.containers.container")

---From `{x, state}` gives the state after each step of `x`. The cell makes the next state from
---`{x[t], state}`. Backward runs each step again, so the cell must not draw random numbers.
---Shapes: `{T x *, state}` -> `T x state`
---@class nn.Scan: nn.Container
local Scan, Container = common.define("nn.Scan", {}, "nn.Container")

---@param cell nn.Module
function Scan:__init(cell)
  Container.__init(self)
  self:add(check.module(self, cell))
end

---@param input torch.Tensor[]
---@return torch.Tensor
function Scan:updateOutput(input)
  local x, state = unpack(check.list(self, input, nil, 2))
  check.that(self, check.tensor(self, x, "input 1"):dim() > 1, "a tensor for each step", x)
  local sizes = check.tensor(self, state, "input 2"):size():totable()
  local states = common.buffer(self, "states", state, { x:size(1), unpack(sizes) })
  for t = 1, x:size(1) do
    local after =
      check.tensor(self, self.modules[1]:updateOutput({ x[t], state }), "the next state")
    check.that(self, after:isSameSizeAs(state), "a next state of the same size", after)
    state = states[t]:copy(after)
  end
  self.output = values.copy(self.output, states) -- The next layer may work in place.
  return self.output
end

---An export converts one step.
---@param input torch.Tensor[]
---@return integer[]
function Scan:__probe_sizes(input)
  local x, state = unpack(check.list(self, input, nil, 2))
  local states = Scan.updateOutput(self, { check.tensor(self, x):narrow(1, 1, 1), state })
  return { x:size(1), unpack(states:size():totable(), 2) }
end

---@type onnx.Converter
function Scan.__onnx(_, call)
  return call.graph:scan(call.x[1], call.x[2], function(step, state)
    return (call.inner({ step, state }))
  end)
end

---Goes back through the steps, and returns the gradient of the input.
---@param self nn.Scan
---@param input torch.Tensor[]
---@param gradOutput torch.Tensor
---@param scale? number of the parameters' gradients, if those are wanted
---@return torch.Tensor[]
local function sweep(self, input, gradOutput, scale)
  local cell, x, dy = self.modules[1], input[1], common.gradient(self, gradOutput)
  for _, module in ipairs(cell:listModules()) do
    check.that(self, module:__is_repeatable(), "a cell whose steps can be repeated", module)
  end
  self.gradInput = values.zeros(self.gradInput, input)
  local dx, carried = unpack(self.gradInput)
  for t = x:size(1), 1, -1 do
    local step = { x[t], t > 1 and self.buffers.states[t - 1] or input[2] }
    cell:updateOutput(step)
    local gradients = cell:updateGradInput(step, carried:add(dy[t]))
    if scale then cell:accGradParameters(step, carried, scale) end
    dx[t]:copy(gradients[1])
    carried:copy(gradients[2])
  end
  return self.gradInput
end

---@param input torch.Tensor[]
---@param gradOutput torch.Tensor
---@return torch.Tensor[]
function Scan:updateGradInput(input, gradOutput)
  return sweep(self, input, gradOutput)
end

---@param input torch.Tensor[]
---@param gradOutput torch.Tensor
---@param scale? number
function Scan:accGradParameters(input, gradOutput, scale)
  sweep(self, input, gradOutput, scale or 1)
end

one_pass(Scan, sweep)

-- A step of the weights must wait until every step of time has been differentiated.
Scan.accUpdateGradParameters = torch.getmetatable("nn.Module").sharedAccUpdateGradParameters
