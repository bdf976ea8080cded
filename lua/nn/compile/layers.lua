---Turns the nodes whose layers are written in C into operations of a program.
local check = require("nn.check")
local native = require("nn.native")
local nn = require("nn.package")
local overrides = require("nn.overrides")
local torch = require("torch")

local layers = {}

---A rule gives a module's output, or nothing if the module must run as it is.
---@alias nn.compile.Rule fun(to: nn.compile.Partition, module: table, input: nn.GraphValue): any

---@type table<string, nn.compile.Rule> by the name of a class
local rules = {}

---The values that a layer reads; nil unless the input is of the kind that it takes.
---@param input nn.GraphValue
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

---Adds a module's C layer to the latest program, unless it does not take an input of that kind.
---@type nn.compile.Rule
local function emit(to, module, input)
  local layer = module.__layer
  descriptions[layer] = descriptions[layer] or { native.lowering(layer) }
  local add, fields, lists, takes_list, learns = unpack(descriptions[layer])
  local sources = sources_of(input, takes_list)
  if not sources then return nil end
  for _, field in ipairs(to.graph.scope.layer and {} or fields) do
    to.guards:read(module, field)
  end
  for _, field in ipairs(to.graph.scope.layer and {} or lists) do
    to.guards:read_deep(module, field)
  end
  local propagates = not learns or to:propagates(module)
  return to:emit({ add = add, fields = module, sources = sources, propagates = propagates })
end

for name in pairs(nn) do
  local class = torch.getmetatable("nn." .. name)
  local is_layer = class and class.parameters and rawget(class, "__layer")
  if is_layer and debug.getinfo(class.updateOutput, "S").what == "C" then
    rules["nn." .. name] = emit
  end
end

-- Layers that Lua wraps, where the wrapping changes no result

rules["nn.SpatialMaxPooling"], rules["nn.VolumetricMaxPooling"] = emit, emit

rules["nn.LookupTable"] = function(to, module, input)
  local is_plain = not to.guards:read(module, "maxNorm") and to.guards:read(module, "gradWeight")
  return is_plain and emit(to, module, input)
end

rules["nn.AddConstant"] = function(to, module, input)
  return type(to.guards:read(module, "constant_scalar")) == "number" and emit(to, module, input)
end

rules["nn.SpatialFullConvolution"] = function(to, module, input)
  return to.graph:is_tensor(input) and emit(to, module, input)
end
rules["nn.VolumetricFullConvolution"] = rules["nn.SpatialFullConvolution"]

rules["nn.SplitTable"] = function(to, module, input)
  local graph, count = to.graph, to.graph.scope.length
  if not (count and count > 0 and graph:is_tensor(input)) then return nil end
  if not to:propagates(module) then return nil end
  return graph:slices(
    input,
    count,
    graph:read(module, "dimension"),
    graph:read(module, "nInputDims")
  )
end

-- Layers over sequences. A plan runs them on bare tensors, and from a fresh state at each pass. For
-- padded batches, given states and `remember` they stay opaque.

local FIRST_STATE = { "userPrevOutput", "userPrevCell" }
local LAST_GRADIENT = { "gradPrevOutput", "userNextGradCell" }

---@param to nn.compile.Partition
---@param module table
---@return boolean
local function starts_afresh(to, module)
  local mode = to.guards:read(module, "_remember")
  local now = to.guards:read(module, "train") == false and "eval" or "train"
  for _, field in ipairs(FIRST_STATE) do
    if to.guards:read(module, field) then return false end
  end
  return mode ~= "both" and mode ~= now
end

---A script gives these after the forward pass, when it is too late to make the layer opaque.
---@param module table
local function refuse_last_gradient(module)
  for _, field in ipairs(LAST_GRADIENT) do
    if module[field] then
      check.fail(module, "a plan cannot take %s: list the layer in nn.compile's `opaque`", field)
    end
  end
end

---The module without the fields that an ordinary pass leaves for the C layer.
---@param module table
---@return table
local function stateless(module)
  local fields = { carries = false, seeded = false, mask = false, lengths = false }
  return setmetatable(fields, { __index = module })
end

---Turns batch x time x features into time x batch x features, and back.
---@type nn.compile.Rule
local function swap_batch(to, module, value)
  if not to.guards:read(module, "batchfirst") then return value end
  -- The second pair only insists on a third dimension.
  return to.graph:layer("Transpose", { permutations = { { 1, 2 }, { 3, 3 } } }, value)
end

for _, layer in ipairs({ "SeqLSTM", "SeqGRU", "MultiHeadAttention", "LayerNorm", "RMSNorm" }) do
  rules["nn." .. layer] = function(to, module, input)
    if not (starts_afresh(to, module) and to.graph:is_tensor(input)) then return nil end
    if module.stateParts then
      table.insert(to.backward_checks, { check = refuse_last_gradient, module = module })
    end
    return swap_batch(to, module, emit(to, stateless(module), swap_batch(to, module, input)))
  end
end

rules["nn.CrossAttention"] = function(to, module, input)
  local graph = to.graph
  local pair = (graph:length(input) or 2) == 2 and graph:items(input, 2)
  if not (pair and graph:is_tensor(pair[1]) and graph:is_tensor(pair[2])) then return nil end
  local sources = { swap_batch(to, module, pair[1]), swap_batch(to, module, pair[2]) }
  return swap_batch(to, module, emit(to, stateless(module), sources))
end

---@param module table
---@return nn.compile.Rule?
function layers.rule_for(module)
  return overrides.lookup(rules, module, overrides.PASSES)
end

---@param to nn.compile.Partition
---@param node nn.lowering.Call
---@return nn.GraphValue? output nothing if the node must run as it is
function layers.lower(to, node)
  local rule = node.layer and emit or layers.rule_for(assert(node.module))
  return rule and rule(to, assert(node.module), node.input)
end

return layers
