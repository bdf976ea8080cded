---nn.summary: a table of a model's layers and what each costs.
local describe = require("nn.describe")
local report = require("nn.report")
local run_pass = require("nn.shapes.pass")
local torch = require("torch")
local values = require("nn.values")

---@class nn.Costs
---@field parameters integer counting shared ones once
---@field operations number of one forward pass
---@field bytes number of the outputs, the parameters and their gradients

---Makes a function that counts the elements in a value, but for those that it has counted before.
---@param place fun(tensor: torch.Tensor): any what two tensors share if they are counted once
---@return fun(value: nn.Value): integer
local function counter(place)
  local seen = {}
  return function(value)
    local count = 0
    values.any(value, function(tensor)
      if tensor:dim() == 0 or seen[place(tensor)] then return end
      seen[place(tensor)], count = true, count + tensor:nElement()
    end)
    return count
  end
end

---@param tensor torch.Tensor
---@return number
local function memory_of(tensor)
  return torch.pointer(tensor:storage())
end

---@param tensor torch.Tensor
---@return string
local function start_of(tensor)
  return ("%.0f+%.0f"):format(memory_of(tensor), tensor:storageOffset())
end

---The costs of each call. Inner modules are counted first, so a container gets only what they
---leave.
---@param pass nn.ShapePass
---@param element_size integer
---@return table<nn.lowering.Call, nn.Costs?> costs without the layers that containers add
local function costs_of(pass, element_size)
  local count_outputs, count_parameters, costs = counter(memory_of), counter(start_of), {}

  ---@param call nn.lowering.Call
  ---@return number operations with those of the calls inside
  local function visit(call)
    local inside, added = 0, 0
    for _, inner in ipairs(call.calls) do
      local operations = visit(inner)
      inside, added = inside + operations, added + (inner.layer and operations or 0)
    end
    local output, total = pass.graph:data(call.output), call.operations or inside
    if call.is_view then count_outputs(output) end
    if call.layer then return total end
    local weights, gradients = call.module:parameters()
    local parameters = count_parameters(weights)
    local elements = parameters + count_parameters(gradients) + count_outputs(output)
    costs[call] = {
      parameters = parameters,
      operations = total - inside + added,
      bytes = elements * element_size,
    }
    return total
  end

  count_outputs(pass.input)
  visit(pass.graph.calls[1])
  return costs
end

---@param call nn.lowering.Call
---@return string
local function title_of(call)
  local module, indent, outer = assert(call.module), "", call.parent
  while outer do
    indent, outer = indent .. "  ", outer.parent
  end
  local name = module.modules and torch.type(module) or tostring(module):match("[^\n]*")
  local label = call.label and ('"%s" '):format(call.label:gsub("%c", " ")) or ""
  return indent .. label .. name
end

---@param title string
---@param shape string
---@param costs nn.Costs
---@return string[]
local function row_of(title, shape, costs)
  return {
    title,
    shape,
    report.count(costs.parameters),
    report.count(costs.operations),
    report.bytes(costs.bytes),
  }
end

---Prints each layer with its output's shape, its parameters, its operations and its memory, for an
---input of this shape. No data is allocated and nothing is computed.
---@param model nn.Module
---@param shape nn.Shape
---@return nn.Costs totals
return function(model, shape)
  local pass = run_pass("nn.summary", model, shape)
  local element_size =
    torch.getconstructortable(model:type() or torch.Tensor():type()).elementSize()
  local costs = costs_of(pass, element_size)
  local totals = { parameters = 0, operations = 0, bytes = 0 }
  local rows = {
    { "Layer", "Output", "Parameters", "Operations", "Memory" },
    { "input", describe.value(pass.input) },
  }
  for _, call in ipairs(pass.graph.calls) do
    local own, output = costs[call], describe.value(pass.graph:data(call.output))
    rows[#rows + 1] = own and row_of(title_of(call), output, own)
    for name, cost in pairs(own or {}) do
      totals[name] = totals[name] + cost
    end
  end
  table.insert(rows, row_of("Total", describe.value(pass.output), totals))
  print(report.tabulate(rows, 2))
  return totals
end
