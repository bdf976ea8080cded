-- Comparing values by their contents, for torch.Tester.
local torch = require("torch.package")

local difference = {}

---@param tensor torch.Tensor
---@return string
local function sizes_of(tensor)
  return tensor:dim() == 0 and "empty" or table.concat(tensor:size():totable(), "x")
end

---NaN on either side counts as a difference; equal infinities do not.
---@param a torch.Tensor
---@param b torch.Tensor of the same type and count
---@param tolerance number
---@return string?
local function between_elements(a, b, tolerance)
  if a:nElement() == 0 then return nil end
  local x, y = a:double(), b:double()
  local gaps = torch.add(x, -1, y):abs():maskedFill(x:eq(y), 0)
  local largest = gaps:ne(gaps):max() == 1 and 0 / 0 or gaps:max()
  -- A double cannot tell all longs apart.
  if largest == 0 and a:type() == "torch.LongTensor" then largest = a:ne(b):max() end
  if largest <= tolerance then return nil end
  return ("max diff=%s, tolerance=%s"):format(largest, tolerance)
end

---Says how two tensors differ, or returns nil.
---@param a torch.Tensor
---@param b torch.Tensor
---@param tolerance number
---@param ignores_shape? boolean whether equal counts of elements are enough
---@return string?
function difference.between_tensors(a, b, tolerance, ignores_shape)
  if a:type() ~= b:type() then return ("the types are %s and %s"):format(a:type(), b:type()) end
  if a:nElement() ~= b:nElement() or not (ignores_shape or sizes_of(a) == sizes_of(b)) then
    return ("the sizes are %s and %s"):format(sizes_of(a), sizes_of(b))
  end
  return between_elements(a, b, tolerance)
end

---@param storage torch.Storage
---@return torch.Tensor
local function as_tensor(storage)
  return torch.getconstructortable((torch.type(storage):gsub("Storage$", "Tensor")))(storage)
end

---Says how two values differ, unless both are tables.
---@param a any
---@param b any
---@param tolerance number
---@return string?
local function between_leaves(a, b, tolerance)
  if torch.type(a) ~= torch.type(b) then
    return ("the types are %s and %s"):format(torch.type(a), torch.type(b))
  end
  if torch.isTensor(a) then return difference.between_tensors(a, b, tolerance) end
  if torch.isStorage(a) then
    return difference.between_tensors(as_tensor(a), as_tensor(b), tolerance)
  end
  if a == b then return nil end
  if type(a) ~= "number" then return ("%s is not %s"):format(tostring(a), tostring(b)) end
  if math.abs(a - b) <= tolerance then return nil end
  return ("%.17g and %.17g differ by %s, tolerance=%s"):format(a, b, math.abs(a - b), tolerance)
end

---@class torch.tools.Pair
---@field a any
---@field b any
---@field key? any
---@field parent? torch.tools.Pair

---@param pair torch.tools.Pair
---@return string
local function path_of(pair)
  local path = ""
  while pair.parent do
    path = ("[%s]%s"):format(tostring(pair.key), path)
    pair = assert(pair.parent)
  end
  return path == "" and "" or ("at %s: "):format(path)
end

---Says where and how two values differ, or returns nil. Tables may be deep or cyclic.
---@param a any
---@param b any
---@param tolerance number
---@return string?
function difference.between(a, b, tolerance)
  local queue, compared = { { a = a, b = b } }, {}
  for _, pair in ipairs(queue) do
    local x, y = pair.a, pair.b
    if type(x) ~= "table" or type(y) ~= "table" then
      local found = between_leaves(x, y, tolerance)
      if found then return path_of(pair) .. found end
    elseif not (compared[x] and compared[x][y]) then
      compared[x] = compared[x] or {}
      compared[x][y] = true
      for key, value in pairs(x) do
        queue[#queue + 1] = { a = value, b = y[key], key = key, parent = pair }
      end
      for key, value in pairs(y) do
        if x[key] == nil then queue[#queue + 1] = { b = value, key = key, parent = pair } end
      end
    end
  end
  return nil
end

return difference
