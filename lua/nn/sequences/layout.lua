local check = require("nn.check")
local torch = require("torch")

---The length of each sequence in a padded batch of time x batch x features. Sequence `s` fills
---steps 1 to `lengths[s]`, and the rest is padding. A layout never changes, and neither may the
---tensors that its methods return. Those are on the host; operations on any device accept them.
---@class nn.SequenceLayout
---@field lengths integer[] each at least 1
---@field steps integer the size of the time dimension
---@field frames integer the sum of the lengths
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

---Where the frames are among the time * batch rows, in order, as a LongTensor.
Layout.rows = cached(function(self)
  local all = torch.LongTensor():range(1, self.steps * #self.lengths)
  return all:maskedSelect(self:padding():eq(0):view(-1))
end)

---Sets the padding of a tensor of time x batch x ... to zero, in place.
---@param tensor torch.Tensor
---@return torch.Tensor tensor
function Layout:clearPadding(tensor)
  if self:isFull() then return tensor end
  local sizes = tensor:size():fill(1)
  sizes[1], sizes[2] = self.steps, #self.lengths
  local padding = self:padding():view(sizes)
  -- Moved before it is expanded, so that only time x batch elements travel.
  if tensor.getDevice then padding = padding:type("torch.CudaByteTensor") end
  return tensor:maskedFill(padding:expand(tensor:size()), 0)
end

---@return string
function Layout:__tostring__()
  local shown = table.concat(self.lengths, ", ", 1, math.min(#self.lengths, 8))
  return ("lengths %s%s of %d"):format(shown, #self.lengths > 8 and ", ..." or "", self.steps)
end
