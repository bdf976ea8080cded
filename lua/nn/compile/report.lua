---Printing and drawing the plan of a runner's latest pass.
local Graph = require("nn.lowering.Graph")
local Wiring = require("nn.graph.Wiring")
local describe = require("nn.describe")
local drawing = require("nn.graph.drawing")
local native = require("nn.native")
local torch = require("torch")

local report = {}

---@param stage nn.compile.Stage
---@param node nn.native.PlanNode
---@return string names
---@return string paths
local function title_of(stage, node)
  local names, paths = {}, {}
  for i, index in ipairs(node.operations) do
    local call = stage.operations[index].node
    names[i], paths[i] = call.module.__typename, Graph.path(call)
  end
  return table.concat(names, " + "), table.concat(paths, ", ")
end

---@param plan nn.native.Plan
---@param numbers integer[]
---@return string
local function list_values(plan, numbers)
  local names = {}
  for _, number in ipairs(numbers) do
    if plan.values[number].home ~= "nowhere" then names[#names + 1] = "%" .. number end
  end
  return table.concat(names, " ")
end

---@param lines string[]
---@param stage nn.compile.Stage
local function list_steps(lines, stage)
  local plan, chained = assert(native.plan(stage.program)), 0
  table.insert(
    lines,
    ("graph: %d steps, an arena of %d bytes"):format(#plan.steps, plan.arena_bytes)
  )
  for _, step in ipairs(plan.steps) do
    local title = step.node and title_of(stage, plan.nodes[step.node]) or "port"
    local result = plan.values[step.writes[1]]
    local place = result and (result.place and "@" .. ("%d"):format(result.place) or result.home)
    table.insert(
      lines,
      ("%s %-8s  %s%s (%s)%s"):format(
        chained > 0 and " |" or "  ",
        step.pass,
        title,
        step.op and " [" .. step.op .. "]" or "",
        list_values(plan, step.reads),
        result and (" -> %s  %s %s"):format(list_values(plan, step.writes), result.shape, place)
          or ""
      )
    )
    chained = math.max(chained - 1, step.chained)
  end
end

---@param runner nn.compile.Runner
---@return string
function report.text(runner)
  local lines = {}
  for _, stage in ipairs(runner.partition.stages) do
    if stage.program then
      list_steps(lines, stage)
    else
      table.insert(
        lines,
        ("opaque: %s %s"):format(torch.type(stage.node.module), Graph.path(stage.node))
      )
    end
  end
  return table.concat(lines, "\n")
end

---@class nn.compile.Statistics
---@field graphs integer
---@field opaque integer
---@field steps integer
---@field bytes integer
---@field plans integer
---@field replays integer

---@param runner nn.compile.Runner
---@return nn.compile.Statistics
function report.statistics(runner)
  local totals = { graphs = 0, opaque = 0, steps = 0, bytes = 0, plans = 0, replays = 0 }
  for _, stage in ipairs(runner.partition.stages) do
    local plan = stage.program and native.plan(stage.program)
    if plan then
      totals.graphs, totals.steps = totals.graphs + 1, totals.steps + #plan.steps
      totals.bytes, totals.plans = totals.bytes + plan.bytes, totals.plans + plan.plans_made
      totals.replays = totals.replays + plan.replays
    else
      totals.opaque = totals.opaque + 1
    end
  end
  return totals
end

-- Drawing

---@class nn.compile.Sheet
---@field runner nn.compile.Runner
---@field wiring nn.graph.Wiring
---@field captions graph.native.Caption[]
---@field nodes table<integer, integer> by slot

---@param sheet nn.compile.Sheet
---@param slot integer
---@param node integer
local function place(sheet, slot, node)
  local items = sheet.runner.partition.graph.values[slot].items
  sheet.nodes[slot] = node
  sheet.captions[node] = sheet.captions[node] or {}
  sheet.captions[node].shape = describe.value(sheet.runner.data[slot])
  local unpacked = items and sheet.wiring:unpack(node)
  for _, key in ipairs((describe.keys(items or {}))) do
    place(sheet, assert(items)[key], sheet.wiring:item(assert(unpacked), key))
  end
end

---@param sheet nn.compile.Sheet
---@param symbol nn.GraphValue
---@return integer node
local function node_of(sheet, symbol)
  if type(symbol) == "number" then return sheet.nodes[symbol] end
  local keys, sources = describe.keys(symbol), {}
  for i, key in ipairs(keys) do
    sources[i] = node_of(sheet, symbol[key])
  end
  return sheet.wiring:pack(sources, keys)
end

---@param sheet nn.compile.Sheet
---@param stage nn.compile.Stage
local function draw_program(sheet, stage)
  local plan, drawn = assert(native.plan(stage.program)), {}
  for i, slot in ipairs(stage.inputs) do
    drawn[i] = sheet.nodes[slot]
  end
  for i, node in ipairs(plan.nodes) do
    if node.operations then
      local sources, value = {}, #stage.inputs + i
      for k, source in ipairs(node.sources) do
        sources[k] = drawn[source]
      end
      local title, paths = title_of(stage, node)
      drawn[value] = sheet.wiring:call(1, sources)
      sheet.nodes[stage.operations[i].value] = drawn[value]
      sheet.captions[drawn[value]] = {
        title = title,
        detail = paths,
        shape = plan.values[value].shape,
        learns = stage.operations[node.operations[1]].fields.weight ~= nil,
      }
    end
  end
end

---@param runner nn.compile.Runner
---@param path string
function report.draw(runner, path)
  local wiring = Wiring.new()
  local sheet = { runner = runner, wiring = wiring, captions = {}, nodes = {} }
  place(sheet, runner.partition.INPUT, Wiring.INPUT)
  for _, stage in ipairs(runner.partition.stages) do
    if stage.program then
      draw_program(sheet, stage)
    else
      local node = wiring:call(1, { node_of(sheet, stage.node.input) })
      sheet.captions[node] =
        { title = torch.type(stage.node.module), detail = "opaque " .. Graph.path(stage.node) }
      place(sheet, stage.value, node)
    end
  end
  wiring.output = node_of(sheet, runner.partition.output)
  drawing.write(sheet, path)
end

return report
