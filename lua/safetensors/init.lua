---safetensors: tensors by name, in the format that PyTorch, JAX and Hugging Face exchange.
---A model may be in several files (shards), with an index in JSON that maps each tensor to one.
local json = require("cjson.safe")
local lfs = require("lfs")
local options = require("rekindle.options")
local read = require("safetensors.read")
local replace = require("torch.file.replace")
local sorted_keys = require("torch.support.sorted_keys")
local torch = require("torch")
local using = require("torch.file.using")
local write = require("safetensors.write")

local safetensors = {}

local LOAD_OPTIONS = { keepTypes = { options.boolean, false } }
local MAX_INDEX_BYTES = 100e6
---What a folder's model may be called, the likeliest first.
local MODEL_NAMES = {
  "^model%.safetensors$",
  "^model%.safetensors%.index%.json$",
  "^[^.].*%.safetensors%.index%.json$",
  "^[^.].*%.safetensors$",
}

---@param path string
---@param cause string
---@param ... any
---@return any never
local function refuse(path, cause, ...)
  error(("cannot read %s: %s"):format(path, cause:format(...)), 0)
end

---The model's file, or its index, in a folder.
---@param folder string
---@return string
local function find_model(folder)
  for _, pattern in ipairs(MODEL_NAMES) do
    local found = {}
    for name in lfs.dir(folder) do
      if name:find(pattern) then found[#found + 1] = name end
    end
    table.sort(found)
    if found[1] and found[1]:find("%-%d+%-of%-%d+%.safetensors$") then
      refuse(folder, "it has shards, such as %s, but no .safetensors.index.json", found[1])
    elseif #found > 1 then
      refuse(folder, "it has several models, so name one: %s", table.concat(found, ", "))
    elseif found[1] then
      return folder .. "/" .. found[1]
    end
  end
  return refuse(folder, "it is a folder without a .safetensors file")
end

---The text of a file, if it is JSON. A safetensors file has zeros in its first eight bytes.
---@param path string
---@return string?
local function read_index(path)
  local file = lfs.attributes(path, "mode") == "file" and io.open(path, "rb")
  if not file then return nil end
  local head = (file:read(16) or ""):gsub("^\239\187\191", "")
  local text = head:find("^%s*{%Z*$") and head .. (file:read(MAX_INDEX_BYTES) or "")
  file:close()
  if text and #text > MAX_INDEX_BYTES then refuse(path, "the index is longer than 100 MB") end
  return text or nil
end

---@param path string of the index
---@param text string
---@return table<string, string> shard_of by the tensor's name
---@return string[] names of the shards
local function parse_index(path, text)
  local index, cause = json.decode(text)
  local shard_of, names = index and index.weight_map, {}
  if type(shard_of) ~= "table" or #shard_of > 0 then
    refuse(path, "it is neither safetensors nor an index of shards: %s", cause or "no weight_map")
  end
  for tensor, name in pairs(shard_of) do
    -- Only the name is checked: Hugging Face's cache keeps each shard as a link to another folder.
    local is_inside = type(name) == "string" and name:find("^[^/%z]%Z*$")
    if not is_inside or ("/" .. name .. "/"):find("/../", 1, true) then
      refuse(path, "the shard of '%s' is not the name of a file inside the index's folder", tensor)
    end
    names[name] = true
  end
  return shard_of, sorted_keys(names)
end

---Reads every tensor of a file, of an index of shards, or of a folder with either. F16 and BF16
---become FloatTensors, unless `keepTypes` is set. The file cannot run code.
---@param path string
---@param settings? { keepTypes?: boolean }
---@return table<string, torch.Tensor> tensors
---@return table<string, string> metadata
function safetensors.load(path, settings)
  local keep_types = options.read("safetensors.load", settings, LOAD_OPTIONS).keepTypes
  local function load_file(name)
    return using(torch.DiskFile(name, "r"), read, keep_types)
  end
  if lfs.attributes(path, "mode") == "directory" then path = find_model(path) end
  local text = read_index(path)
  if not text then return load_file(path) end
  local folder, shard_of, names = path:match("^.*/") or "", parse_index(path, text)
  for _, name in ipairs(names) do
    if not lfs.attributes(folder .. name) then refuse(path, "its shard %s is missing", name) end
  end
  local tensors, metadata = {}, {}
  for _, name in ipairs(names) do
    local found, its_metadata = load_file(folder .. name)
    for key, tensor in pairs(found) do
      if (shard_of[key] or name) == name then
        if tensors[key] then refuse(path, "'%s' is in two shards, and not in the index", key) end
        tensors[key] = tensor
      end
    end
    for key, value in pairs(its_metadata) do
      metadata[key] = metadata[key] or value
    end
  end
  for _, key in ipairs(sorted_keys(shard_of)) do
    if not tensors[key] then refuse(path, "its shard %s lacks '%s'", shard_of[key], key) end
  end
  return tensors, metadata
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
