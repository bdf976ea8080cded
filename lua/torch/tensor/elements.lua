---Calling a Lua function on each element, through pointers, so that LuaJIT compiles the loop.
local classes = require("torch.tensor.classes")
local native = require("torch.native")
local torch = require("torch.package")

local Tensor = native.Tensor

---@param value any
---@return number
local function checked(value)
  return tonumber(value)
    or error("the function must return a number or nothing, not a " .. torch.type(value), 0)
end

---Visits the elements in row-major order. `others` hold the further arguments, densely.
---@param tensor torch.Tensor
---@param fn function
---@param others torch.Tensor[]
local function visit(tensor, fn, others)
  local dense = tensor:isContiguous()
  local size = dense and { tensor:nElement() } or tensor:size():totable()
  local stride = dense and { 1 } or tensor:stride():totable()
  local x, u, v = tensor:data(), others[1] and others[1]:data(), others[2] and others[2]:data()
  local visited = 0

  local function visit_row(start, length, step, first)
    for i = 0, length - 1 do
      local at = start + i * step
      local value
      if v then
        value = fn(tonumber(x[at]), u[first + i], v[first + i])
      elseif u then
        value = fn(tonumber(x[at]), u[first + i])
      else
        value = fn(tonumber(x[at]))
      end
      if value then x[at] = checked(value) end
    end
  end

  local function walk(dim, start)
    if dim == #size then
      visit_row(start, size[dim], stride[dim], visited)
      visited = visited + size[dim]
      return
    end
    for i = 0, size[dim] - 1 do
      walk(dim + 1, start + i * stride[dim])
    end
  end
  walk(1, 0)
end

---@param name string
---@param tensor torch.Tensor
---@param fn any
---@param others torch.Tensor[]
---@return torch.Tensor
local function update_elements(name, tensor, fn, others)
  if type(fn) ~= "function" then
    error(("Tensor:%s: expected a function, got %s"):format(name, torch.type(fn)), 2)
  end
  for i, other in ipairs(others) do
    if not torch.isTensor(other) or other:nElement() ~= tensor:nElement() then
      local got = torch.isTensor(other) and other:nElement() or torch.type(other)
      local message = "Tensor:%s: expected a tensor of %d elements, got %s"
      error(message:format(name, tensor:nElement(), got), 2)
    end
    others[i] = torch.DoubleTensor():resizeAs(other):copy(other)
  end
  local kind = classes.type_of(tensor)
  local addressable = kind.on_host and not kind.dtype.is_storage_only
  local target = addressable and tensor or tensor:double()
  if tensor:dim() == 0 then return tensor end
  native.borrow(target, function()
    visit(target, fn, others)
  end)
  return addressable and tensor or tensor:copy(target)
end

---Replaces each element by what `fn` returns for it, unless that is nil.
---@param fn fun(x: number): number?
---@return torch.Tensor self
function Tensor:apply(fn)
  return update_elements("apply", self, fn, {})
end

---Like `apply`, with the matching element of another tensor.
---@param other torch.Tensor
---@param fn fun(x: number, u: number): number?
---@return torch.Tensor self
function Tensor:map(other, fn)
  return update_elements("map", self, fn, { other or false })
end

---Like `apply`, with the matching elements of two other tensors.
---@param first torch.Tensor
---@param second torch.Tensor
---@param fn fun(x: number, u: number, v: number): number?
---@return torch.Tensor self
function Tensor:map2(first, second, fn)
  return update_elements("map2", self, fn, { first or false, second or false })
end
