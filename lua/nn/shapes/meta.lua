---Meta tensors have sizes and no values, and take no memory. Every operation on them checks and
---sizes its results as usual, and computes nothing. One type stands for all floating-point ones.
local classes = require("torch.tensor.classes")
local native = require("nn.native")
local torch = require("torch")
local tree = require("torch.support.tree")
local values = require("nn.values")

local meta = {}

---What reading a meta tensor's values fails with.
meta.NO_VALUES = "a tensor that has only a shape"

---@type table<string, torch.ElementType> by element
local types = {}

---The type of meta tensors that stands for a tensor's.
---@param tensor torch.Tensor
---@return torch.ElementType
local function type_for(tensor)
  local dtype = classes.type_of(tensor).dtype
  return types[dtype.is_floating and "Double" or dtype.name]
end

local convert = torch.DoubleTensor.type

---A meta tensor stays one, whatever it is converted to.
---@param self torch.Tensor
---@param name? string
---@return any
local function convert_meta(self, name)
  local class = name and torch.getmetatable(name)
  return convert(self, class and type_for(class.new()).tensor.__typename or name)
end

for _, dtype in ipairs(classes.dtypes) do
  local element = dtype.name
  if not dtype.is_storage_only then
    local prefix = "Shape" .. (element == "Double" and "" or element)
    types[element] = classes.declare(prefix, native.shapes_device(), dtype)
    types[element].tensor.type = convert_meta
    torch[prefix .. "Tensor"], torch[prefix .. "Storage"] = nil, nil
  end
end

---A meta tensor with a tensor's sizes and strides.
---@param tensor torch.Tensor
---@param storages table keeps the results for tensors that share memory sharing it
---@return torch.Tensor
function meta.like(tensor, storages)
  local kind = type_for(tensor)
  if tensor:dim() == 0 then return kind.tensor.new() end
  local key = torch.pointer(tensor:storage())
  storages[key] = storages[key] or kind.storage.new(tensor:storage():size())
  return kind.tensor.new(storages[key], tensor:storageOffset(), tensor:size(), tensor:stride())
end

---Calls a function while new tensors are meta tensors by default.
---@param action function
---@param ... any
function meta.by_default(action, ...)
  local usual = torch.getdefaulttensortype()
  torch.setdefaulttensortype(types.Double.tensor.__typename)
  local ok, message = pcall(action, ...)
  torch.setdefaulttensortype(usual)
  if not ok then error(message, 0) end
end

---The sizes of a tensor as a list or a LongStorage, or any nesting of tables of those. A tensor
---stands for its sizes, and an nn.SequenceLayout for itself.
---@alias nn.Shape any

---@param sizes any[]
---@return torch.Tensor
local function of_sizes(sizes)
  for i = 1, table.maxn(sizes) do
    local size = sizes[i]
    if type(size) ~= "number" or size < 1 or size % 1 ~= 0 or size > 2 ^ 53 then
      local got = type(size) == "number" and size or torch.type(size)
      error(("size %d of a shape must be a whole number from 1, but is %s"):format(i, got), 0)
    end
  end
  return types.Double.tensor.new(torch.LongStorage(sizes))
end

---Trees whose leaves are lists of sizes.
local shapes = tree.with({
  is_branch = function(shape)
    return tree.is_branch(shape) and type(shape[1]) ~= "number"
  end,
})

---@param shape nn.Shape
---@return nn.Value
function meta.of_shape(shape)
  return shapes.map(function(leaf)
    if torch.isTensor(leaf) then return meta.like(leaf, {}) end
    if torch.isStorage(leaf) then return of_sizes(leaf:totable()) end
    if torch.type(leaf) == "nn.SequenceLayout" then return leaf end
    if torch.type(leaf) == "table" then return of_sizes(leaf) end
    error("expected a shape such as {64, 3, 32, 32}, got " .. torch.type(leaf), 0)
  end, shape)
end

---@param value nn.Value
---@return nn.Shape
function meta.shape_of(value)
  return values.map_tensors(value, function(tensor)
    return tensor:size():totable()
  end)
end

return meta
