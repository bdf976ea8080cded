---The record that reverse mode keeps. A tape numbers its nodes from 1, and a box's link is such a
---number. An operation on tensors has a table in `nodes`. Arithmetic on numbers and reads of one
---element, of which there may be millions, have only an entry in the flat array `steps`.
local box = require("autograd.core.box")
local ffi = require("ffi")
local indexing = require("autograd.rules.indexing")
local native = require("autograd.native")
local new_table = require("table.new")

local Box, plain, stamp_of = box.class, box.plain, native.stamp

---@class autograd.Node
---@field op autograd.Op|false false for a leaf
---@field args any[]
---@field links (integer|false)[]
---@field settings any
---@field y autograd.Value
---@field needs integer[] the operands that its vjps read, with 0 for `y`
---@field stamp number of those values, which changes if one is written to
---@field reader string|false an operation whose derivative reads `y`

---@class autograd.Tape: autograd.Trace
---@field count integer
---@field nodes table<integer, autograd.Node>
---@field steps any
---@field capacity integer of `steps`
---@field nested? boolean some of its values belong to a trace below
---@field spent? boolean no backward pass will follow
---@field watch? fun(id: integer) is told of each new node
local Tape = {}
Tape.__index = Tape

---An operation on numbers: the links of its two operands, with 0 for a constant, and its partial
---derivative in each. A read of one element has READ as `second`, and its flat index as `d_first`.
local Step = ffi.typeof("struct { int32_t first, second; double d_first, d_second; }")
local Steps = ffi.typeof("$ *", Step)
Tape.READ = -1

ffi.cdef("void *realloc(void *, size_t); void free(void *);")

---@return autograd.Tape
function Tape.new()
  local level = box.next_level()
  local tape = { level = level, closed = false, takes_scalars = true, count = 0, capacity = 0 }
  tape.nodes = new_table(16, 0)
  return setmetatable(tape, Tape)
end

function Tape:close()
  self.closed, self.takes_scalars = true, false
end

---Tables of nodes that are free again. Reusing them spares the collector a third of its work.
---@type autograd.Node[]
local free_nodes, MOST_FREE_NODES = {}, 1000

---The `steps` of the last discarded tape. The next tape reuses them, unless they are collected.
local spare = setmetatable({}, { __mode = "v" })

---Ends a tape that no backward pass will read again.
function Tape:discard()
  self.spent = true
  for id = 1, math.min(self.count, MOST_FREE_NODES - #free_nodes) do
    local node = self.nodes[id] --[[@as any]]
    if node then
      node.args, node.links, node.settings, node.y = false, false, false, false
      free_nodes[#free_nodes + 1] = node
    end
  end
  if self.steps then
    spare.steps, spare.capacity = self.steps, self.capacity
  end
  self.nodes, self.steps = nil, nil
end

---@param op autograd.Op|false
---@param y autograd.Value
---@return autograd.Node
function Tape:add_node(op, y)
  local node = table.remove(free_nodes) or new_table(0, 8)
  node.op, node.y, node.reader = op, y, false
  if getmetatable(y) == Box then self.nested = true end
  self.count = self.count + 1
  self.nodes[self.count] = node
  return node
end

---@param value autograd.Value
---@return autograd.Box
function Tape:leaf(value)
  value = box.snapshot(value)
  self:add_node(false, value)
  return box.new(value, self, self.count)
end

---Makes room for step `id`. The steps lie outside Lua's heap, or the collector would let as much
---garbage pile up as they take.
---@param id integer
function Tape:reserve(id)
  if not self.steps and spare.steps then
    self.steps, self.capacity, spare.steps = spare.steps, spare.capacity, nil
  end
  if id < self.capacity then return end
  local capacity = 2 * id + 30
  local steps = capacity < 2 ^ 31 and ffi.C.realloc(self.steps, capacity * ffi.sizeof(Step)) or nil
  if steps == nil then box.refuse("there is no memory for a tape of %d operations", id) end
  if self.steps then ffi.gc(self.steps, nil) end
  self.steps, self.capacity = ffi.gc(ffi.cast(Steps, steps), ffi.C.free), capacity
end

---@param first integer
---@param d_first number
---@param second integer
---@param d_second number
---@return integer id
function Tape:step(first, d_first, second, d_second)
  local id = self.count + 1
  if id >= self.capacity then self:reserve(id) end
  local step = self.steps[id]
  step.first, step.d_first, step.second, step.d_second = first, d_first, second, d_second
  self.count = id
  return id
end

---The indices of the operands that the vjps of a node read, with 0 for its result.
---@param op autograd.Op
---@param links (integer|false)[]
---@return integer[]
local function list_needs(op, links)
  local list = {}
  if op.needs then
    for k, link in ipairs(links) do
      if link then table.move(op.needs[k], 1, #op.needs[k], #list + 1, list) end
    end
  else
    for place = op.linear and op.linear + 1 or 0, #links do
      list[#list + 1] = place
    end
  end
  return list
end

---The same, remembered for the common case of at most two operands.
---@param op autograd.Op|table
---@param links (integer|false)[]
---@return integer[]
local function needs_of(op, links)
  if links[3] ~= nil then return list_needs(op, links) end
  -- Whether the first operand varies; and whether the second varies, is constant or is absent.
  local case = (links[1] and 1 or 0) + (links[2] and 2 or links[2] == nil and 4 or 0)
  op.known_needs = op.known_needs or {}
  op.known_needs[case] = op.known_needs[case] or list_needs(op, links)
  return op.known_needs[case]
end

---@param node autograd.Node
---@return number sum of the stamps of the values that its vjps read
local function stamp(node)
  local sum, needs = 0, node.needs
  for i = 1, #needs do
    sum = sum + stamp_of(plain(node.args[needs[i]] or node.y))
  end
  return sum
end

---Whether a value that the node's vjps read has been changed in place since it was recorded.
---@param node autograd.Node
---@return boolean
function Tape.is_stale(node)
  return node.needs[1] ~= nil and stamp(node) ~= node.stamp
end

---@param op autograd.Op
---@param args any[]
---@param links (integer|false)[]
---@param settings any
---@param y autograd.Value
---@return integer id
function Tape:record(op, args, links, settings, y)
  local id, needs, node = self.count + 1, needs_of(op, links), self:add_node(op, y)
  node.args, node.links, node.settings, node.needs = args, links, settings, needs
  if needs[1] then
    node.stamp = stamp(node)
    for i = 1, #needs do
      local source = needs[i] == 0 and node or self.nodes[links[needs[i]]]
      if source then source.reader = op.name end
    end
  end
  if self.watch then self.watch(id) end
  -- An assignment copies its tensor. Keeping only the shape lets a loop of them free those copies.
  if op == indexing.assign then
    node.y = indexing.placeholder(y)
    args[1] = node.y
  end
  return id
end

return Tape
