---@meta graph.native

---A graph in C (core/graph), in integers only.
---@class graph.native.Graph

---@class graph.native.Node
---@field kind "input"|"call"|"pack"|"unpack"|"item"
---@field sources integer[] the nodes that it reads
---@field keys? integer[] for each source a position, or minus the number of a name
---@field module? integer of a call
---@field length? integer of the table that is packed or unpacked, unless that has names

---@class graph.native.Caption core/graph/dot.h describes the fields
---@field look? "plain"|"learns"|"merges"|"frozen"|"block"|"input"|"output"|"port"
---@field fill? string
---@field title? string
---@field badge? string
---@field detail? string
---@field tag? string
---@field size? string

---@alias graph.native.Method fun(module: table, input: any, gradient: any, scale: number?): any

local native = {}

---@param nodes graph.native.Node[]
---@param edges integer how many sources they have in all
---@return graph.native.Graph graph
---@return table slots with room for all that a run holds; a node's value is at its number less 1
function native.new(nodes, edges) end

---@param graph graph.native.Graph
---@return integer[]? order nothing if there is a cycle
function native.sort(graph) end

---This and the next three return true and their result; or else false, a message, what a module
---raised if one did, and the number of the module at which they stopped.
---@param graph graph.native.Graph
---@param plan nn.graph.Plan
---@param owner table
---@param output integer
---@return boolean, any, any, integer?
function native.prepare(graph, plan, owner, output) end

---@param graph graph.native.Graph
---@param plan nn.graph.Plan
---@param owner table
---@param modules table[]
---@param method graph.native.Method
---@param input any
---@return boolean, any, any, integer?
function native.forward(graph, plan, owner, modules, method, input) end

---@param graph graph.native.Graph
---@param plan nn.graph.Plan
---@param owner table
---@param modules table[]
---@param method graph.native.Method
---@param input any nil for that of the last forward
---@param gradient any
---@param scale? number
---@param keep? boolean whether the gradients are read again
---@return boolean, any, any, integer?
function native.backward(graph, plan, owner, modules, method, input, gradient, scale, keep) end

---@param graph graph.native.Graph
---@param plan nn.graph.Plan
---@param owner table
---@param modules table[]
---@param method graph.native.Method
---@param input nil
---@param gradient nil
---@param scale? number
---@return boolean, any, any, integer?
function native.revisit(graph, plan, owner, modules, method, input, gradient, scale) end

---Makes `set` hold the storages that `value` uses and `except` does not.
---@param set table
---@param value any
---@param except any
function native.collect_storages(set, value, except) end

---@param set table
---@param value any
---@return boolean
function native.uses_storages(set, value) end

---Identifies the tensors of a value without reading their elements.
---@param value any
---@return number place equal for values that show the same memory in the same way
---@return number version changes with each write to their storages
---@return boolean is_read whether one fills its storage, and has been kept for a backward pass
function native.stamp(value) end

---Whether a tensor in one value has the storage of a tensor in the other.
---@param value any
---@param other any
---@return boolean
function native.share_memory(value, other) end

---A graph as DOT. Each statement is a call of core/graph/dot.h, with at most 64 captions:
---`{"attribute", node, name, value}`, `{"edge", from, to, place, label}`, `{"tie", node, node}`,
---`{"box", node, caption...}`, `{"frame", number, caption}`, `{"legend", 0, caption...}`,
---`{"end"}`, `{"order", node, node}`, `{"short_edge", from, to, place}`.
---@param statements any[][]
---@param title? string
---@param direction? string
---@return string
function native.to_dot(statements, title, direction) end

return native
