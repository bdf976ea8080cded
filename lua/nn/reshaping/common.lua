---What the reshaping layers share.
local check = require("nn.check")
local describe = require("nn.describe")
local padded = require("nn.sequences.padded")
local torch = require("torch")
local values = require("nn.values")

local common = {}

---@param module table
---@param name string
---@param value any
---@param least? integer without it, any whole number but 0 will do
---@return integer
function common.whole(module, name, value, least)
  local holds = type(value) == "number" and value % 1 == 0
  holds = holds and (least and value >= least or not least and value ~= 0)
  local expected = least and ("a whole number from %d as "):format(least)
    or "a whole number other than 0 as "
  return check.that(module, holds, expected .. name, value)
end

---A copy of a list of one or more sizes.
---@param module table
---@param sizes any
---@return integer[]
function common.size_list(module, sizes)
  local list = {}
  for i, size in ipairs(check.list(module, sizes, "the sizes", 1)) do
    list[i] = common.whole(module, "a size", size, 1)
  end
  return list
end

---One dimension or a list of them, as a list.
---@param module table
---@param dims any
---@return integer[]
function common.dimension_list(module, dims)
  local list = {}
  for i, dim in ipairs(type(dims) == "table" and dims or { dims or false }) do
    list[i] = common.whole(module, "a dimension", dim or nil)
  end
  check.that(module, list[1], "at least one dimension", dims)
  return list
end

---The dimensions of `x` that a list names, each once.
---@param module table
---@param x torch.Tensor
---@param dims integer[]
---@return integer[] found counting from 1
---@return table<integer, boolean?> is_named
function common.resolve(module, x, dims)
  local found, is_named = {}, {}
  for i, dim in ipairs(dims) do
    found[i] = check.dimension(module, x, dim)
    if is_named[found[i]] then check.fail(module, "dimension %d is named twice", found[i]) end
    is_named[found[i]] = true
  end
  return found, is_named
end

---A tensor that the module owns, of the type of `like`, kept in `module.buffers`. `output` cannot
---serve as one, since it may be a view of the input.
---@param module table
---@param name string
---@param like torch.Tensor
---@param sizes? integer[]|torch.Storage
---@return torch.Tensor
function common.buffer(module, name, like, sizes)
  module.buffers = module.buffers or {}
  local buffer = module.buffers[name]
  local is_like = torch.type(buffer) == torch.type(like)
  if not is_like or buffer:dim() > 0 and buffer:storage() == like:storage() then
    buffer = like.new()
    module.buffers[name] = buffer
  end
  if not sizes then return buffer end
  return buffer:resize(type(sizes) == "table" and torch.LongStorage(sizes) or sizes)
end

---`x` itself if it has no padding, and otherwise a copy in a buffer, with zeros there.
---@param module table
---@param name string
---@param x torch.Tensor
---@param layout? nn.SequenceLayout
---@return torch.Tensor
function common.cleared(module, name, x, layout)
  if not layout or layout:isFull() then return x end
  return layout:clearPadding(common.buffer(module, name, x, x:size()):copy(x))
end

---The tensor in a gradOutput, which must have the sizes of the one in the last output.
---@param module table
---@param gradOutput nn.Value
---@param output? nn.Value by default the module's
---@return torch.Tensor
function common.gradient(module, gradOutput, output)
  local gradient = check.tensor(module, padded.data(gradOutput), "gradOutput")
  local model = padded.data(output or module.output)
  if not torch.isTensor(model) or model:dim() == 0 then
    check.fail(module, "backward needs a forward pass on the same input")
  end
  if gradient:isSameSizeAs(model) then return gradient end
  local sizes = describe.value(model)
  return check.that(module, false, "a gradOutput of " .. sizes, gradient)
end

---A backward pass for what has no gradient.
---@param module table
---@param input nn.Value
---@return nn.Value
function common.no_gradient(module, input)
  module.gradInput = values.zeros(module.gradInput, input)
  return module.gradInput
end

---@param value any
---@return string
local function setting_text(value)
  return type(value) == "table" and "{" .. table.concat(value, ", ") .. "}" or tostring(value)
end

---Declares a class whose clearState drops its buffers, and whose printed form lists some fields.
---@param name string
---@param shown string[]
---@param parent_name? string
---@return any class
---@return any parent
function common.define(name, shown, parent_name)
  local class, parent = torch.class(name, parent_name or "nn.Module")

  function class:clearState()
    self.buffers = nil
    return parent.clearState(self)
  end

  if not shown[1] then return class, parent end
  function class:__tostring__()
    local texts = {}
    for _, field in ipairs(shown) do
      if self[field] then table.insert(texts, setting_text(self[field])) end
    end
    return ("%s(%s)"):format(torch.type(self), table.concat(texts, ", "))
  end
  return class, parent
end

return common
