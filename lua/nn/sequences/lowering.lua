---Padded batches in a compiled model. There a layout is a value of the graph like any other, and
---the C layers read tensors that each pass derives from it. So one program serves all lengths.
local check = require("nn.check")

local lowering = {}

---The two values of what is known to be a padded batch; nil for anything else.
---@param graph nn.Graph
---@param value nn.GraphValue
---@return integer? data
---@return integer? layout
function lowering.split(graph, value)
  local second = type(value) == "table" and value[3] == nil and graph.values[value[2]]
  if not (second and second.class == "nn.SequenceLayout") then return nil end
  local first = graph.values[value[1]]
  if first and first.is_tensor then return value[1], value[2] end
end

---The value of what a method of the layout returns.
---@param graph nn.Graph
---@param layout integer
---@param method "mask"|"rows"
---@return integer
function lowering.tensor(graph, layout, method)
  local fields = graph.values[layout]
  fields[method] = fields[method]
    or graph:add_value({
      is_tensor = true,
      derive = function(data)
        return data[layout][method](data[layout])
      end,
    })
  return fields[method]
end

---The mask of several layouts, which each pass checks to be equal.
---@param graph nn.Graph
---@param layouts integer[]
---@return integer
function lowering.common_mask(graph, layouts)
  local module, others = assert(graph.scope.module), {}
  for _, layout in ipairs(layouts) do
    if layout ~= layouts[1] then table.insert(others, layout) end
  end
  if not others[1] then return lowering.tensor(graph, layouts[1], "mask") end
  local function derive(data)
    local first = data[layouts[1]]
    for _, other in ipairs(others) do
      if not first:equals(data[other]) then
        check.fail(module, "the layouts disagree: %s, and %s", first, data[other])
      end
    end
    return first:mask()
  end
  return graph:add_value({ is_tensor = true, derive = derive })
end

---Marks a value whose padding is zero, and whose layer ignores the padding of its gradient.
---@param graph nn.Graph
---@param data integer
---@param layout integer
---@return integer data
function lowering.mark_cleared(graph, data, layout)
  graph.values[data].cleared_for = layout
  return data
end

---The data with zeros in its padding, and in that of its gradient.
---@param graph nn.Graph
---@param data integer
---@param layout integer
---@param least_dims? integer that the data must have
---@return integer
function lowering.cleared(graph, data, layout, least_dims)
  local fields = graph.values[data]
  if fields.cleared_for == layout and (fields.least_dims or 0) >= (least_dims or 0) then
    return data
  end
  local mask = lowering.tensor(graph, layout, "mask")
  local result = graph:layer("ClearPadding", { leastDims = least_dims }, { data, mask })
  graph.values[result].least_dims = least_dims
  return lowering.mark_cleared(graph, result, layout)
end

return lowering
