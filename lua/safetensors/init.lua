---safetensors: tensors by name, in the format that PyTorch, JAX and Hugging Face exchange.
local options = require("rekindle.options")
local read = require("safetensors.read")
local replace = require("torch.file.replace")
local shards = require("safetensors.shards")
local torch = require("torch")
local using = require("torch.file.using")
local write = require("safetensors.write")

local safetensors = {}

local LOAD_OPTIONS = { keepTypes = { options.boolean, false } }

---Reads every tensor of a file, of an index of shards, or of a folder with either. F16 and BF16
---become FloatTensors, unless `keepTypes` is set. The file cannot run code.
---@param path string
---@param settings? { keepTypes?: boolean }
---@return table<string, torch.Tensor> tensors
---@return table<string, string> metadata
function safetensors.load(path, settings)
  local keep_types = options.read("safetensors.load", settings, LOAD_OPTIONS).keepTypes
  return shards.load(path, function(file)
    return using(torch.DiskFile(file, "r"), function(opened)
      return read(opened, keep_types)
    end)
  end)
end

---Writes tensors of any type and device. The file at `path` is replaced only once the new one is
---whole.
---@param path string
---@param tensors table<string, torch.Tensor>
---@param metadata? table<string, string>
function safetensors.save(path, tensors, metadata)
  replace(path, function(file)
    write(file, tensors, metadata or {})
  end)
end

return safetensors
