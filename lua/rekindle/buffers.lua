---What a model learns besides its parameters, such as the statistics of batch normalisation.
local options = require("rekindle.options")
local torch = require("torch")

local buffers = {}

---The tensors in fields whose names start with "running", in an order that checkpoints rely on.
---@param model nn.Module
---@return torch.Tensor[]
function buffers.of(model)
  local found = {}
  for _, module in ipairs(model:listModules()) do
    local fields = {}
    for key, value in pairs(module) do
      if type(key) == "string" and key:find("^running") and torch.isTensor(value) then
        fields[key] = value
      end
    end
    for _, key in ipairs(options.keys(fields)) do
      found[#found + 1] = fields[key]
    end
  end
  return found
end

return buffers
