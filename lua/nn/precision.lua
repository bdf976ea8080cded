---Storing a model's parameters in a narrower type than it computes in. The layers in C convert such
---a parameter as they read it; see rk_param in core/layer/layer.h.
local check = require("nn.check")
local classes = require("torch.class")
local nn = require("nn.package")
local overrides = require("nn.overrides")
local tensor_classes = require("torch.tensor.classes")
local torch = require("torch")
local utils = require("nn.utils")

---@class nn.Module
local Module = nn.Module

local GRADIENT_FIELDS = { weight = "gradWeight", bias = "gradBias" }
local WEIGHT_READERS = { "updateOutput", "updateGradInput" }

---Whether a module's parameters are read by a layer in C.
---@param module nn.Module
---@return boolean
local function runs_in_c(module)
  local class = classes.of(module)
  while class and not rawget(class, "__layer") do
    class = classes.parent(class)
  end
  return class ~= nil and not overrides.any(module, WEIGHT_READERS, class)
end

---The stretch of a storage that a tensor covers.
---@class nn.Extent
---@field storage number its address
---@field first integer
---@field last integer

---@param tensor any
---@return nn.Extent? extent nil unless it is a tensor with elements
local function extent_of(tensor)
  if not torch.isTensor(tensor) or tensor:dim() == 0 then return nil end
  local first, length = tensor:storageOffset(), 0
  for d = 1, tensor:dim() do
    length = length + (tensor:size(d) - 1) * tensor:stride(d)
  end
  return { storage = torch.pointer(tensor:storage()), first = first, last = first + length }
end

---@param extent nn.Extent
---@return string
local function key_of(extent)
  return ("%.0f %.0f %.0f"):format(extent.storage, extent.first, extent.last)
end

---Sorts a model into the layers in C, and the memory that code in Lua computes with.
---@param module nn.Module
---@param layers nn.Module[]
---@param in_use nn.Extent[]
local function survey(module, layers, in_use)
  if runs_in_c(module) then return table.insert(layers, module) end
  if module.parameters == nn.Container.parameters then
    for _, inner in ipairs(module.modules) do
      survey(inner, layers, in_use)
    end
    return
  end
  for _, part in ipairs(module:listModules()) do
    for _, tensor in ipairs(part:parameters() or {}) do
      in_use[#in_use + 1] = extent_of(tensor)
    end
    for field in pairs(GRADIENT_FIELDS) do
      in_use[#in_use + 1] = extent_of(part[field])
    end
  end
end

---@param extent nn.Extent
---@param others nn.Extent[]
---@return boolean
local function overlaps(extent, others)
  for _, other in ipairs(others) do
    local meets = other.first <= extent.last and extent.first <= other.last
    if other.storage == extent.storage and meets then return true end
  end
  return false
end

---An empty tensor in place of a gradient, which backward sizes when it needs to. Gradients that
---showed the same elements get the same one, so that they stay shared.
---@param gradient any
---@param emptied table<string, torch.Tensor>
---@return any
local function empty_gradient(gradient, emptied)
  local extent = extent_of(gradient)
  if not extent then return gradient end
  local key = key_of(extent)
  emptied[key] = emptied[key] or gradient.new()
  return emptied[key]
end

---@param module nn.Module
---@param name any
---@return string name of the tensor type that `name` is computed in, on the same device
---@return integer block the elements that `name` stores together
local function compute_type(module, name)
  local class = type(name) == "string" and torch.getmetatable(name)
  local tensor = class and name:find("Tensor$") and class.new()
  local dtype = torch.isTensor(tensor)
    and tensor_classes.type_of(tensor --[[@as torch.Tensor]]).dtype
  local wanted = "a type such as torch.BFloat16Tensor or torch.HalfTensor"
  check.that(module, dtype and dtype.is_storage_only, wanted, name)
  ---@cast dtype torch.Dtype
  return tensor_classes.compute_type(tensor --[[@as torch.Tensor]]), dtype.block
end

---A matrix in a quantised type, or as it is unless its rows are whole blocks. Tensors that showed
---the same elements in the same shape get the same result, so that they stay shared.
---@param tensor torch.Tensor
---@param type string
---@param block integer
---@param cache table
---@return torch.Tensor
local function quantized(tensor, type, block, cache)
  if tensor:dim() ~= 2 or tensor:size(2) % block ~= 0 or not tensor:isContiguous() then
    return tensor
  end
  local key = ("%s %d"):format(key_of(assert(extent_of(tensor))), tensor:size(2))
  cache[key] = cache[key] or tensor:type(type)
  cache[tensor] = true -- keeps the storage alive, so that no other can take its address
  return cache[key]
end

---Stores the weights and biases in a 16-bit type, or the matrices in a quantised one, and converts
---the rest of the model to float. Their gradients are dropped until the next backward.
---Parameters that a module written in Lua computes with stay float.
---@param type string such as "torch.BFloat16Tensor", "torch.QInt8Tensor" or "torch.CudaHalfTensor"
---@return nn.Module self
function Module:storeParametersAs(type)
  local computed_in, block = compute_type(self, type)
  self:type(computed_in)
  local layers, in_use, cache, emptied = {}, {}, {}, {}
  survey(self, layers, in_use)
  for _, layer in ipairs(layers) do
    for field, gradient_field in pairs(GRADIENT_FIELDS) do
      local extent = extent_of(layer[field])
      if extent and not overlaps(extent, in_use) then
        layer[field] = block > 1 and quantized(layer[field], type, block, cache)
          or utils.recursiveType(layer[field], type, cache)
        layer[gradient_field] = empty_gradient(layer[gradient_field], emptied)
      end
    end
  end
  return self
end
