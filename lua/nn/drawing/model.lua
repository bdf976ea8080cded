---Lowers a model into a picture, and notes what each box says of its module.
local Graph = require("nn.lowering.Graph")
local Picture = require("nn.drawing.Picture")
local classes = require("torch.class")
local overrides = require("nn.overrides")
local passes = require("nn.passes")
local rates = require("nn.rates")
local torch = require("torch")

-- What a box says

---The numbers other than 0 in a module's public fields, as "dimension = 2".
---@param module table
---@return string[]
local function numbers_of(module)
  local numbers = {}
  for field, value in pairs(module) do
    if type(value) == "number" and value ~= 0 and type(field) == "string" and field:find("^%a") then
      numbers[#numbers + 1] = ("%s = %g"):format(field, value)
    end
  end
  table.sort(numbers)
  return numbers
end

local LONGEST_SETTINGS = 80

---What follows the type in a module's printed form, such as "3 -> 4", or else its first numbers.
---@param module table
---@param numbers string[]
---@return string?
local function settings_of(module, numbers)
  if module.modules then return nil end
  local settings = tostring(module):match("^[%w_.]+ ?(%([^\n]+)$")
  if not settings then
    return numbers[1] and table.concat(numbers, ", ", 1, math.min(#numbers, 3))
  end
  settings = settings:gsub("%) ?%(", ", "):gsub("(%b()) (%a)", "%1, %2")
  settings = settings:gsub("%b()", function(group)
    return group:sub(2, -2) -- Inner parentheses belong to a formula.
  end)
  if #settings > LONGEST_SETTINGS then
    settings = settings:sub(1, LONGEST_SETTINGS):gsub("%s*%S*$", "") .. " …"
  end
  return (settings:gsub("%->", "→"):gsub("(%.%d%d-)0+%f[%D]", "%1"))
end

---Gives a box its weights. Tensors that start at the same place in memory are one weight.
---@param box table
---@param call nn.lowering.Call
---@param known table<string, nn.drawing.Weight?>
local function note_weights(box, call, known)
  local module = assert(call.module)
  box.weights = {}
  local is_sized, tensors = pcall(module.parameters, module) -- A layer may await its input size.
  for _, tensor in ipairs(is_sized and tensors or {}) do
    local key = tensor:dim() > 0
      and ("%.0f+%.0f"):format(torch.pointer(tensor:storage()), tensor:storageOffset())
    local weight = known[key]
    -- The box of a container without `lower` has only what the boxes of its modules lack.
    if key and not (weight and (call.merges or weight.boxes[#weight.boxes] == box)) then
      weight = weight or { count = tensor:nElement(), size = Picture.size_of(tensor), boxes = {} }
      known[key] = weight
      table.insert(weight.boxes, box)
      table.insert(box.weights, weight)
    end
  end
end

---Whether a module hands on its input as it is, so that an edge says as much as its box.
---@param module table
---@return boolean
local function passes_on(module)
  local lower, token = not module.modules and Graph.lowering_of(module, {}), {}
  return lower and select(2, pcall(lower, module, nil, token)) == token or false
end

---Whether every module with weights inside a module is frozen.
---@param module table
---@return boolean
local function is_all_frozen(module)
  if rates.is_frozen(module) then return true end
  if not (module.modules and module.modules[1]) then return false end
  for _, inner in ipairs(module.modules) do
    if not is_all_frozen(inner) and (inner:parameters() or {})[1] then return false end
  end
  return true
end

-- Lowering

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
---@param levels integer of nested containers to open
---@return nn.Graph
local function new_graph(levels)
  local function lowering(call)
    call.level = call.parent and call.parent.level + 1 or 0
    if call.merges or call.level > levels or not call.module.modules then return nil end
    return Graph.lowering_of(call.module, {}) or lower_unknown
  end
  return Graph.new({ is_static = true, lowering = lowering })
end

---@class nn.drawing.Run where the sizes come from
---@field model table to lower: the user's, or the copy of a shape pass
---@field input any
---@field output_of fun(call: nn.lowering.Call): any must be given each call once, in order
---@field originals table<table, table?> the user's module for each copy

---The last forward pass. A module with several places ran as a replica at the later ones.
---@param model table
---@return nn.drawing.Run
local function last_run(model)
  local function output_of(call)
    local parent, place = call.parent, Graph.place(call)
    call.ran = place and passes.claimed(parent.ran)[place] or call.merges and parent.ran
    call.ran = call.ran or call.module
    return call.ran.output
  end
  local input = passes.last_input(model) or model.gradInput
  return { model = model, input = input, output_of = output_of, originals = {} }
end

---@param model table
---@param shape nn.Shape
---@return nn.drawing.Run
local function shape_run(model, shape)
  local pass, calls_of, originals = require("nn.shapes.pass")("saveDot", model, shape), {}, {}
  for i = #pass.graph.calls, 1, -1 do
    local call = pass.graph.calls[i]
    calls_of[call.module], originals[call.module] = calls_of[call.module] or {}, call.original
    table.insert(calls_of[call.module], call)
  end
  local function output_of(call)
    local same = not call.merges and table.remove(calls_of[call.module] or {})
    -- A module that `lower` makes on the spot is another object in each graph, at the same place.
    local siblings = not (same or call.merges) and call.parent and (call.parent.same or {}).calls
    local twin = siblings and siblings[call.index]
    call.same = same or twin and torch.type(twin.module) == torch.type(call.module) and twin
    return call.same and pass.graph:data(call.same.output) or call.module.output
  end
  return { model = pass.model, input = pass.input, output_of = output_of, originals = originals }
end

---@param call nn.lowering.Call
---@return table item with what boxes and containers have in common
local function item_of(call)
  local module, parent = assert(call.module), call.parent
  local name = not call.merges and call.label ~= "" and call.label or nil
  call.is_frozen = parent and parent.is_frozen or rates.is_frozen(module)
  return { name = name and name:gsub("%z", " "), type = module.__typename or "module", call = call }
end

---@param picture nn.Picture
---@param call nn.lowering.Call
---@param run nn.drawing.Run
---@param weights table<string, nn.drawing.Weight?>
local function add_call(picture, call, run, weights)
  local module, parent, item = assert(call.module), call.parent, item_of(call)
  call.data = run.output_of(call)
  if not call.is_node then
    item.kind, item.items = "container", {}
    item.is_built_in = overrides.is_sealed(classes.of(module))
    call.group = parent and item or picture.root
    if parent then table.insert(parent.group.items, item) end
    picture.root.type = picture.root.type or item.type
    return
  end
  local is_result = parent and call.layer and parent.output == call.output
  -- Of the views that a container takes only the last is drawn, and without what gives its sizes.
  local input = call.is_view and type(call.input) == "table" and call.input[1] or call.input
  if call.is_view and not is_result then
    picture.aliases[call.output] = input
    return
  end
  picture.data[call.output] = (is_result and assert(parent) or call).data
  note_weights(item, call, weights)
  item.is_frozen = item.weights[1] ~= nil and (call.is_frozen or is_all_frozen(module))
  local numbers = numbers_of(module)
  item.numbers, item.passes_on = table.concat(numbers, ", "), passes_on(module)
  item.settings = settings_of(module, numbers)
    or not module.modules and (item.weights[1] or {}).size
    or nil
  item.module = not (call.merges or call.layer) and (run.originals[module] or module) or nil
  picture:add(item, input, call.output, parent and parent.group)
end

---@param model table
---@param levels integer of nested containers to open
---@param shape? nn.Shape of the input; without it, sizes are those of the last forward pass
---@return nn.Picture
return function(model, levels, shape)
  local run, graph = shape and shape_run(model, shape) or last_run(model), new_graph(levels)
  local output = graph:run(run.model, graph:add_value({}))
  local picture, weights = Picture.new(graph, { run.input }), {}
  for _, call in ipairs(graph.calls) do
    add_call(picture, call, run, weights)
  end
  picture:set_output(output)
  return picture
end
