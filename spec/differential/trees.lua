-- Copying and comparing nested tables of tensors.
local torch = require("torch")
local tree = require("torch.support.tree")
local values = require("nn.values")

local trees = { map = values.map_tensors }

-- Calls `visit` on each tensor of `value` in a fixed order, with what `other` has at its place.
function trees.each(value, visit, other)
  tree.map(function(leaf, match)
    if torch.isTensor(leaf) then visit(leaf, match) end
  end, value, other)
end

function trees.tensors(value)
  local tensors = {}
  trees.each(value, function(tensor)
    table.insert(tensors, tensor)
  end)
  return tensors
end

function trees.copy(value)
  return trees.map(value, function(tensor)
    return tensor:clone()
  end)
end

function trees.is_real(tensor)
  return torch.type(tensor) == "torch.DoubleTensor" or torch.type(tensor) == "torch.FloatTensor"
end

function trees.is_finite(tensor)
  return tensor:dim() == 0 or tensor:norm(1) < math.huge
end

-- Normal noise with the sizes of each real tensor. Other tensors are kept.
function trees.noise(value)
  local noise = trees.copy(value)
  trees.each(noise, function(tensor)
    if trees.is_real(tensor) and tensor:dim() > 0 then tensor:copy(torch.randn(tensor:size())) end
  end)
  return noise
end

-- Adds a multiple of `term` to the real tensors of `value`.
function trees.add(value, factor, term)
  trees.each(value, function(tensor, other)
    if trees.is_real(tensor) and tensor:dim() > 0 then tensor:add(factor, other) end
  end, term)
  return value
end

-- Moves the elements of a value in their last digits. Whole numbers, which may be positions, stay.
function trees.shake(value, size)
  trees.each(value, function(tensor)
    if not trees.is_real(tensor) then return end
    tensor:apply(function(x)
      return x % 1 ~= 0 and x * (1 + size * (math.random() - 0.5)) or x
    end)
  end)
  return value
end

function trees.dot(a, b)
  local sum = 0
  trees.each(a, function(tensor, other)
    if trees.is_real(tensor) and tensor:dim() > 0 then sum = sum + tensor:dot(other) end
  end, b)
  return sum
end

-- The largest difference, relative to the largest element wanted if that is above 1. It is
-- infinite for a NaN or another shape. Where a NaN or infinity is wanted, anything will do.
function trees.gap(got, want)
  local tensors, largest, gap = trees.tensors(want), 1, 0
  for _, tensor in ipairs(tensors) do
    if not trees.is_finite(tensor) then return 0 end
    if tensor:dim() > 0 then largest = math.max(largest, tensor:double():norm(math.huge)) end
  end
  trees.each(want, function(wanted, own)
    if not (torch.isTensor(own) and own:isSameSizeAs(wanted) and trees.is_finite(own)) then
      gap = math.huge
    elseif own:dim() > 0 then
      gap = math.max(gap, (own:double() - wanted:double()):norm(math.huge) / largest)
    end
  end, got)
  return #trees.tensors(got) == #tensors and gap or math.huge
end

return trees
