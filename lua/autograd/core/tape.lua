---Reverse mode. A tape numbers its nodes from 1, and a box's link is such a number. An operation on
---tensors has a table in `nodes`. Arithmetic on numbers and reads of one element, of which there
---may be millions, have only an entry in the flat array `steps`.
local box = require("autograd.core.box")
local buffers = require("autograd.core.buffers")
local elementwise = require("autograd.rules.elementwise")
local ffi = require("ffi")
local indexing = require("autograd.rules.indexing")
local native = require("autograd.native")
local new_table = require("table.new")
local torch = require("torch")

local Box, plain, stamp_of = box.class, box.plain, native.stamp

---@class autograd.Node
---@field op autograd.Op|false false for a leaf
---@field args any[]
---@field links (integer|false)[]
---@field with any
---@field y autograd.Value
---@field needs integer[]|false the operands that its pulls read, with 0 for `y`
---@field stamp number of those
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

---Two operands, with 0 for a constant, and the slope in each. A read has READ as `second`, and its
---row-major position as `first_slope`.
local Step = ffi.typeof("struct { int32_t first, second; double first_slope, second_slope; }")
local Steps, READ = ffi.typeof("$ *", Step), -1
Tape.READ = READ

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

---The steps of the last tape that was discarded, until the next collection.
local spare = setmetatable({}, { __mode = "v" })

---Ends a tape that no backward pass will read again.
function Tape:discard()
  self.spent = true
  for id = 1, math.min(self.count, MOST_FREE_NODES - #free_nodes) do
    local node = self.nodes[id] --[[@as any]]
    if node then
      node.args, node.links, node.with, node.y = false, false, false, false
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
---@param first_slope number
---@param second integer
---@param second_slope number
---@return integer id
function Tape:step(first, first_slope, second, second_slope)
  local id = self.count + 1
  if id >= self.capacity then self:reserve(id) end
  local step = self.steps[id]
  step.first, step.first_slope, step.second, step.second_slope =
    first, first_slope, second, second_slope
  self.count = id
  return id
end

---What the pulls of a node read: places among its operands, with 0 for its result.
---@param op autograd.Op
---@param links (integer|false)[]
---@return integer[]
local function list_needs(op, links)
  local list = {}
  for k, link in ipairs(op.needs and links or {}) do
    if link then table.move(op.needs[k], 1, #op.needs[k], #list + 1, list) end
  end
  for j = op.linear and op.linear + 1 or 0, op.needs and -1 or #links do
    list[#list + 1] = j
  end
  return list
end

---The same, remembered for the common case of at most two operands.
---@param op autograd.Op|table
---@param links (integer|false)[]
---@return integer[]
local function needs_of(op, links)
  if links[3] ~= nil then return list_needs(op, links) end
  local case = (links[1] and 1 or 0) + (links[2] and 2 or links[2] == nil and 4 or 0)
  op.known_needs = op.known_needs or {}
  op.known_needs[case] = op.known_needs[case] or list_needs(op, links)
  return op.known_needs[case]
end

---@param node autograd.Node
---@param needs integer[]
---@return number sum of the stamps of those values
local function stamp(node, needs)
  local sum = 0
  for i = 1, #needs do
    sum = sum + stamp_of(plain(node.args[needs[i]] or node.y))
  end
  return sum
end

---@param op autograd.Op
---@param args any[]
---@param links (integer|false)[]
---@param with any
---@param y autograd.Value
---@return integer id
function Tape:record(op, args, links, with, y)
  local id, needs, node = self.count + 1, needs_of(op, links), self:add_node(op, y)
  node.args, node.links, node.with, node.needs = args, links, with, needs[1] and needs or false
  if needs[1] then
    node.stamp = stamp(node, needs)
    for i = 1, #needs do
      local source = needs[i] == 0 and node or self.nodes[links[needs[i]]]
      if source then source.reader = op.name end
    end
  end
  if self.watch then self.watch(id) end
  if op == indexing.assign then -- Or a loop of assignments would keep a whole copy for each.
    node.y = indexing.outline(y)
    args[1] = node.y
  end
  return id
end

---One backward pass. A node's gradient is the sum of its entries in the three tables; with none, it
---has no gradient.
---@class autograd.Pass
---@field dense table<integer, any>
---@field pieces table<integer, { nodes: any[], gradients: any[] }> from nodes that picked a part
---@field elements table<integer, { count: integer, positions: number[], gradients: any[] }>
---@field owned table<integer, boolean> dense gradients that nothing else shares

---@param a any
---@param b any
---@return any
local function sum_of(a, b)
  if a == nil or b == nil then return a or b end
  if type(a) ~= "table" or getmetatable(a) == Box then return elementwise.add(a, b) end
  local merged = {} -- The gradients of several results, with gaps.
  for _, part in ipairs({ a, b }) do
    for k in pairs(part) do
      merged[k] = merged[k] or sum_of(a[k], b[k])
    end
  end
  return merged
end

---@param pass autograd.Pass
---@param id integer
---@param g any
local function accumulate(pass, id, g)
  local sum = pass.dense[id]
  if sum == nil then
    pass.dense[id] = g
  elseif pass.owned[id] and type(g) == "userdata" then
    sum:add(g)
  elseif g ~= nil then
    sum = sum_of(sum, g)
    pass.dense[id], pass.owned[id] = sum, type(sum) == "userdata"
  end
end

---@param pass autograd.Pass
---@param id integer
---@param position number
---@param g any
local function add_element(pass, id, position, g)
  local list = pass.elements[id]
  if not list then
    list = { count = 0, positions = {}, gradients = {} }
    pass.elements[id] = list
  end
  local count = list.count + 1
  list.count, list.positions[count], list.gradients[count] = count, position, g
end

---@param pass autograd.Pass
---@param id integer
---@param node table
---@param g any
local function add_piece(pass, id, node, g)
  local list = pass.pieces[id] or { nodes = {}, gradients = {} }
  pass.pieces[id] = list
  local read = { op = node.op, args = node.args, with = node.with } -- An outer tape may keep it.
  list.nodes[#list.nodes + 1], list.gradients[#list.nodes + 1] = read, g
end

---Scatters what was collected for a node, once, and returns its whole gradient.
---@param pass autograd.Pass
---@param id integer
---@param node autograd.Node
---@return any
local function settle(pass, id, node)
  local elements = pass.elements[id]
  if elements then
    local take = { op = indexing.take, args = { node.y, torch.LongTensor(elements.positions) } }
    add_piece(pass, id, take, indexing.stack(elements.gradients, plain(node.y)))
  end
  local pieces = pass.pieces[id]
  if pieces then accumulate(pass, id, indexing.assemble(node.y, pieces.nodes, pieces.gradients)) end
  pass.elements[id], pass.pieces[id] = nil, nil
  return pass.dense[id]
end

---Hands the reads of a row's elements to the tensor that it is a row of, as in `x[i][j]`.
---@param pass autograd.Pass
---@param id integer
---@param node autograd.Node
local function hand_up_elements(pass, id, node)
  local elements, row = pass.elements[id], node.with
  if row < 0 then row = row + plain(node.args[1]):size(1) + 1 end
  local start = (math.floor(row) - 1) * plain(node.y):nElement()
  for i = 1, elements.count do
    add_element(
      pass,
      node.links[1] --[[@as integer]],
      start + elements.positions[i],
      elements.gradients[i]
    )
  end
  pass.elements[id] = nil
end

---@param pass autograd.Pass
---@param id integer
---@param node autograd.Node
local function visit(pass, id, node)
  ---@type any, any[]
  local op, links = node.op, node.links
  if pass.elements[id] and op == indexing.pick and type(node.with) == "number" then
    hand_up_elements(pass, id, node)
  end
  local g = pass.dense[id]
  if pass.elements[id] or pass.pieces[id] then g = settle(pass, id, node) end
  if g == nil then return end
  pass.dense[id] = nil
  if node.needs and stamp(node, node.needs) ~= node.stamp then
    box.refuse("a tensor that the derivative of %s needs was changed in place after it", op.name)
  end
  if op.add_to then
    return add_piece(pass, links[1] --[[@as integer]], node, g)
  end
  local args, with, y = node.args, node.with, node.y
  local all = op.pull_all and op.pull_all(g, links, args, with, y)
  if not all and links[3] == nil then
    if links[1] then accumulate(pass, links[1], op.pull(g, 1, args, with, y)) end
    if links[2] then accumulate(pass, links[2], op.pull(g, 2, args, with, y)) end
    return
  end
  for k, link in ipairs(links) do
    if link then
      accumulate(pass, link, all and all[k] or not all and op.pull(g, k, args, with, y) or nil)
    end
  end
end

local LONG_TAPE, BYTES_PER_NODE = 50000, 24

---The gradients of the leaves, by link, given those of some results.
---@param seeds { [1]: autograd.Value, [2]: autograd.Value }[] pairs of a result and its gradient
---@return table<integer, autograd.Value> gradients without the leaves that had no effect
function Tape:backward(seeds)
  -- A long pass leaves a few huge tables, and too few small ones for the collector to keep up.
  if self.count > LONG_TAPE then collectgarbage("step", self.count * BYTES_PER_NODE / 1024) end
  local nodes, steps, dense = self.nodes, self.steps, new_table(self.count, 0)
  local pass = { dense = dense, pieces = {}, elements = {}, owned = {} }
  for _, seed in ipairs(seeds) do
    local result = seed[1]
    if getmetatable(result) == Box and result._trace == self and result._link then
      accumulate(pass, result._link, box.current(seed[2]))
    end
  end
  for id = self.count, 1, -1 do
    local node, g = nodes[id], dense[id]
    if node and node.op then
      visit(pass, id, node)
    elseif node then
      settle(pass, id, node)
    elseif g then
      local step = steps[id]
      local first, second = step.first, step.second
      if second == READ then
        add_element(pass, first, step.first_slope, g)
      else
        if first > 0 then dense[first] = (dense[first] or 0) + g * step.first_slope end
        if second > 0 then dense[second] = (dense[second] or 0) + g * step.second_slope end
      end
    end
  end
  return dense
end

---Makes a function that readies gradients for the caller, who may change each in place: it is then
---dense, and shares memory with no other gradient and no seed.
---@param seeds any[][]
---@return fun(g: autograd.Value?, leaf: autograd.Value): autograd.Value
function Tape.releaser(seeds)
  local taken = {}
  for _, seed in ipairs(seeds) do
    if type(seed[2]) == "userdata" then taken[native.memory_of(seed[2])] = true end
  end
  return function(g, leaf)
    if g == nil then return buffers.zeros(leaf) end
    if type(g) ~= "userdata" then return box.snapshot(g) end
    local storage, whole = native.memory_of(g)
    if taken[storage] or not whole then return g:clone() end
    taken[storage] = true
    return g
  end
end

return Tape
