---Walks a model without running it, and lists its stages. A stage is a run of layers, which becomes
---one program in C, or else a module that runs as it is. Containers and tables leave no trace.
---
---A rule may guess what only a run can tell: what an opaque module gives, or how many slices a
---tensor has. If a run refutes that, the model is lowered again with the guessing module opaque.
local Guards = require("nn.lowering.Guards")
local rules = require("nn.compile.rules")
local torch = require("torch")

---The number of a slot, which will hold a value, or a table of symbols.
---@alias nn.compile.Symbol any

---@class nn.compile.Operation
---@field add function see nn.native.lowering
---@field fields table the module, or a table of settings
---@field name string
---@field path string
---@field sources integer[] slots
---@field slot integer
---@field propagates boolean
---@field region integer
---@field guesses? boolean whether its failure refutes a guess of the module at `path`

---@class nn.compile.Stage
---@field operations? nn.compile.Operation[]
---@field module? table if it is opaque
---@field path? string
---@field input? nn.compile.Symbol
---@field slot? integer
---@field dead? boolean whether no gradient can reach it
---@field [string] any what a run needs

---@class nn.compile.Slot
---@field stage? nn.compile.Stage the program that gives it
---@field is_tensor? boolean whether that is known before a run
---@field of_input? boolean
---@field readers integer outside its own program
---@field items? table<any, integer> the slots of those items that are read
---@field length? integer that the table must have
---@field guesses? { path: string, holds: fun(value: any): boolean }[]

---@class nn.compile.Lowering
---@field guards nn.lowering.Guards
---@field stages nn.compile.Stage[]
---@field slots nn.compile.Slot[] the first is the input
---@field input nn.compile.Symbol
---@field output nn.compile.Symbol
---@field places (string|integer)[] lead to the module at hand
---@field pinned table<table, boolean> the modules that stay opaque
---@field refuted table<string, boolean> the paths of those that do because they guessed wrong
---@field guesses? boolean whether any rule has guessed so far
---@field lengths table<table, integer?> of the lists that graphs expect from modules
---@field backward_checks { check: fun(module: table), module: table }[]
---@field marked table<table, boolean> for recomputation
---@field region integer
---@field regions integer
---@field dead? boolean
local Lowering = { INPUT = 1 }
Lowering.__index = Lowering

local DEEPEST_NESTING = 100

---@param list any[]
---@return table<any, boolean>
local function set_of(list)
  local set = {}
  for _, item in ipairs(list) do
    set[item] = true
  end
  return set
end

---@param slot table
---@return integer
function Lowering:add_slot(slot)
  slot.readers = 0
  self.slots[#self.slots + 1] = slot
  return #self.slots
end

---Counts a reader outside the program that gives the symbol.
---@param symbol nn.compile.Symbol
function Lowering:read(symbol)
  if type(symbol) == "number" then
    self.slots[symbol].readers = self.slots[symbol].readers + 1
    return
  end
  for _, item in pairs(symbol) do
    self:read(item)
  end
end

---An item of a table; nil if the table is known to lack it.
---@param symbol nn.compile.Symbol
---@param key any
---@return nn.compile.Symbol?
function Lowering:item(symbol, key)
  if type(symbol) == "table" then return symbol[key] end
  local slot = self.slots[symbol]
  if slot.is_tensor then return nil end
  if not slot.items then self:read(symbol) end
  slot.items = slot.items or {}
  slot.items[key] = slot.items[key] or self:add_slot({ of_input = slot.of_input })
  return slot.items[key]
end

---@return string
function Lowering:path()
  return table.concat(self.places, ".")
end

---@param module table the one at hand
---@param expected string
function Lowering:refuse(module, expected)
  local place = self:path() ~= "" and ", at " .. self:path() or ""
  error(("%s: expected %s%s"):format(torch.type(module), expected, place), 0)
end

---@param check fun(module: table) may raise an error
---@param module table
function Lowering:before_backward(check, module)
  table.insert(self.backward_checks, { check = check, module = module })
end

-- Guesses

---@param slot nn.compile.Slot one that an opaque module fills
---@param holds fun(value: any): boolean
function Lowering:guess(slot, holds)
  self.guesses, slot.guesses = true, slot.guesses or {}
  table.insert(slot.guesses, { path = self:path(), holds = holds })
end

---Says that the latest operation checks a guess.
function Lowering:mark_guess()
  local operations = assert(self.stages[#self.stages].operations)
  self.guesses, operations[#operations].guesses = true, true
end

---Whether a symbol is a tensor, or else is guessed to be one.
---@param symbol nn.compile.Symbol
---@return boolean
function Lowering:assume_tensor(symbol)
  local slot = self.slots[symbol]
  if not slot then return false end
  if slot.is_tensor == nil then self:guess(slot, torch.isTensor) end
  return slot.is_tensor ~= false
end

---A table with the symbols of these items, which are known or guessed to be there.
---@param symbol nn.compile.Symbol
---@param keys any[]
---@return table?
function Lowering:assume_items(symbol, keys)
  local function holds(value)
    if torch.type(value) ~= "table" then return false end
    for _, key in ipairs(keys) do
      if value[key] == nil then return false end
    end
    return true
  end
  local slot, items = self.slots[symbol], {}
  if not slot or slot.is_tensor ~= nil then return holds(symbol) and symbol or nil end
  self:guess(slot, holds)
  for _, key in ipairs(keys) do
    items[key] = self:item(symbol, key)
  end
  return items
end

-- Stages

---Adds a layer to the latest program.
---@param operation table without its slot, path and region
---@return integer slot
function Lowering:emit(operation)
  local stage = self.stages[#self.stages]
  if not (stage and stage.operations) then
    stage = { operations = {}, borrowed = {} }
    table.insert(self.stages, stage)
  end
  for _, source in ipairs(operation.sources) do
    if self.slots[source].stage ~= stage and not stage.borrowed[source] then
      stage.borrowed[source] = true
      self:read(source)
    end
  end
  operation.slot = self:add_slot({ stage = stage, is_tensor = true })
  operation.path, operation.region = self:path(), self.region
  table.insert(stage.operations, operation)
  return operation.slot
end

---@param module table
---@param input nn.compile.Symbol
---@return integer slot
function Lowering:opaque(module, input)
  local slot = self:add_slot({})
  self:read(input)
  table.insert(
    self.stages,
    { module = module, path = self:path(), input = input, slot = slot, dead = self.dead }
  )
  return slot
end

---Lowers a module that the one at hand holds at `place`.
---@param place integer? nil for the model itself
---@param module table
---@param input nn.compile.Symbol
---@return nn.compile.Symbol
function Lowering:lower(place, module, input)
  local region, depth = self.region, #self.places + 1
  self.places[depth] = place
  if region == 0 and self.marked[module] then
    self.regions = self.regions + 1
    self.region = self.regions
  end
  local stays = self.pinned[module] or next(self.refuted) and self.refuted[self:path()]
  local rule = not stays and rules.find(module)
  rules.watch(self.guards, module)
  local output = rule and rule(self, module, input) or self:opaque(module, input)
  self.region, self.places[depth] = region, nil
  return output
end

---The listed modules, and those whose fields another one may read, as unpooling reads those of its
---pooling.
---@param model table
---@param listed table[]
---@return table<table, boolean>
local function find_pinned(model, listed)
  local pinned = set_of(listed)
  model:apply(function(module)
    for _, field in pairs(rules.find(module) and {} or module) do
      if type(field) == "table" and torch.isTypeOf(field, "nn.Module") then pinned[field] = true end
    end
  end)
  return pinned
end

---@param slot integer
---@param value any
---@param depth integer
---@return nn.compile.Symbol
function Lowering:take_apart(slot, value, depth)
  self.slots[slot].is_tensor = torch.isTensor(value)
  if torch.type(value) ~= "table" then return slot end
  if depth == DEEPEST_NESTING then
    error(("nn.compile: tables may be nested %d deep, and not in a cycle"):format(depth), 0)
  end
  local symbol = {}
  for key, item in pairs(value) do
    symbol[key] = self:take_apart(self:item(slot, key), item, depth + 1)
  end
  return symbol
end

---@param symbol nn.compile.Symbol
---@param value any
---@return boolean
function Lowering:has_nesting(symbol, value)
  if type(symbol) == "number" then
    if self.slots[symbol].is_tensor then return torch.isTensor(value) end
    return value ~= nil and torch.type(value) ~= "table"
  end
  if torch.type(value) ~= "table" then return false end
  for key in pairs(value) do
    if not symbol[key] then return false end
  end
  for key, item in pairs(symbol) do
    if not self:has_nesting(item, value[key]) then return false end
  end
  return true
end

---Whether it stands for the model as that is now, and for this input.
---@param input any
---@return boolean
function Lowering:applies(input)
  return self:has_nesting(self.input, input) and self.guards:hold()
end

---@param compiled nn.Compiled which the result must not hold, or neither could be collected
---@param input any of which only the nesting matters
---@param refuted table<string, boolean>
---@return nn.compile.Lowering
function Lowering.new(compiled, input, refuted)
  local self = setmetatable({
    guards = Guards.new(),
    stages = {},
    slots = {},
    places = {},
    pinned = find_pinned(compiled.modules[1], compiled.opaque or {}),
    refuted = refuted,
    lengths = {},
    backward_checks = {},
    marked = set_of(compiled.recompute),
    region = 0,
    regions = 0,
  }, Lowering)
  self.input = self:take_apart(self:add_slot({ of_input = true }), input, 0)
  self.guards:watch_items(compiled.modules)
  self.output = self:lower(nil, compiled.modules[1], self.input)
  self:read(self.output)
  return self
end

return Lowering
