---The rules of the containers that give one tensor, or whatever their last module gives.
local layers = require("nn.compile.layers")
local rules = require("nn.compile.rules")
local tables = require("nn.compile.tables")
local torch = require("torch")

rules.register("nn.Sequential", function(to, container, value)
  for i, module in ipairs(to.guards:read_deep(container, "modules")) do
    value = to:lower(i, module, value)
  end
  return value
end)

---@type nn.compile.Rule
local function lower_decorated(to, decorator, input)
  return to:lower(1, to.guards:read_deep(decorator, "modules")[1], input)
end

rules.register("nn.Decorator", lower_decorated)

---Adds the layer that makes a container's output from those of its modules.
---@param to nn.compile.Lowering
---@param layer string
---@param container table
---@param settings table
---@param parts nn.compile.Symbol[]
---@return nn.compile.Symbol
local function finish(to, layer, container, settings, parts)
  settings.__typename = torch.type(container)
  local slot = layers.emit(to, layer, settings, parts)
  if not slot then to:refuse(container, "a tensor from each module") end
  return slot
end

for name, layer in pairs({ ["nn.Concat"] = "JoinTable", ["nn.DepthConcat"] = "DepthJoin" }) do
  rules.register(name, function(to, container, input)
    if not to.guards:read_deep(container, "modules")[1] then return nil end
    local settings = { dimension = to.guards:read(container, "dimension") }
    return finish(to, layer, container, settings, tables.fan_out(to, container, input))
  end)
end

rules.register("nn.Parallel", function(to, container, input)
  local modules = to.guards:read_deep(container, "modules")
  if not (modules[1] and to:assume_tensor(input)) then return nil end
  local along = { dimension = to.guards:read(container, "inputDimension") }
  local slices = tables.slice(to, container, along, input, #modules)
  local parts = tables.item_by_item(to, modules, #modules, slices)
  local settings = { dimension = to.guards:read(container, "outputDimension") }
  return finish(to, "JoinTable", container, settings, parts)
end)

rules.register("nn.Bottle", function(to, bottle, input)
  if not to:assume_tensor(input) then return nil end
  local output = lower_decorated(to, bottle, layers.emit(to, "Bottle", bottle, input))
  return layers.emit(to, "Unbottle", bottle, { output, input })
    or to:refuse(bottle, "a tensor from its module")
end)
