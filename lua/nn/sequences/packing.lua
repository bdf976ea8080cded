---Between a list of sequences, each time x features, and one padded batch.
local check = require("nn.check")
local common = require("nn.reshaping.common")
local describe = require("nn.describe")
local nn = require("nn.package")
local padded = require("nn.sequences.padded")
local sequences = require("nn.sequences.export")
local values = require("nn.values")

---@param self table
---@param list any
---@return table batch
local function pack(self, list)
  local lengths, frame = {}, nil
  for s, sequence in ipairs(check.list(self, list, "the sequences", 1)) do
    local sizes = check.tensor(self, sequence, "sequence " .. s):size():totable()
    lengths[s] = table.remove(sizes, 1) or check.fail(self, "sequence %d is empty", s)
    frame = frame or sizes
    if table.concat(sizes, "x") ~= table.concat(frame, "x") then
      local first = describe.value(list[1])
      check.that(self, false, ("frames like those of %s in sequence %d"):format(first, s), sequence)
    end
  end
  local layout = nn.SequenceLayout(lengths)
  local data = common.buffer(self, "packed", list[1], { layout.steps, #list, unpack(frame) }):zero()
  for s, sequence in ipairs(list) do
    data:select(2, s):narrow(1, 1, lengths[s]):copy(sequence)
  end
  return { data, layout }
end

---@param list any reused if it can be
---@param data torch.Tensor
---@param layout? nn.SequenceLayout
---@return torch.Tensor[]
local function unpack_into(list, data, layout)
  list = values.trim(list, data:size(2))
  for s = 1, data:size(2) do
    local length = layout and layout.lengths[s] or data:size(1)
    list[s] = values.copy(list[s], data:select(2, s):narrow(1, 1, length))
  end
  return list
end

---Makes a padded batch from a list of sequences.
---Shapes: N tensors of `Ti x *` -> `{T x N x *, layout}`
---@class nn.PackSequences: nn.Module
local Pack = common.define("nn.PackSequences", {})
Pack.__output_layout = "new"

---@param input torch.Tensor[]
---@return table
function Pack:updateOutput(input)
  self.output = pack(self, input)
  return self.output
end

---@param _ torch.Tensor[]
---@param gradOutput nn.Value
---@return torch.Tensor[]
function Pack:updateGradInput(_, gradOutput)
  self.gradInput = unpack_into(self.gradInput, common.gradient(self, gradOutput), self.output[2])
  return self.gradInput
end

---@type onnx.Converter
function Pack.__onnx(_, call)
  local graph, sizes, columns = call.graph, { axis = 0 }, { axis = 1 }
  for s, x in ipairs(call.x) do
    sizes[s] = graph:sizes(x, 0)
  end
  local lengths = graph:add("Concat", sizes)
  local steps = graph:range(graph:reduce("ReduceMax", lengths, { 0 }, true))
  for s, x in ipairs(call.x) do
    local longer = graph:add("Gather", { x, graph:add("Mod", { steps, sizes[s] }) })
    columns[s] = graph:unsqueeze(longer, 1)
  end
  return sequences.result(call, graph:add("Concat", columns), lengths)
end

---Makes a list of sequences from a padded batch.
---Shapes: `{T x N x *, layout}` -> N tensors of `Ti x *`
---@class nn.UnpackSequences: nn.Module
local Unpack = common.define("nn.UnpackSequences", {})

---@param input nn.Value
---@return torch.Tensor[]
function Unpack:updateOutput(input)
  self.output = unpack_into(self.output, padded.split_frames(self, input))
  return self.output
end

---@param input nn.Value
---@param gradOutput torch.Tensor[]
---@return nn.Value
function Unpack:updateGradInput(input, gradOutput)
  local x, layout = padded.split_frames(self, input)
  local dx = common.buffer(self, "gradInput", x, x:size()):zero()
  check.list(self, gradOutput, "gradOutput", x:size(2))
  for s = 1, x:size(2) do
    local gradient = common.gradient(self, gradOutput[s], self.output[s])
    dx:select(2, s):narrow(1, 1, gradient:size(1)):copy(gradient)
  end
  self.gradInput = padded.join(dx, layout)
  return self.gradInput
end

---@type onnx.Converter
function Unpack.__onnx(_, call)
  local graph, list = call.graph, {}
  local x, lengths = sequences.split(call.x, call.input)
  for s = 1, #call.output do
    local column = graph:select(x, 2, 1, s)
    list[s] = lengths and graph:add("Slice", { column, { 0 }, graph:slice(lengths, 0, s, s) })
      or column
  end
  return list
end

---Makes the padded batch `{data, layout}` from a list of tensors of time x features.
---@param list torch.Tensor[]
---@return table batch
function nn.packSequences(list)
  return nn.PackSequences():forward(list)
end

---Copies the sequences of a padded batch into a list.
---@param batch nn.Value
---@return torch.Tensor[]
function nn.unpackSequences(batch)
  return nn.UnpackSequences():forward(batch)
end
