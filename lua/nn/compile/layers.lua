---The rules of the layers that are written in C.
local native = require("nn.native")
local nn = require("nn.package")
local rules = require("nn.compile.rules")
local torch = require("torch")

local layers = {}

---The slots that a layer reads; nil unless the input is of the kind that it takes.
---@param input nn.compile.Symbol
---@param takes_list boolean
---@return integer[]?
local function sources_of(input, takes_list)
  if type(input) == "number" then return not takes_list and { input } or nil end
  if not takes_list or not input[1] then return nil end
  for i = 1, #input do
    if type(input[i]) ~= "number" then return nil end
  end
  return table.move(input, 1, #input, 1, {})
end

---What native.lowering says of each layer, as a list.
---@type table<string, table>
local descriptions = {}

---Adds a layer in C to the latest program, unless it does not take an input of that kind.
---@param to nn.compile.Lowering
---@param layer string
---@param module table or any table with the fields that the layer reads
---@param input nn.compile.Symbol
---@return integer? slot
function layers.emit(to, layer, module, input)
  descriptions[layer] = descriptions[layer] or { native.lowering(layer) }
  local add, fields, lists, takes_list, learns = unpack(descriptions[layer])
  local sources = sources_of(input, takes_list)
  if not sources then return nil end
  for _, field in ipairs(fields) do
    to.guards:read(module, field)
  end
  for _, field in ipairs(lists) do
    to.guards:read_deep(module, field)
  end
  return to:emit({
    add = add,
    fields = module,
    name = module.__typename,
    sources = sources,
    propagates = not learns or to.guards:read_presence(module, "gradInput"),
  })
end

---@param to nn.compile.Lowering
---@param input nn.compile.Symbol
---@return boolean
local function takes_tensor(to, _, input)
  return to:assume_tensor(input)
end

---@return boolean
local function always()
  return true
end

---For the layers that Lua wraps: when the wrapping changes no result.
---@type table<string, fun(to: nn.compile.Lowering, module: table, input: nn.compile.Symbol): any>
local unwrapped = {
  LookupTable = function(to, module)
    return not to.guards:read(module, "maxNorm") and to.guards:read(module, "gradWeight")
  end,
  AddConstant = function(to, module)
    return type(to.guards:read(module, "constant_scalar")) == "number"
  end,
  SpatialFullConvolution = takes_tensor,
  VolumetricFullConvolution = takes_tensor,
  SpatialMaxPooling = always,
  VolumetricMaxPooling = always,
}

for name in pairs(nn) do
  local class = torch.getmetatable("nn." .. name)
  local layer = class and class.parameters and rawget(class, "__layer")
  local is_plain = layer and debug.getinfo(class.updateOutput, "S").what == "C"
  local applies = is_plain and always or layer and unwrapped[name]
  if applies then
    rules.register("nn." .. name, function(to, module, input)
      return applies(to, module, input) and layers.emit(to, layer, module, input) or nil
    end)
  end
end

return layers
