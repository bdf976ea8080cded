---Declares torch.CudaTensor and its siblings, and returns cutorch's functions for pinned tensors.
local classes = require("torch.tensor.classes")
local torch = require("torch")
local driver = require("cutorch.driver")(...)

local functions = {}

---A copy that the host does not wait for, between a GPU and a pinned tensor of the same element
---type. The pinned one must be left alone until a synchronisation. Any other copy is a plain one.
---@param self torch.Tensor
---@param source torch.Tensor
---@return torch.Tensor
local function copy_async(self, source)
  return driver.start_copy(self, source) and self or self:copy(source)
end

for _, dtype in ipairs(classes.dtypes) do
  local element = dtype.name
  local short = element == "Float" and "" or element
  local declared = classes.declare("Cuda" .. short, driver.family, dtype, "cuda" .. short)
  local host = torch[element .. "Tensor"]
  declared.tensor.getDevice, declared.storage.getDevice = driver.device_of, driver.device_of
  declared.tensor.copyAsync, host.copyAsync = copy_async, copy_async

  ---A host tensor that stays in pinned memory as it grows.
  ---@param ... integer|torch.Storage sizes
  ---@return torch.Tensor
  local function create_pinned(...)
    local tensor = host(driver.pinned_storage(host()))
    return select("#", ...) > 0 and tensor:resize(...) or tensor
  end
  functions["createCudaHost" .. short .. "Tensor"] = create_pinned
  functions["createCudaHost" .. element .. "Tensor"] = create_pinned
end

return functions
