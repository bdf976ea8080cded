local check = require("nn.check")
local torch = require("torch")

---The length of each sequence in a padded batch of time x batch x features. Sequence `s` fills
---steps 1 to `lengths[s]`, and the rest is padding. A layout never changes, and neither may the
---tensors that its methods return. Those are on the host; operations on any device accept them.
---@class nn.SequenceLayout
---@field lengths integer[] each at least 1
---@field steps integer the size of the time dimension
---@field frames integer the sum of the lengths
---@field origin? {k: integer, layout: nn.SequenceLayout} what it was stacked from
---@field new fun(lengths: integer[], steps?: integer): nn.SequenceLayout
local Layout = torch.class("nn.SequenceLayout")

---@param lengths integer[]|torch.Tensor
---@param steps? integer the longest length by default
function Layout:__init(lengths, steps)
  local list = torch.isTensor(lengths) and (lengths --[[@as torch.Tensor]]):totable() or lengths
  local longest = 0
  self.lengths, self.frames = {}, 0
  for i, length in ipairs(check.list(self, list, "the lengths", 1)) do
    local is_whole = type(length) == "number" and length >= 1 and length % 1 == 0
    self.lengths[i] = check.that(self, is_whole, "a whole length of at least 1", length)
    self.frames, longest = self.frames + length, math.max(longest, length)
  end
  self.steps = check.number(self, "the number of steps", steps or longest)
  local fits = self.steps >= longest and self.steps % 1 == 0
  check.that(self, fits, ("at least %d whole steps"):format(longest), steps)
end

---Whether there is no padding.
---@return boolean
function Layout:isFull()
  return self.frames == self.steps * #self.lengths
end

---@param other nn.SequenceLayout
---@return boolean
function Layout:equals(other)
  if self.steps ~= other.steps or #self.lengths ~= #other.lengths then return false end
  for i, length in ipairs(self.lengths) do
    if other.lengths[i] ~= length then return false end
  end
  return true
end

---@param other any
---@return boolean
function Layout:__eq__(other)
  return torch.type(other) == torch.type(self) and self:equals(other)
end

---Computes a method's result once for each layout, and keeps it out of files.
---@param compute fun(layout: nn.SequenceLayout): torch.Tensor
---@return fun(layout: nn.SequenceLayout): torch.Tensor
local function cached(compute)
  local results = setmetatable({}, { __mode = "k" })
  return function(layout)
    results[layout] = results[layout] or compute(layout)
    return results[layout]
  end
end

---The lengths, as a LongTensor.
Layout.lengthTensor = cached(function(self)
  return torch.LongTensor(self.lengths)
end)

---A ByteTensor of time x batch, which is 1 in the padding.
Layout.padding = cached(function(self)
  local steps, count = self.steps, #self.lengths
  local times = torch.LongTensor():range(1, steps):view(steps, 1):expand(steps, count)
  return times:gt(self:lengthTensor():view(1, count):expand(steps, count))
end)

---The opposite, which is 1 at each frame.
Layout.mask = cached(function(self)
  return self:padding():eq(0)
end)

---Where the frames are among the time * batch rows, in order, as a LongTensor.
Layout.rows = cached(function(self)
  local all = torch.LongTensor():range(1, self.steps * #self.lengths)
  return all:maskedSelect(self:mask():view(-1))
end)

---Fills the padding of a tensor of time x batch x ..., in place.
---@param tensor torch.Tensor
---@param value number
---@return torch.Tensor tensor
function Layout:fillPadding(tensor, value)
  if self:isFull() then return tensor end
  local sizes = tensor:size():fill(1)
  sizes[1], sizes[2] = self.steps, #self.lengths
  -- Moved before it is expanded, so that only time x batch elements travel.
  local padding = tensor.new(sizes):copy(self:padding()):ne(0)
  return tensor:maskedFill(padding:expand(tensor:size()), value)
end

---@param tensor torch.Tensor
---@return torch.Tensor tensor with zeros in its padding
function Layout:clearPadding(tensor)
  return self:fillPadding(tensor, 0)
end

---@param self nn.SequenceLayout
---@param change fun(length: integer): integer
---@return nn.SequenceLayout
local function with_lengths(self, change)
  local lengths = {}
  for i, length in ipairs(self.lengths) do
    lengths[i] = change(length)
  end
  return Layout.new(lengths, change(self.steps))
end

---The layout of groups of `k` frames, which remembers this one.
---@param k integer
---@return nn.SequenceLayout
function Layout:stacked(k)
  local groups = with_lengths(self, function(length)
    return math.ceil(length / k)
  end)
  groups.origin = { k = k, layout = self }
  return groups
end

---The layout once each frame is cut into `k`.
---@param k integer
---@return nn.SequenceLayout
function Layout:unstacked(k)
  if self.origin and self.origin.k == k then return self.origin.layout end
  return with_lengths(self, function(length)
    return length * k
  end)
end

---@return string
function Layout:__tostring__()
  local shown = table.concat(self.lengths, ", ", 1, math.min(#self.lengths, 8))
  return ("lengths %s%s of %d"):format(shown, #self.lengths > 8 and ", ..." or "", self.steps)
end
