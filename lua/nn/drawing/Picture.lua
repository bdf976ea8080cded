---A lowered graph as boxes and edges, in nested groups. The rest of this folder reads only this.
local describe = require("nn.describe")
local tree = require("torch.support.tree")

---@class nn.drawing.Edge
---@field from nn.drawing.Item a box
---@field place? string where the value goes in the table that the target receives
---@field part? string which item of the source's table it is, as "[2]"
---@field size? string
---@field group? nn.drawing.Item the innermost that holds both ends

---A box, or a group of items. A "block" and a "repeat" are groups that folding has found.
---@class nn.drawing.Item
---@field kind "module"|"input"|"output"|"container"|"block"|"repeat"
---@field parent? nn.drawing.Item
---@field depth? integer how many groups hold it
---@field items? nn.drawing.Item[] of a group, each after those that it reads
---@field edges? nn.drawing.Edge[] into a box
---@field name? string
---@field type? string
---@field settings? string
---@field size? string of its output
---@field weights? nn.drawing.Weight[] of a box
---@field is_frozen? boolean
---@field [string] any what model.lua, folding.lua and colors.lua note

---@class nn.drawing.Weight a parameter tensor, one for all the boxes that share it
---@field count integer of its elements
---@field size string
---@field boxes nn.drawing.Item[]

---@class nn.Picture
---@field graph nn.Graph
---@field data any[] by value, where it is known
---@field boxes table<integer, nn.drawing.Item?> by the value that they give
---@field aliases table<integer, nn.GraphValue> values that are drawn as another
---@field root nn.drawing.Item the group of all modules
---@field inputs nn.drawing.Item[]
---@field outputs nn.drawing.Item[]
local Picture = {}
Picture.__index = Picture

---@param data any
---@return string? size nil for what a module holds before its first forward
function Picture.size_of(data)
  local text = data and describe.value(data)
  return text and text:find("%d") and text or nil
end

---@param graph nn.Graph whose first value is the input
---@param data any[]
---@return nn.Picture
function Picture.new(graph, data)
  local self = { graph = graph, data = data, boxes = {}, aliases = {}, inputs = {}, outputs = {} }
  self.root = { kind = "container", items = {} }
  return setmetatable(self, Picture)
end

---@param key any
---@return string
local function subscript(key)
  return type(key) == "number" and ("[%s]"):format(key) or "." .. tostring(key)
end

---Follows an item back to the value that it is part of.
---@param self nn.Picture
---@param value integer
---@return integer whole
---@return string part
---@return any data
local function trace(self, value)
  if self.aliases[value] then return trace(self, self.aliases[value]) end
  local fields = self.graph.values[value]
  if self.boxes[value] or not fields.whole then return value, "", self.data[value] end
  local whole, part, data = trace(self, fields.whole)
  data = self.data[value] or type(data) == "table" and data[fields.key] or nil
  return whole, part .. subscript(fields.key), data
end

---Each part of the input that is read gets a box of its own.
---@param self nn.Picture
---@param value integer
---@return nn.drawing.Edge
local function edge_from(self, value)
  local whole, part, data = trace(self, value)
  local box = self.boxes[whole]
  if box and part == "" then return { from = box, size = box.size } end
  if box then return { from = box, part = part, size = Picture.size_of(data) } end
  box = self.boxes[part]
  if not box then
    box = { kind = "input", name = "input" .. part, size = Picture.size_of(data), edges = {} }
    self.boxes[part], self.inputs[#self.inputs + 1] = box, box
  end
  return { from = box, size = box.size }
end

---Calls `visit` for each value in a nesting of tables, with the subscripts that lead to it.
---@param value nn.GraphValue
---@param way string
---@param visit fun(value: integer, way: string)
local function each_leaf(value, way, visit)
  if type(value) ~= "table" then return visit(value, way) end
  for _, key in ipairs((tree.keys(value))) do
    each_leaf(value[key], way .. subscript(key), visit)
  end
end

---Adds the box of a module.
---@param box table its name, type and whatever else is known
---@param input nn.GraphValue
---@param output integer
---@param group? nn.drawing.Item the root by default
function Picture:add(box, input, output, group)
  box.kind, box.edges = "module", {}
  box.size = box.size or Picture.size_of(self.data[output])
  each_leaf(input, "", function(value, way)
    local edge = edge_from(self, value)
    edge.place = way ~= "" and way:gsub("^%[(%d+)%]", "%1") or nil
    box.edges[#box.edges + 1] = edge
  end)
  self.boxes[output] = box
  table.insert((group or self.root).items, box)
end

---@param output nn.GraphValue
function Picture:set_output(output)
  each_leaf(output, "output", function(value, name)
    table.insert(self.outputs, { kind = "output", name = name, edges = { edge_from(self, value) } })
  end)
end

---The boxes in an item, in order.
---@param item nn.drawing.Item
---@param boxes? nn.drawing.Item[] to which they are added
---@return nn.drawing.Item[]
function Picture.boxes_in(item, boxes)
  boxes = boxes or {}
  if not item.items then boxes[#boxes + 1] = item end
  for i = 1, item.items and #item.items or 0 do
    Picture.boxes_in(item.items[i], boxes)
  end
  return boxes
end

---@param group nn.drawing.Item
---@param items nn.drawing.Item[]
local function adopt(group, items)
  for _, item in ipairs(items) do
    item.parent, item.depth = group, group.depth + 1
    if item.items then adopt(item, item.items) end
  end
end

---Works out `parent`, `depth` and each edge's `group`, once the groups are final.
---@return nn.drawing.Item[] boxes all of them, in order
function Picture:link()
  local root, boxes = self.root, table.move(self.inputs, 1, #self.inputs, 1, {})
  root.depth = 0
  for _, items in ipairs({ self.inputs, root.items, self.outputs }) do
    adopt(root, items)
  end
  Picture.boxes_in(root, boxes)
  table.move(self.outputs, 1, #self.outputs, #boxes + 1, boxes)
  for _, box in ipairs(boxes) do
    for _, edge in ipairs(box.edges) do
      local a, b = edge.from, box
      while a ~= b do
        if a.depth > b.depth then
          a = a.parent
        else
          b = b.parent
        end
      end
      edge.group = a
    end
  end
  return boxes
end

return Picture
