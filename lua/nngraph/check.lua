---Refusing what cannot be a graph, before anything is changed.
local torch = require("torch")

local check = {}

---@param message string
---@param ... any
local function refuse(message, ...)
  error("nngraph: " .. message:format(...), 0)
end

---@param value any
---@param what string
---@return nngraph.Node
function check.node(value, what)
  if torch.isTypeOf(value, "nngraph.Node") then return value end
  local hint = torch.isTypeOf(value, "nn.Module") and "; call a module to get its node" or ""
  refuse("%s is %s, not an nngraph.Node%s", what, torch.type(value), hint)
  return value
end

---@param list any
---@param what string
function check.nodes(list, what)
  if torch.type(list) ~= "table" then
    refuse("%s must be a table of nodes, not %s", what, torch.type(list))
  end
  if table.maxn(list) == 0 then refuse("%s is an empty table", what) end
  for i = 1, table.maxn(list) do
    check.node(list[i], ("%s[%d]"):format(what, i))
  end
end

---Where in a script a node was made.
---@param data nngraph.Data
---@return string
function check.place(data)
  return ((data.annotations and data.annotations._debugLabel or "an unknown place"):gsub("_$", ""))
end

---@param data nngraph.Data
---@return string
local function name_of(data)
  local kind = data.module and torch.type(data.module) .. " node" or "node"
  return ("the %s made at %s"):format(kind, check.place(data))
end

---The data of all that the outputs depend on, as a list and as a set.
---@param outputs nngraph.Node[]
---@return nngraph.Data[], table<nngraph.Data, boolean>
local function ancestry(outputs)
  local list, is_reached = {}, {}
  local top = torch.getmetatable("graph.Node").new()
  top:add(outputs)
  top:bfs(function(node)
    if node == top then return end
    list[#list + 1], is_reached[node.data] = node.data, true
  end)
  return list, is_reached
end

---@param data nngraph.Data
---@param is_reached table<nngraph.Data, boolean>
local function check_readers(data, is_reached)
  for reader in pairs(data.reverseMap or {}) do
    if not is_reached[reader.data] and data.nSplitOutputs then
      local item, place = reader.data.selectindex, check.place(data)
      refuse("item %d of split(%d) is unused, at %s", item, data.nSplitOutputs, place)
    elseif not is_reached[reader.data] then
      refuse("%s does not lead to any output", name_of(reader.data))
    end
  end
end

---Checks that the inputs are where the graph starts, and that every node leads to an output.
---@param inputs nngraph.Node[]
---@param outputs nngraph.Node[]
function check.graph(inputs, outputs)
  check.nodes(inputs, "inputs")
  check.nodes(outputs, "outputs")
  local reached, is_reached = ancestry(outputs)
  local is_input = {}
  for i, input in ipairs(inputs) do
    local fault = is_input[input.data] and "is listed twice"
      or input.children[1] and "has inputs of its own, or belongs to another gModule"
      or not is_reached[input.data] and "is unused: it does not lead to any output"
    if fault then refuse("inputs[%d], %s, %s", i, name_of(input.data), fault) end
    is_input[input.data] = true
  end
  for _, data in ipairs(reached) do
    -- The nnop package has nodes that give their own parameters, and read nothing.
    if not (data.mapindex[1] or is_input[data] or torch.type(data.module) == "nnop.Parameters") then
      refuse("%s has no input, and is not among the inputs of the gModule", name_of(data))
    end
    check_readers(data, is_reached)
  end
end

return check
