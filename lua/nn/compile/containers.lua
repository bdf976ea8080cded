---The rules of containers, and of the layers that only rearrange tables.
local rule_of = require("nn.compile.layers")
local rules = require("nn.compile.rules")

rules.register("nn.Sequential", function(to, container, value)
  for i, module in ipairs(to.guards:read_list(container, "modules")) do
    value = to:lower(i, module, value)
  end
  return value
end)

---@param to nn.compile.Lowering
---@param container table
---@param input nn.compile.Symbol
---@return nn.compile.Symbol[]
local function fan_out(to, container, input)
  local outputs = {}
  for i, module in ipairs(to.guards:read_list(container, "modules")) do
    outputs[i] = to:lower(i, module, input)
  end
  return outputs
end

rules.register("nn.ConcatTable", fan_out)

local join = rule_of("JoinTable")

rules.register("nn.Concat", function(to, container, input)
  if not to.guards:read(container.modules, 1) then return nil end
  local parts = fan_out(to, container, input)
  local settings = { dimension = to.guards:read(container, "dimension"), __typename = "nn.Concat" }
  local joined = join(to, settings, parts)
  if joined then return joined end
  error(("nn.Concat: expected a tensor from each module, at %s"):format(to:path()), 0)
end)

---@param to nn.compile.Lowering
---@param modules table[]
---@param count integer
---@param input table
---@return nn.compile.Symbol[]
local function item_by_item(to, modules, count, input)
  local outputs = {}
  for i = 1, count do
    outputs[i] = to:lower(i, modules[i], input[i])
  end
  return outputs
end

rules.register("nn.ParallelTable", function(to, container, input)
  local modules = to.guards:read_list(container, "modules")
  if type(input) ~= "table" or #input < #modules then return nil end
  return item_by_item(to, modules, #modules, input)
end)

rules.register("nn.MapTable", function(to, container, input)
  if type(input) ~= "table" or not to.guards:read(container, "module") then return nil end
  if #container.modules < #input then container:resize(#input) end
  return item_by_item(to, to.guards:read_list(container, "modules"), #input, input)
end)

rules.register("nn.Identity", function(_, _, input)
  return input
end)

rules.register("nn.SelectTable", function(to, module, input)
  local key = to.guards:read(module, "index")
  if type(input) ~= "table" then return nil end
  return input[type(key) == "number" and key < 0 and #input + key + 1 or key]
end)

rules.register("nn.NarrowTable", function(to, module, input)
  local first = to.guards:read(module, "offset")
  local last = first + to.guards:read(module, "length") - 1
  if type(input) ~= "table" or first < 1 or last > #input then return nil end
  return table.move(input, first, last, 1, {})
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
  return type(input) == "table" and flatten(to, input, {}) or nil
end)
