---Raw pointers to the memory of tensors and storages, for LuaJIT's FFI.
local classes = require("torch.tensor.classes")
local ffi = require("ffi")
local native = require("torch.native")
local torch = require("torch.package")

---The address of the first element. It is good until the storage is resized or collected.
---@param object torch.Tensor|torch.Storage
---@param asNumber? boolean gives an intptr_t
---@return any
function torch.data(object, asNumber)
  local kind = classes.type_of(object)
  local address = native.address(torch.isStorage(object) and kind.tensor.new(object) or object)
  return ffi.cast(asNumber and "intptr_t" or kind.dtype.ctype .. "*", address)
end

---The address of the C object: an rk_tensor, for the functions of rekindle/tensor.h.
---@param object torch.Tensor|torch.Storage
---@param asNumber? boolean gives an intptr_t
---@return any
function torch.cdata(object, asNumber)
  classes.type_of(object)
  return ffi.cast(asNumber and "intptr_t" or "void*", native.object_address(object))
end

---@type table<number, table> the objects that scripts have retained, by address
local retained = {}

---Keeps the object alive, with no Lua reference to it, until `free`.
---@param object torch.Tensor|torch.Storage
local function retain(object)
  local address = torch.pointer(object)
  retained[address] = { object = object, earlier = retained[address] }
end

---Undoes one `retain`.
---@param object torch.Tensor|torch.Storage
local function free(object)
  local address = torch.pointer(object)
  if not retained[address] then error("free: the object has not been retained", 2) end
  retained[address] = retained[address].earlier
end

for _, methods in ipairs({ native.Tensor, native.Storage }) do
  methods.data, methods.cdata, methods.retain, methods.free = torch.data, torch.cdata, retain, free
end
