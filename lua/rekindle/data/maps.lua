---Maps: the tensors in a target that lie over an image, such as a mask or a depth image.
local torch = require("torch")
local tree = require("torch.support.tree")

local maps = {}

---A map may be up to this many times smaller than its image. A smaller target is more likely a list
---of boxes or points.
local MAX_STRIDE = 8

---A map's last two sizes are the image's, or both a whole multiple or a whole fraction of them.
---@param value any
---@param height integer of the image
---@param width integer
---@return boolean
local function is_map(value, height, width)
  if not torch.isTensor(value) or value:dim() < 2 then return false end
  local rows, columns = value:size(value:dim() - 1), value:size(value:dim())
  local divides = rows % height == 0 or height % rows == 0 and rows * MAX_STRIDE >= height
  return divides and rows * width == columns * height
end
maps.is_map = is_map

---Whether a target has a map that lies over both pictures.
---@param target any
---@param first any
---@param second any
---@return boolean
function maps.is_shared(target, first, second)
  local function lies_over(leaf, picture)
    local dims = torch.isTensor(picture) and picture:dim() or 0
    return dims >= 2 and is_map(leaf, picture:size(dims - 1), picture:size(dims))
  end
  local found = false
  tree.map(function(leaf)
    found = found or lies_over(leaf, first) and lies_over(leaf, second)
  end, target)
  return found
end

---Whether two versions of one target hold the same tensors. NaN marks a gap, and equals itself.
---@param first any
---@param second any
---@return boolean
function maps.agree(first, second)
  local agrees = true
  tree.map(function(a, b)
    if not (agrees and torch.isTensor(a)) or a == b then return end
    agrees = a:isSameSizeAs(b) and not a:lt(b):any() and not a:gt(b):any()
  end, first, second)
  return agrees
end

---The transforms that move the target's maps along with their picture.
---@type table<function, true>
maps.movers = setmetatable({}, { __mode = "k" })

---@param transform rekindle.Transform
---@return rekindle.Transform transform now listed in `movers`
function maps.mover(transform)
  maps.movers[transform] = true
  return transform
end

return maps
