---A tape as text: a listing, or a graph in DOT.
local Tape = require("autograd.core.tape")
local box = require("autograd.core.box")
local render = require("graph.render")
local to_dot = require("graph.dot")
local torch = require("torch")

local drawing = {}

---@param tape autograd.Tape
---@param id integer
---@return string name
---@return integer[] sources
---@return string form of its value
local function summary(tape, id)
  local node, sources = tape.nodes[id], {}
  local step = not node and tape.steps[id]
  for _, link in ipairs(step and { step.first, step.second } or node.op and node.links or {}) do
    if link and link > 0 then sources[#sources + 1] = link end
  end
  if step then return step.second == Tape.READ and "element" or "arithmetic", sources, "number" end
  local y = box.plain(node.y)
  local form = torch.isTensor(y) and table.concat(y:size():totable(), "x") or type(y)
  return node.op and node.op.name or "parameter", sources, form
end

---@param tape autograd.Tape
---@return string text with node n on line n
function drawing.listing(tape)
  local lines = {}
  for id = 1, tape.count do
    local name, sources, form = summary(tape, id)
    local operands = table.concat(sources, ", "):gsub("%d+", "v%0")
    lines[id] = ("v%d = %s(%s) -- %s"):format(id, name, operands, form)
  end
  return table.concat(lines, "\n")
end

---@param tape autograd.Tape
---@return string
function drawing.dot(tape)
  local nodes, edges = {}, {}
  for id = 1, tape.count do
    local name, sources, form = summary(tape, id)
    nodes[id] = { shape = #sources > 0 and "box" or "ellipse", label = name .. "\n" .. form }
    for _, source in ipairs(sources) do
      edges[#edges + 1] = { source, id }
    end
  end
  return to_dot(nodes, edges)
end

---@param tape autograd.Tape
---@param path string
function drawing.save(tape, path)
  render.save(path, drawing.dot(tape))
end

return drawing
