---The rules of the containers and layers that make, take or rearrange tables.
local layers = require("nn.compile.layers")
local rules = require("nn.compile.rules")
local torch = require("torch")

local tables = {}

---@param first integer
---@param last integer
---@return integer[]
local function positions(first, last)
  local list = {}
  for i = first, last do
    list[#list + 1] = i
  end
  return list
end

---Gives each module the whole input.
---@type nn.compile.Rule
function tables.fan_out(to, container, input)
  local outputs = {}
  for i, module in ipairs(to.guards:read_deep(container, "modules")) do
    outputs[i] = to:lower(i, module, input)
  end
  return outputs
end

rules.register("nn.ConcatTable", tables.fan_out)

---Gives each of the first `count` modules its own item.
---@param to nn.compile.Lowering
---@param modules table[]
---@param count integer
---@param input table
---@return nn.compile.Symbol[]
function tables.item_by_item(to, modules, count, input)
  local outputs = {}
  for i = 1, count do
    outputs[i] = to:lower(i, modules[i], input[i])
  end
  return outputs
end

rules.register("nn.ParallelTable", function(to, container, input)
  local modules = to.guards:read_deep(container, "modules")
  local items = to:assume_items(input, positions(1, #modules))
  return items and tables.item_by_item(to, modules, #modules, items)
end)

rules.register("nn.MapTable", function(to, container, input)
  if type(input) ~= "table" or not to.guards:read(container, "module") then return nil end
  if #container.modules < #input then container:resize(#input) end
  return tables.item_by_item(to, to.guards:read_deep(container, "modules"), #input, input)
end)

---The slices of a tensor, on the guess that there are `count`. Each cut costs backward a pass over
---what it was cut from, so the tensor is halved again and again.
---@param to nn.compile.Lowering
---@param module table
---@param along { dimension: integer, nInputDims?: integer }
---@param whole integer slot
---@param count integer
---@return integer[] slots
function tables.slice(to, module, along, whole, count)
  local slices, half = {}, math.ceil(count / 2)
  for index = 1, count, half do
    local length = math.min(half, count + 1 - index)
    local settings = { total = count, index = index, length = length }
    settings.dimension, settings.nInputDims = along.dimension, along.nInputDims
    settings.__typename = torch.type(module)
    local part = assert(layers.emit(to, "Slices", settings, whole))
    to:mark_guess()
    local inner = length == 1 and { part } or tables.slice(to, module, along, part, length)
    table.move(inner, 1, length, index, slices)
  end
  return slices
end

rules.register("nn.SplitTable", function(to, module, input)
  local count = to.lengths[module]
  if not (count and count > 0 and to:assume_tensor(input)) then return nil end
  if not to.guards:read_presence(module, "gradInput") then return nil end
  local along = {
    dimension = to.guards:read(module, "dimension"),
    nInputDims = to.guards:read(module, "nInputDims"),
  }
  return tables.slice(to, module, along, input, count)
end)

rules.register("nn.Identity", function(_, _, input)
  return input
end)

rules.register("nn.SelectTable", function(to, module, input)
  local key = to.guards:read(module, "index")
  if type(key) == "number" and key < 0 then
    return type(input) == "table" and input[#input + key + 1] or nil
  end
  local items = to:assume_items(input, { key })
  return items and items[key]
end)

rules.register("nn.NarrowTable", function(to, module, input)
  local first = to.guards:read(module, "offset")
  local last = first + to.guards:read(module, "length") - 1
  local items = to:assume_items(input, positions(first, last))
  return items and table.move(items, first, last, 1, {})
end)

---Fails at a slot that may turn out to hold a table.
---@param to nn.compile.Lowering
---@param symbol nn.compile.Symbol
---@param leaves integer[]
---@return integer[]? leaves
local function flatten(to, symbol, leaves)
  if type(symbol) == "number" then
    leaves[#leaves + 1] = symbol
    return to.slots[symbol].is_tensor and leaves or nil
  end
  for _, item in ipairs(symbol) do
    if not flatten(to, item, leaves) then return nil end
  end
  return leaves
end

rules.register("nn.FlattenTable", function(to, _, input)
  if type(input) ~= "table" then return nil end
  -- A wrong guess can make this layer opaque, and it then reads programs that have already run.
  if to.guesses then to:read(input) end
  return flatten(to, input, {})
end)

return tables
