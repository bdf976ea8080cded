---Branches, loops and lists of tensors. All but Scan are resolved as the file is read, so a
---condition, a count of steps or a position must be constant.
local Builder = require("onnx.import.Builder")
local layout = require("onnx.import.layout")
local nn = require("nn")
local refuse = require("onnx.import.refuse")
local sizes = require("onnx.import.sizes")
local tensors = require("onnx.import.tensors")

---@type onnx.Rules
local rules = {}

function rules.If(g, node, condition)
  node:ignore("then_branch", "else_branch")
  local branch = g:numbers(condition, "condition")[1] ~= 0 and "then_branch" or "else_branch"
  return { results = node.scope:run_inner(node, branch, {}) }
end

function rules.Loop(g, node)
  local count, state, collected = node.input_count - 2, {}, {}
  local steps = node.inputs[1] and g:numbers(node.inputs[1], "count of steps")[1] or math.huge
  table.move(node.inputs, 3, node.input_count, 1, state)
  local condition, step = node.inputs[2] or Builder.scalar(1, tensors.BOOL), 0
  node:ignore("body")
  while step < steps and (not node.inputs[2] or g:numbers(condition, "condition")[1] ~= 0) do
    local arguments =
      table.move(state, 1, count, 3, { Builder.scalar(step, tensors.INT64), condition })
    local results = node.scope:run_inner(node, "body", arguments)
    condition, step = results[1], step + 1
    table.move(results, 2, count + 1, 1, state)
    for i = 1, #results - count - 1 do
      collected[i] = collected[i] or {}
      collected[i][step] = results[count + 1 + i]
    end
  end
  for i, values in ipairs(collected) do
    state[count + i] = layout.stack(g, values, 1)
  end
  return { results = state }
end

---The body becomes the cell of an nn.Scan.
function rules.Scan(g, node, state, x)
  if g.opset < 9 or node:int("num_scan_inputs") ~= 1 or not x then
    refuse("it must have one state and one sequence")
  end
  local cell, inputs, vertices, inner_sizes = Builder.new(g.opset, g.budget), {}, {}, {}
  cell.is_double = g.is_double
  for i, outer in ipairs({ x, state }) do
    vertices[i] = cell:add_vertex(nn.Identity(), {})
    local input = { shape = {}, type = outer.type, vertex = vertices[i] }
    for dim, size in ipairs(i == 1 and layout.resized(x, 1) or state.shape) do
      inner_sizes[size] = inner_sizes[size] or tonumber(size) or sizes.dimension(input, dim)
      input.shape[dim] = inner_sizes[size]
    end
    inputs[i] = input.shape[1] and input or refuse("its steps and its state must not be scalars")
  end
  local results = node.scope:run_inner(node, "body", { inputs[2], inputs[1] }, cell)
  local module = nn.Scan(cell:finish(vertices, { results[1] }))
  local shape = { x.shape[1], unpack(state.shape) }
  local states = g:call(module, { x, state }, shape, state.type, { cost = math.huge })
  return layout.select(g, states, 1, x.shape[1] - 1), results[2] == results[1] and states or nil
end

-- A sequence is `{ items = list }`. The slices along a free size can only be taken one by one.

function rules.SequenceEmpty(_, node)
  node:ignore("dtype")
  return { items = {} }
end

function rules.SequenceConstruct(_, node)
  return { items = node:all_inputs() }
end

function rules.SequenceLength(_, _, sequence)
  return Builder.scalar(#sequence.items, tensors.INT64)
end

function rules.SequenceAt(g, _, sequence, position)
  if sequence.slice_at then return sequence.slice_at(g:list(position)[1]) end
  return sequence.items[layout.dim(g:numbers(position, "position")[1], #sequence.items)]
end

function rules.SequenceInsert(g, _, sequence, value, position)
  local count = #sequence.items
  local at = position and g:numbers(position, "position")[1] or count
  at = at == count and count + 1 or layout.dim(at, count)
  g:spend("steps", count / 64)
  return { items = layout.spliced(sequence.items, at, at - 1, { value }) }
end

function rules.ConcatFromSequence(g, node, sequence)
  local is_new, items = node:flag("new_axis"), sequence.items
  local dim = layout.dim(node:int("axis"), #items[1].shape + (is_new and 1 or 0))
  return (is_new and layout.stack or layout.join)(g, items, dim)
end

function rules.SplitToSequence(g, node, x, split)
  local dim, items, start = layout.dim(node:int("axis", 0), #x.shape), {}, 0
  local lengths, keeps = split and g:list(split) or { 1 }, node:flag("keepdims", true) or split
  if not (split and split.shape[1]) then
    local size, length = tonumber(x.shape[dim]), tonumber(lengths[1]) or 0
    if not size and length == 1 then
      local function slice_at(index)
        index = layout.from_start(index, x.shape[dim])
        return keeps and layout.slice(g, x, dim, index, 1) or layout.select(g, x, dim, index)
      end
      return { slice_at = slice_at }
    elseif not (size and length >= 1) then
      refuse("its count of parts must be fixed")
    end
    g:spend("steps", size / length)
    for i = 1, math.ceil(size / length) do
      lengths[i] = math.min(length, size - (i - 1) * length)
    end
  end
  for i, length in ipairs(lengths) do
    items[i] = keeps and layout.slice(g, x, dim, start, length) or layout.select(g, x, dim, start)
    start = start + length
  end
  return { items = items }
end

return rules
