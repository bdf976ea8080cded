---Layers that change the layout of a padded batch.
local check = require("nn.check")
local common = require("nn.reshaping.common")
local nn = require("nn.package")
local padded = require("nn.sequences.padded")
local sequences = require("nn.sequences.export")
local values = require("nn.values")

local Module = nn.Module

---@param self table
---@param k integer
local function initialize(self, k)
  Module.__init(self)
  self.k = common.whole(self, "k", k, 1)
end

---@param self table
---@param input nn.Value
---@return torch.Tensor data
---@return nn.SequenceLayout? layout
local function split(self, input)
  local x, layout = padded.split(self, input)
  return check.that(self, x:dim() == 3, "time x batch x features", x), layout
end

---From T x S x D to T/k x S x kD, with zeros for the padding and for frames past the last.
---@param self table
---@param name string of the buffer for the result
---@param x torch.Tensor
---@param layout? nn.SequenceLayout that of `x`
---@param groups integer the steps of the result
---@return torch.Tensor
local function stack(self, name, x, layout, groups)
  local k, steps, count, width = self.k, x:size(1), x:size(2), x:size(3)
  if steps < groups * k or not x:isContiguous() or layout and not layout:isFull() then
    local whole = common.buffer(self, "whole", x, { groups * k, count, width }):zero()
    local given = whole:narrow(1, 1, steps):copy(x)
    if layout then layout:clearPadding(given) end
    x = whole
  end
  local y = common.buffer(self, name, x, { groups, count, k * width })
  return y:copy(x:view(groups, k, count, width):transpose(2, 3))
end

---The other way.
---@param self table
---@param name string
---@param x torch.Tensor
---@param layout? nn.SequenceLayout that of the result
---@return torch.Tensor
local function unstack(self, name, x, layout)
  local k, groups, count, width = self.k, x:size(1), x:size(2), x:size(3) / self.k
  local y = common.buffer(self, name, x, { groups * k, count, width })
  y:view(groups, k, count, width):transpose(2, 3):copy(x)
  return layout and layout:clearPadding(y:narrow(1, 1, layout.steps)) or y
end

---`nn.StackFrames(k)` turns T x S x D into T/k x S x kD, with `k` consecutive frames of a sequence
---side by side, earliest first. In a padded batch, zeros complete each sequence's last group.
---Shapes: `T x N x D` -> `(T / k) x N x (k * D)`
---@class nn.StackFrames: nn.Module
local Stack = common.define("nn.StackFrames", { "k" })

Stack.__init, Stack.__output_layout = initialize, "changed"

---@param input nn.Value
---@return nn.Value
function Stack:updateOutput(input)
  local x, layout = split(self, input)
  if not layout and x:size(1) % self.k ~= 0 then
    check.that(self, false, ("a multiple of %d steps, or a layout"):format(self.k), x)
  end
  local y = stack(self, "output", x, layout, math.ceil(x:size(1) / self.k))
  self.output = padded.join(y, layout and layout:stacked(self.k))
  return self.output
end

---@param input nn.Value
---@param gradOutput nn.Value
---@return nn.Value
function Stack:updateGradInput(input, gradOutput)
  local _, layout = split(self, input)
  local dx = unstack(self, "gradInput", common.gradient(self, gradOutput), layout)
  self.gradInput = padded.join(dx, layout)
  return self.gradInput
end

---@type onnx.Converter
function Stack:__onnx(call)
  local graph, k = call.graph, self.k
  local x, lengths = sequences.split(call.x, call.input)
  local groups
  if lengths then
    groups = graph:add("Div", { graph:add("Add", { lengths, { k - 1 } }), { k } })
    graph.notes[groups] = { lengths = lengths, steps = graph:sizes(x, 0) }
    x = graph:pad(sequences.fill(graph, x, 3, lengths), 3, 0, { 0, k - 1 })
  end
  local y = graph:permute(graph:windows(x, 0, k, k), { 1, 3, 2, 4 })
  return sequences.join(graph:reshape(y, { 0, 0, -1 }), groups)
end

---`nn.UnstackFrames(k)` turns T x S x kD into kT x S x D. After StackFrames(k) it restores the
---lengths, whether or not they were multiples of `k`.
---Shapes: `T x N x (k * D)` -> `(k * T) x N x D`
---@class nn.UnstackFrames: nn.Module
local Unstack = common.define("nn.UnstackFrames", { "k" })

Unstack.__init, Unstack.__output_layout = initialize, "changed"

---@param input nn.Value
---@return nn.Value
function Unstack:updateOutput(input)
  local x, layout = split(self, input)
  check.that(self, x:size(3) % self.k == 0, ("a multiple of %d features"):format(self.k), x)
  local longer = layout and layout:unstacked(self.k)
  self.output = padded.join(unstack(self, "output", x, longer), longer)
  return self.output
end

---@param input nn.Value
---@param gradOutput nn.Value
---@return nn.Value
function Unstack:updateGradInput(input, gradOutput)
  local x, layout = split(self, input)
  local dy = common.gradient(self, gradOutput)
  local dx = stack(self, "gradInput", dy, padded.layout(self.output), x:size(1))
  self.gradInput = padded.join(dx, layout)
  return self.gradInput
end

---@type onnx.Converter
function Unstack:__onnx(call)
  local graph, k = call.graph, self.k
  local x, lengths = sequences.split(call.x, call.input)
  local parts = graph:permute(graph:reshape(x, { 0, 0, k, -1 }), { 1, 3, 2, 4 })
  local y, origin = sequences.rows(graph, parts, 4), lengths and call.input[2].origin
  if origin and origin.k == k then
    local before = graph.notes[lengths]
    return sequences.result(call, graph:add("Slice", { y, { 0 }, before.steps }), before.lengths)
  end
  return sequences.result(call, y, lengths and graph:add("Mul", { lengths, { k } }))
end

---From `{a, b}` gives the data of `a` with the layout of `b`. It fails if `a` has another layout,
---or another number of steps or sequences.
---Shapes: two padded batches -> that of the first
---@class nn.ReconcileLayout: nn.Module
local Reconcile = common.define("nn.ReconcileLayout", {})

---@param input nn.Value[]
---@return nn.Value
function Reconcile:updateOutput(input)
  check.list(self, input, nil, 2)
  local x, own = padded.split_frames(self, input[1], "input 1")
  local y, layout = padded.split_frames(self, input[2], "input 2")
  local wanted = layout or padded.full_layout(y)
  local has = own or padded.full_layout(x)
  if
    has.steps ~= wanted.steps
    or #has.lengths ~= #wanted.lengths
    or own and not own:equals(wanted)
  then
    check.fail(self, "the layouts disagree: input 1 has %s, but input 2 has %s", has, wanted)
  end
  self.output = padded.join(common.cleared(self, "output", x, layout), layout)
  return self.output
end

---@param input nn.Value[]
---@param gradOutput nn.Value
---@return nn.Value[]
function Reconcile:updateGradInput(input, gradOutput)
  local dy, layout = common.gradient(self, gradOutput), padded.layout(self.output)
  self.gradInput = values.zeros(self.gradInput, input)
  local dx = padded.data(self.gradInput[1]):copy(dy)
  if layout then layout:clearPadding(dx) end
  return self.gradInput
end

---@type onnx.Converter
function Reconcile.__onnx(_, call)
  local _, lengths = sequences.split(call.x[2], call.input[2])
  return sequences.result(call, (sequences.split(call.x[1], call.input[1])), lengths)
end
