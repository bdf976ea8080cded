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
---@field stamp number of the values that its pulls read
---@field reader string|false an operation whose derivative reads `y`

---@class autograd.Tape: autograd.Trace
---@field count integer
---@field nodes table<integer, autograd.Node>
---@field steps any
---@field capacity integer of `steps`
---@field spent? boolean no backward pass will follow
---@field watch? fun(id: integer) is told of each new node
local Tape = {}
Tape.__index = Tape

---Two operands, with 0 for a constant, and the slope in each. A read has READ as `second`, and its
---row-major position as `first_slope`.
local Steps = ffi.typeof("struct { int32_t first, second; double first_slope, second_slope; }[?]")
local STEP_BYTES, READ = ffi.sizeof(Steps, 1), -1
Tape.READ = READ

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

---@param value autograd.Value
---@return autograd.Box
function Tape:leaf(value)
  local id = self.count + 1
  value = box.snapshot(value)
  self.count, self.nodes[id] = id, { op = false, y = value, reader = false }
  return box.new(value, self, id)
end

---@param first integer
---@param first_slope number
---@param second integer
---@param second_slope number
---@return integer id
function Tape:step(first, first_slope, second, second_slope)
  local id = self.count + 1
  if id >= self.capacity then
    local steps = Steps(2 * id + 30)
    if self.steps then ffi.copy(steps, self.steps, self.capacity * STEP_BYTES) end
    self.steps, self.capacity = steps, 2 * id + 30
  end
  local step = self.steps[id]
  step.first, step.first_slope, step.second, step.second_slope =
    first, first_slope, second, second_slope
  self.count = id
  return id
end

---The sum of the stamps of what a node's pulls read. With `nodes`, it also marks those as read.
---@param node autograd.Node
---@param nodes? table<integer, autograd.Node>
---@return number
local function stamp(node, nodes)
  local op, args, links, sum =
    node.op, --[[@as autograd.Op]]
    node.args,
    node.links,
    0
  for k = 1, op.needs and #links or 1 do
    local needs = op.needs and op.needs[k]
    if links[k] or not needs then
      for i = needs and 1 or op.linear and op.linear + 1 or 0, #(needs or args) do
        local j = needs and needs[i] or i
        sum = sum + stamp_of(plain(args[j] or node.y))
        local source = nodes and (j == 0 and node or nodes[links[j]])
        if source then source.reader = op.name end
      end
    end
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
  local id = self.count + 1
  local node =
    { op = op, args = args, links = links, with = with, y = y, stamp = 0, reader = false }
  self.count, self.nodes[id] = id, node
  node.stamp = stamp(node, self.nodes)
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
  list.nodes[#list.nodes + 1], list.gradients[#list.nodes + 1] = node, g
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
  local op, links =
    node.op, --[[@as autograd.Op]]
    node.links
  if pass.elements[id] and op == indexing.pick and type(node.with) == "number" then
    hand_up_elements(pass, id, node)
  end
  local g = pass.dense[id]
  if pass.elements[id] or pass.pieces[id] then g = settle(pass, id, node) end
  if g == nil then return end
  pass.dense[id] = nil
  if stamp(node) ~= node.stamp then
    box.refuse("a tensor that the derivative of %s needs was changed in place after it", op.name)
  end
  if op.add_to then
    return add_piece(pass, links[1] --[[@as integer]], node, g)
  end
  local all = op.pull_all and op.pull_all(g, links, node.args, node.with, node.y)
  for k = 1, #links do
    local link = links[k]
    if link and all then
      accumulate(pass, link, all[k])
    elseif link then
      accumulate(pass, link, op.pull(g, k, node.args, node.with, node.y))
    end
  end
end

---The gradients of the leaves, by link, given those of some results.
---@param seeds { [1]: autograd.Value, [2]: autograd.Value }[] pairs of a result and its gradient
---@return table<integer, autograd.Value> gradients without the leaves that had no effect
function Tape:backward(seeds)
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
