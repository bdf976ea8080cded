---A padded batch is the pair `{data, layout}`: a tensor of time x batch x features, and its
---nn.SequenceLayout. It travels along an edge like any table, and its gradient has the same form.
---A bare tensor stands for sequences that all fill the time dimension.
---
---A layer over sequences takes either form and answers in the same one. The padding of an input or
---a gradOutput may hold anything, even NaN, and must affect nothing. That of a result is zero.
---
---    local x, layout = padded.split(self, input)    -- layout is nil for a bare tensor
---    self.output = padded.join(y, layout)
---    local dy = padded.data(gradOutput)
---    self.gradInput = padded.join(dx, layout)
local check = require("nn.check")
local nn = require("nn.package")
local torch = require("torch")
local tree = require("torch.support.tree")

require("nn.sequences.layout")

local padded = {}

---The layout of a padded batch; nil for any other value.
---@param value any
---@return nn.SequenceLayout?
function padded.layout(value)
  local second = type(value) == "table" and value[3] == nil and value[2]
  return second and torch.typename(second) == "nn.SequenceLayout" and second or nil
end

---The functions of torch.support.tree, with each padded batch as one leaf.
padded.tree = tree.with({
  is_branch = function(value)
    return tree.is_branch(value) and not padded.layout(value)
  end,
})

---Takes an input apart, and checks that the parts agree.
---@param module table for messages
---@param value any
---@param name? string
---@return torch.Tensor data
---@return nn.SequenceLayout? layout
function padded.split(module, value, name)
  local layout = padded.layout(value)
  local data = layout and value[1] or value
  if not torch.isTensor(data) then
    check.that(module, false, "a tensor or {tensor, layout} as " .. (name or "the input"), data)
  end
  if not layout then return data end
  local steps, count = layout.steps, #layout.lengths
  if data:dim() < 2 or data:size(1) ~= steps or data:size(2) ~= count then
    check.that(module, false, ("%dx%d frames, as in the layout"):format(steps, count), data)
  end
  return data, layout
end

---Like `split`, but a bare tensor too must have time and batch dimensions.
---@param module table
---@param value any
---@param name? string
---@return torch.Tensor data
---@return nn.SequenceLayout? layout
function padded.split_frames(module, value, name)
  local data, layout = padded.split(module, value, name)
  return check.that(module, data:dim() >= 2, "time x batch x features", data), layout
end

---The layout that a bare tensor stands for.
---@param data torch.Tensor
---@return nn.SequenceLayout
function padded.full_layout(data)
  return nn.SequenceLayout(torch.LongTensor(data:size(2)):fill(data:size(1)))
end

---The data with time and batch merged into one dimension: a view if it is contiguous.
---@param data torch.Tensor
---@return torch.Tensor
function padded.rows(data)
  return data:contiguous():view(-1, unpack(data:size():totable(), 3))
end

---The tensor in a gradient or a result of either form.
---@param value any
---@return any
function padded.data(value)
  return type(value) == "table" and value[1] or value
end

---@param data torch.Tensor
---@param layout? nn.SequenceLayout
---@return nn.Value
function padded.join(data, layout)
  return layout and { data, layout } or data
end

return padded
