---saveDot. It lowers a container as far as it is asked to open it, and C writes the nodes as boxes.
local Graph = require("nn.lowering.Graph")
local Plan = require("nn.graph.Plan")
local Wiring = require("nn.graph.Wiring")
local describe = require("nn.describe")
local native = require("graph.native")
local passes = require("nn.passes")
local torch = require("torch")
local tree = require("torch.support.tree")

local MOST_LEVELS = 100

---The boxes of a picture, and the values of a graph that they give.
---@class nn.Drawing
---@field graph nn.Graph
---@field wiring nn.graph.Wiring
---@field captions graph.native.Caption[] by box
---@field clusters {title: string, parent: integer?}[]
---@field boxes table<integer, integer?> by value
---@field data any[] by value, where it is known
local Drawing = {}
Drawing.__index = Drawing

---@param data any
---@return string? sizes nil for what a module holds before its first forward
local function shape_of(data)
  local text = describe.value(data)
  return text:find("%d") and text or nil
end

---@param graph nn.Graph whose first value is the input
---@param data any[]
---@return nn.Drawing
function Drawing.new(graph, data)
  local self = { graph = graph, wiring = Wiring.new(), clusters = {}, data = data }
  self.boxes, self.captions = { Wiring.INPUT }, { { shape = shape_of(data[1]) } }
  return setmetatable(self, Drawing)
end

---The box of a value. Tables and their items get boxes too, which show only as labels on edges.
---@param value nn.GraphValue
---@return integer
function Drawing:box_of(value)
  local wiring, data = self.wiring, self.data
  if type(value) == "table" then
    local keys, sources = tree.keys(value), {}
    for i, key in ipairs(keys) do
      sources[i] = self:box_of(value[key])
    end
    return wiring:pack(sources, keys)
  end
  if not self.boxes[value] then
    local item = self.graph.values[value]
    local box = wiring:item(wiring:unpack(self:box_of(item.whole)), item.key)
    local whole = data[item.whole]
    data[value] = data[value] or type(whole) == "table" and whole[item.key] or nil
    self.boxes[value], self.captions[box] = box, { shape = shape_of(data[value]) }
  end
  return assert(self.boxes[value])
end

---@param input nn.GraphValue
---@param output integer
---@param caption graph.native.Caption
function Drawing:add(input, output, caption)
  local box = self.wiring:call(1, { self:box_of(input) })
  caption.shape = caption.shape or shape_of(self.data[output])
  self.boxes[output], self.captions[box] = box, caption
end

---@param output nn.GraphValue
---@param path string
function Drawing:write(output, path)
  local wiring, key_names = self.wiring, {}
  wiring.output = self:box_of(output)
  for box = 1, #wiring.nodes do
    self.captions[box] = self.captions[box] or {}
  end
  for i, key in ipairs(wiring.key_names) do
    key_names[i] = tostring(key)
  end
  local plan = Plan.new({}, wiring, tostring)
  native.save_dot(plan.graph, self.captions, self.clusters, key_names, path)
end

-- Containers

---What follows the type in a module's printed form, such as "3 -> 4".
---@param module table
---@return string?
local function settings_of(module)
  if module.modules then return nil end
  local settings = tostring(module):match("^[%w_.]+ ?(%([^\n]+)$")
  if not settings then return nil end
  settings = settings:gsub("%) ?%(", ", "):gsub("[()]", ""):gsub("%->", "→")
  return (settings:gsub("(%.%d%d-)0+%f[%D]", "%1"))
end

---@param node nn.lowering.Call
---@return graph.native.Caption
local function caption_of(node)
  local module, label = assert(node.module), node.label
  local title, detail = module.__typename, settings_of(module)
  if label and label ~= "" then
    title, detail = label:gsub("%z", " "), detail and title .. "\n" .. detail or title
  end
  local learns = not node.merges and #(module:parameters() or {}) > 0
  return { title = title, detail = detail, learns = learns }
end

---A container that does not say what it computes is a box that merges the outputs of its modules.
---@type nn.Lower
local function lower_unknown(container, graph, input)
  local outputs = {}
  for i, module in ipairs(container.modules) do
    outputs[i] = graph:call(module, input)
  end
  return graph:call(container, outputs[2] and outputs or outputs[1] or input, { merges = true })
end

---A picture shows the structure that a class declares, whatever methods a script has replaced.
---@param call nn.lowering.Call
---@param levels integer of nested containers to open
---@return nn.Lower?
local function lowering(call, levels)
  local module = assert(call.module)
  call.level = call.parent and call.parent.level + 1 or 0
  if call.merges or call.level > levels or not module.modules then return nil end
  if call.level > MOST_LEVELS then
    error(("saveDot: containers nest more than %d deep"):format(MOST_LEVELS), 0)
  end
  return Graph.lowering_of(module, {}) or lower_unknown
end

---@param options any
---@return integer
local function levels_from(options)
  if type(options) ~= "table" then
    error("saveDot: the options must be a table, but are " .. describe.value(options), 0)
  end
  for key in pairs(options) do
    if key ~= "clusters" and key ~= "shape" then
      error("saveDot: there is no option " .. tostring(key), 0)
    end
  end
  local clusters = options.clusters or 0
  if clusters ~= true and type(clusters) ~= "number" then
    error("saveDot: clusters must be true or a number of levels", 0)
  end
  return clusters == true and MOST_LEVELS + 1 or clusters --[[@as integer]]
end

---@param self nn.Drawing
---@param call nn.lowering.Call
local function add_call(self, call)
  local module, parent = assert(call.module), call.parent
  call.cluster = parent and parent.cluster
  if call.is_node then
    local is_result = parent and call.layer and parent.output == call.output
    -- Of the views that a container takes only the last is drawn, and without what gives its sizes.
    local input = call.is_view and type(call.input) == "table" and call.input[1] or call.input
    if call.is_view and not is_result then
      self.boxes[call.output] = self:box_of(input)
      return
    end
    self.data[call.output] = (is_result and assert(parent).module or module).output
    local caption = caption_of(call)
    caption.cluster = call.cluster
    self:add(input, call.output, caption)
  elseif parent then
    local title = (call.label and "%s  (%s)" or "%s%s"):format(call.label or "", module.__typename)
    table.insert(self.clusters, { title = title, parent = call.cluster })
    call.cluster = #self.clusters
  end
end

---Writes a container's graph for Graphviz.
---@param container table
---@param path string
---@param options? table a shape of the input, or the fields `shape` and `clusters`: how many levels
---of nested containers to open
---@return table container
function Drawing.save(container, path, options)
  if type(path) ~= "string" or path:find("%z") then
    error("saveDot: expected the name of a file, got " .. describe.value(path), 0)
  end
  if torch.isStorage(options) or type(options) == "table" and options[1] then
    options = { shape = options }
  end
  local levels, model = levels_from(options or {}), container
  local input = passes.last_input(container) or container.gradInput
  if options and options.shape then
    local pass = require("nn.shapes.pass")("saveDot", container, options.shape)
    model, input = pass.model, pass.input
  end
  local graph = Graph.new({
    is_static = true,
    lowering = function(call)
      return lowering(call, levels)
    end,
  })
  local output, drawing = graph:run(model, graph:add_value({})), Drawing.new(graph, { input })
  for _, call in ipairs(graph.calls) do
    add_call(drawing, call)
  end
  drawing:write(output, path)
  return container
end

return Drawing
