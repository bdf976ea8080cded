---The same tensors always give the same bytes. The widest elements come first, after a header that
---is padded to 8 bytes, so that a reader which maps the file finds every tensor aligned.
local dtypes = require("safetensors.dtypes")
local json = require("cjson").new()
local tensor_classes = require("torch.tensor.classes")
local torch = require("torch")
local valid_utf8 = require("torch.support.valid_utf8")

---@param cause string
---@param ... any
local function refuse(cause, ...)
  error("safetensors.save: " .. cause:format(...), 0)
end

---A string in JSON. Other readers refuse a whole file for one that is not UTF-8.
---@param text any
---@param what string
---@return string
local function quoted(text, what)
  if type(text) ~= "string" then
    refuse("%s must be a string, but is %s", what, torch.type(text))
  end
  if valid_utf8(text) ~= text then refuse("%s must be UTF-8, but is '%s'", what, text) end
  return json.encode(text)
end

---@param value any
---@param what string
local function check_table(value, what)
  if torch.type(value) == "table" then return end
  local hint = torch.isTypeOf(value, "nn.Module") and ": pass its stateDict()" or ""
  refuse("expected a table of %s by name, got %s%s", what, torch.type(value), hint)
end

---@param metadata any
---@return string? member of the header
local function metadata_member(metadata)
  check_table(metadata, "strings")
  local members = {}
  for key, value in pairs(metadata) do
    local name = quoted(key, "a key of the metadata")
    table.insert(members, name .. ":" .. quoted(value, "the metadata " .. name))
  end
  table.sort(members)
  return members[1] and '"__metadata__":{' .. table.concat(members, ",") .. "}"
end

---@param tensors any
---@return { name: string, key: string, tensor: torch.Tensor, dtype: string }[]
local function in_order(tensors)
  check_table(tensors, "tensors")
  local entries = {}
  for name, tensor in pairs(tensors) do
    local key = quoted(name, "a tensor's name")
    if name == "__metadata__" then refuse("the name __metadata__ is reserved") end
    if not torch.isTensor(tensor) then
      refuse("'%s' must be a tensor, but is %s", name, torch.type(tensor))
    end
    local code = tensor_classes.type_of(tensor).dtype.code
    code = dtypes[code] and code or "F32" -- the format has no quantised types
    table.insert(entries, { name = name, key = key, tensor = tensor, dtype = code })
  end
  table.sort(entries, function(a, b)
    local wider = dtypes[a.dtype].bytes - dtypes[b.dtype].bytes
    return wider > 0 or wider == 0 and a.key < b.key
  end)
  return entries
end

---A storage with the elements of `tensor` in order, and no others.
---@param tensor torch.Tensor
---@return torch.Storage
local function elements_of(tensor)
  if tensor_classes.type_of(tensor).dtype.block > 1 then return tensor:float():storage() end
  local is_whole = tensor:isContiguous() and tensor:storage():size() == tensor:nElement()
  return (is_whole and tensor or tensor.new():resize(tensor:size()):copy(tensor)):storage()
end

---@param file torch.DiskFile
---@param tensors table<string, torch.Tensor>
---@param metadata table<string, string>
---@param scalars table<string, true> by name
return function(file, tensors, metadata, scalars)
  local entries, members, first = in_order(tensors), { metadata_member(metadata) }, 0
  for name in pairs(scalars) do
    local count = tensors[name] and tensors[name]:nElement()
    if count ~= 1 then refuse("the scalar '%s' must be a tensor of one element", name) end
  end
  for _, entry in ipairs(entries) do
    local tensor = entry.tensor
    local shape = tensor:dim() > 0 and table.concat(tensor:size():totable(), ",") or "0"
    if scalars[entry.name] then shape = "" end
    local stop = first + tensor:nElement() * dtypes[entry.dtype].bytes
    local member = '%s:{"dtype":"%s","shape":[%s],"data_offsets":[%.0f,%.0f]}'
    table.insert(members, member:format(entry.key, entry.dtype, shape, first, stop))
    first = stop
  end
  local header = "{" .. table.concat(members, ",") .. "}"
  header = header .. (" "):rep(-#header % 8)
  if #header > 100e6 then refuse("the names and the metadata take more than 100 MB") end

  file:binary():littleEndianEncoding():writeLong(#header)
  file:writeString(header)
  for _, entry in ipairs(entries) do
    if entry.tensor:nElement() > 0 then
      file["write" .. dtypes[entry.dtype].element](file, elements_of(entry.tensor))
    end
  end
end
