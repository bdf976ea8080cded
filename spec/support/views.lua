---Random views for property specs, and plain Lua lists of their values to compare with.
local torch = require("torch")

local views = {}

views.types = { "Byte", "Char", "Short", "Int", "Long", "Float", "Double" }

---@param list any[]
---@return any
function views.pick(list)
  return list[math.random(#list)]
end

---Mostly small, but often with a dimension past the kernels' vector, tile and block sizes.
---@return integer[]
function views.shape()
  local shape = {}
  for d = 1, math.random(4) do
    shape[d] = math.random(4)
  end
  if math.random(2) == 1 then shape[math.random(#shape)] = views.pick({ 9, 17, 33, 70 }) end
  if #shape <= 2 and math.random(3) == 1 then
    shape[math.random(#shape)] = views.pick({ 260, 1030 })
  end
  return shape
end

---A tensor of whole numbers from `low` to `high`, with its dimensions in any order in memory and
---perhaps with gaps and an offset.
---@param element string
---@param shape integer[]
---@param low integer
---@param high integer
---@return torch.Tensor
function views.random(element, shape, low, high)
  local order = {}
  for d = 1, #shape do
    table.insert(order, math.random(2) == 1 and math.random(d) or 1, d)
  end
  local strides, span = {}, views.pick({ 1, 1, 1, 2 })
  for _, d in ipairs(order) do
    strides[d] = span
    span = span * shape[d] + views.pick({ 0, 0, 3 })
  end
  local offset = math.random(3)
  local storage = torch[element .. "Tensor"](span + offset):random(low, high):storage()
  local sizes, steps = torch.LongStorage(shape), torch.LongStorage(strides)
  return torch[element .. "Tensor"](storage, offset, sizes, steps)
end

---The elements in row-major order, found from the strides alone.
---@param tensor torch.Tensor
---@return number[]
function views.values(tensor)
  local values = {}
  if tensor:dim() == 0 then return values end
  local stored, sizes, strides = tensor:storage(), tensor:size(), tensor:stride()
  local function walk(d, at)
    for i = 0, sizes[d] - 1 do
      if d < #sizes then
        walk(d + 1, at + i * strides[d])
      else
        values[#values + 1] = stored[at + i * strides[d]]
      end
    end
  end
  walk(1, tensor:storageOffset())
  return values
end

---Each line along `dim`, in row-major order of the other dimensions.
---@param tensor torch.Tensor
---@param dim integer
---@return number[][]
function views.lines(tensor, dim)
  for d = dim, tensor:dim() - 1 do
    tensor = tensor:transpose(d, d + 1)
  end
  local lines, length = {}, tensor:size(tensor:dim())
  for i, value in ipairs(views.values(tensor)) do
    if (i - 1) % length == 0 then lines[#lines + 1] = {} end
    table.insert(lines[#lines], value)
  end
  return lines
end

return views
