---The nodes of a C graph while they are being listed. nn.DAG and nn.gModule run from one of
---these, and a drawing is written from one. Adding a node returns its number.
local native = require("graph.native")

---@class nn.graph.Wiring
---@field nodes graph.native.Node[] the first is the input
---@field edges integer
---@field key_names (string|number)[] the keys other than positions, which C knows as -1, -2, ...
---@field key_codes table<string|number, integer>
---@field output integer
local Wiring = { INPUT = 1 }
Wiring.__index = Wiring

---@return nn.graph.Wiring
function Wiring.new()
  local nodes = { { kind = "input", sources = {} } }
  local wiring = { nodes = nodes, edges = 0, key_names = {}, key_codes = {}, output = Wiring.INPUT }
  return setmetatable(wiring, Wiring)
end

---@param node graph.native.Node
---@return integer
function Wiring:add(node)
  self.nodes[#self.nodes + 1] = node
  self.edges = self.edges + #node.sources
  return #self.nodes
end

---@param key string|number
---@return integer
function Wiring:code_of(key)
  if type(key) == "number" and key >= 1 and key < 2 ^ 31 and key % 1 == 0 then return key end
  if not self.key_codes[key] then
    table.insert(self.key_names, key)
    self.key_codes[key] = -#self.key_names
  end
  return self.key_codes[key]
end

---The key under which a node reads its source at `position`.
---@param node graph.native.Node
---@param position integer
---@return string|number
function Wiring:key_of(node, position)
  local code = node.keys and node.keys[position] or position
  return self.key_names[-code] or code
end

---@param module integer
---@param sources integer[] which may be nodes that are yet to be added
---@return integer
function Wiring:call(module, sources)
  return self:add({ kind = "call", module = module, sources = sources })
end

---@param sources integer[]
---@param keys? (string|number)[] if the table is not a list
---@return integer
function Wiring:pack(sources, keys)
  if not keys then return self:add({ kind = "pack", sources = sources, length = #sources }) end
  local codes = {}
  for i, key in ipairs(keys) do
    codes[i] = self:code_of(key)
  end
  return self:add({ kind = "pack", sources = sources, keys = codes })
end

---@param source integer
---@param length? integer that the table must have
---@return integer
function Wiring:unpack(source, length)
  return self:add({ kind = "unpack", sources = { source }, length = length })
end

---@param unpacked integer
---@param key string|number
---@return integer
function Wiring:item(unpacked, key)
  return self:add({ kind = "item", sources = { unpacked }, keys = { self:code_of(key) } })
end

---@return graph.native.Graph graph
---@return table slots
function Wiring:build()
  return native.new(self.nodes, self.edges)
end

return Wiring
