---Finds a DAG's modules, edges and ends in constant time, so that an edit costs what it touches and
---not what the DAG holds. An index lies outside the DAG's fields, and is built when first needed.
local names = require("nn.names")

local WEAK_KEYS = { __mode = "k" }
local NONE = {}

---An entry of the DAG's `inputs` or `outputs` that holds a position.
---@class nn.DAG.End
---@field holder? table the table of the entry; none if it is the whole field
---@field key any
---@field is_input boolean

---@class nn.DAG.Index
---@field positions table<table, integer?> by module
---@field successors table<integer, true>[] by position
---@field ends? table<integer, nn.DAG.End[]?> by position
---@field holders? table<any, table<integer, true>?> for each module and name at any depth, the
---positions under which it has been seen. These are hints, which each search checks.
local Index = {}
Index.__index = Index

---@type table<table, nn.DAG.Index?>
local indices = setmetatable({}, WEAK_KEYS)

---@param dag nn.DAG
---@return nn.DAG.Index
function Index.of(dag)
  if indices[dag] then return assert(indices[dag]) end
  local index = setmetatable({ positions = setmetatable({}, WEAK_KEYS), successors = {} }, Index)
  for position, module in ipairs(dag.modules) do
    index.positions[module], index.successors[position] = position, {}
  end
  for position, predecessors in ipairs(dag.predecessors) do
    for _, predecessor in ipairs(predecessors) do
      index.successors[predecessor][position] = true
    end
  end
  indices[dag] = index
  return index
end

---@param dag nn.DAG
function Index.drop(dag)
  indices[dag] = nil
end

---Records the module that is at a position now, with the modules and names inside it.
---@param dag nn.DAG
---@param position integer
function Index:note(dag, position)
  local module, holders = dag.modules[position], self.holders
  self.positions[module] = position
  if not holders then return end
  local function hold(key)
    if not key then return end
    holders[key] = holders[key] or {}
    holders[key][position] = true
  end
  hold(dag.labels[position])
  hold(dag._paths and dag._paths[position])
  for _, place in ipairs(names.places(module)) do
    hold(place.module)
    hold(place.name)
    hold(names.of(place.module))
  end
end

---The entries of the inputs and outputs that hold a position.
---@param dag nn.DAG
---@param position integer
---@return nn.DAG.End[]
function Index:ends_at(dag, position)
  if not self.ends then
    local ends = {}
    local function visit(value, holder, key, is_input)
      if type(value) == "number" then
        ends[value] = ends[value] or {}
        table.insert(ends[value], { holder = holder, key = key, is_input = is_input })
      end
      for inner_key, item in pairs(type(value) == "table" and value or NONE) do
        visit(item, value, inner_key, is_input)
      end
    end
    visit(dag.inputs, nil, "inputs", true)
    visit(dag.outputs, nil, "outputs", false)
    self.ends = ends
  end
  self.ends[position] = self.ends[position] or {}
  return assert(self.ends[position])
end

-- Lookup

---The positions under which a module, or the start of a path, has been seen.
---@param self nn.DAG.Index
---@param dag nn.DAG
---@param wanted table|string
---@return table<integer, true>
local function candidates(self, dag, wanted)
  local keys, found = { wanted }, {}
  if type(wanted) == "string" then
    for dot in wanted:gmatch("()%.") do
      table.insert(keys, wanted:sub(1, dot - 1))
    end
    local position = tonumber((wanted .. "."):match("^#?(%d+)%."))
    if position and dag.modules[position] then found[position] = true end
  end
  for _, key in ipairs(keys) do
    for position in pairs(assert(self.holders)[key] or NONE) do
      found[position] = dag.modules[position] and true
    end
  end
  return found
end

---Where a module is in the tree of a DAG.
---@class nn.DAG.Slot
---@field container table
---@field position integer
---@field place? nn.Place within the DAG's module that holds it, if it is nested

---The slots of a module or a path, under the hinted positions.
---@param self nn.DAG.Index
---@param dag nn.DAG
---@param wanted table|string
---@return nn.DAG.Slot[]
local function search(self, dag, wanted)
  local among = candidates(self, dag, wanted)
  local module = wanted --[[@as any]]
  if type(wanted) == "string" then module = names.find_among(dag, wanted, among) end
  local direct = self.positions[module]
  if among[direct] then return { { container = dag, position = direct } } end
  local slots, seen = {}, {}
  for top in pairs(among) do
    for _, place in ipairs(names.places(dag.modules[top])) do
      local container = place.module
      for position, inner in ipairs(not seen[container] and container.modules or NONE) do
        if rawequal(inner, module) then
          table.insert(slots, { container = container, position = position, place = place })
        end
      end
      seen[container] = true
    end
  end
  return slots
end

---The slots of a module, or of the one at a path. A slot in the DAG itself hides the nested ones.
---@param dag nn.DAG
---@param wanted table|string
---@return nn.DAG.Slot[]
function Index:find(dag, wanted)
  if self.positions[wanted] then
    return { { container = dag, position = self.positions[wanted] } }
  end
  local slots = self.holders and search(self, dag, wanted)
  if slots and slots[1] then return slots end
  if type(wanted) == "string" then names.find(dag, wanted) end -- It explains a wrong path.
  self.holders = setmetatable({}, WEAK_KEYS)
  for position in ipairs(dag.modules) do
    self:note(dag, position)
  end
  return search(self, dag, wanted)
end

return Index
