---The modules that stand in a flat DAG for the work that its containers did themselves.
local check = require("nn.check")
local define = require("nn.define")
local native = require("nn.native")
local tablex = require("pl.tablex")

---`nn.PackTable(keys)` outputs a table that has the items of a list under these keys. With one key
---it takes the item itself, as a node of a DAG with one predecessor receives it.
---Shapes: a list, or one item -> a table
---@class nn.PackTable: nn.Module
---@field keys (string|number)[]
local PackTable, Module = define("nn.PackTable", "nn.Module")

---@param keys (string|number)[]
function PackTable:__init(keys)
  Module.__init(self)
  check.that(self, type(keys) == "table" and keys[1], "a list of keys", keys)
  self.keys, self.output = tablex.copy(keys), {}
end

---@param keys (string|number)[]
---@param items any[]
---@return table
local function pack(keys, items)
  local packed = {}
  for i, key in ipairs(keys) do
    packed[key] = items[i]
  end
  return packed
end

---@param input nn.Value
---@return table
function PackTable:updateOutput(input)
  local keys = self.keys
  self.output = pack(keys, keys[2] and check.list(self, input, nil, #keys) or { input })
  return self.output
end

---@param _ nn.Value
---@param gradOutput table
---@return nn.Value
function PackTable:updateGradInput(_, gradOutput)
  local items = {}
  for i, key in ipairs(self.keys) do
    items[i] = check.list(self, gradOutput, "the gradOutput")[key]
  end
  self.gradInput = self.keys[2] and items or items[1]
  return self.gradInput
end

---@param graph nn.Graph
---@param input nn.GraphValue
---@return nn.GraphValue?
function PackTable:lower(graph, input)
  local items = not self.keys[2] and { input } or graph:items(input, #self.keys)
  return items and pack(self.keys, items)
end

---A C layer that has no module of its own, such as the one that slices the input of nn.Parallel.
---Only `toDAG` and `cut` make these.
---Shapes: those of that layer
---@class nn.ContainerLayer: nn.Module
---@field layer string
---@field settings table<string, true> the fields that the layer reads
local ContainerLayer = define("nn.ContainerLayer", "nn.Module")

ContainerLayer.__makes_views = true

---The methods of each layer, by its name.
local methods = setmetatable({}, {
  __index = function(known, layer)
    known[layer] = native.methods(layer)
    return known[layer]
  end,
})

---@param layer string
---@param settings table<string, any>
function ContainerLayer:__init(layer, settings)
  Module.__init(self)
  check.that(self, type(layer) == "string", "the name of a layer", layer)
  self.layer, self.settings = layer, {}
  for key, value in pairs(settings) do
    if type(value) == "number" then
      self[key], self.settings[key] = value, true
    end
  end
end

for _, method in ipairs({ "updateOutput", "updateGradInput" }) do
  ContainerLayer[method] = function(self, ...)
    return methods[self.layer][method](self, ...)
  end
end

---@param graph nn.Graph
---@param input nn.GraphValue
---@return nn.GraphValue
function ContainerLayer:lower(graph, input)
  local settings = {}
  for key in pairs(self.settings) do
    settings[key] = self[key]
  end
  return graph:layer(self.layer, settings, input)
end

---@return string
function ContainerLayer:__tostring__()
  return ("%s(%s)"):format(self.__typename, self.layer)
end
