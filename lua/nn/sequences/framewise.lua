---Ordinary modules and criteria over padded batches. They see a batch with a row for each frame and
---none for the padding, so that no statistic, loss or gradient can depend on it.
local check = require("nn.check")
local common = require("nn.reshaping.common")
local criteria = require("nn.criteria.common")
local lowering = require("nn.sequences.lowering")
local nn = require("nn.package")
local padded = require("nn.sequences.padded")
local parameters = require("nn.parameters")
local passes = require("nn.passes")
local sequences = require("nn.sequences.export")
local sorted_keys = require("torch.support.sorted_keys")
local torch = require("torch")
local tree = require("torch.support.tree")

---The one layout of the padded batches in a value.
---@param self table
---@param value nn.Value
---@param found? nn.SequenceLayout
---@return nn.SequenceLayout?
local function find_layout(self, value, found)
  for _, leaf in ipairs((padded.tree.flatten(value))) do
    local layout = padded.layout(leaf)
    if layout and found and not layout:equals(found) then
      check.fail(self, "the layouts disagree: %s, and %s", found, layout)
    end
    found = found or layout
  end
  return found
end

---@param self table
---@param input nn.Value
---@param found? nn.SequenceLayout
---@return nn.SequenceLayout layout that of full sequences if none was found
local function layout_for(self, input, found)
  return found or padded.full_layout((padded.split_frames(self, tree.flatten(input)[1])))
end

---@param name string
---@param path any[]
---@return string
local function name_at(name, path)
  return table.concat({ name, unpack(path) }, ".")
end

---The frames of each tensor in a value.
---@param self table
---@param name string for buffers
---@param value nn.Value
---@param layout nn.SequenceLayout
---@param model? nn.Value nested like the value, which shows where its padded batches are
---@return nn.Value
local function frames_of(self, name, value, layout, model)
  return padded.tree.map_with_path(function(path, _, part)
    if part == nil then return nil end
    local rows = padded.rows((padded.split(self, { padded.data(part), layout })))
    if layout:isFull() then return rows end
    return common.buffer(self, name_at(name, path), rows):index(rows, 1, layout:rows())
  end, model or value, value)
end

---Puts the frames of one tensor back in their places.
---@param self table
---@param name string for a buffer
---@param frames torch.Tensor
---@param layout nn.SequenceLayout
---@return torch.Tensor
local function scatter(self, name, frames, layout)
  if frames:size(1) ~= layout.frames then
    local wanted = ("a result with a row for each of %d frames"):format(layout.frames)
    check.that(self, false, wanted, frames)
  end
  local sizes = { layout.steps, #layout.lengths, unpack(frames:size():totable(), 2) }
  if layout:isFull() then return frames:contiguous():view(unpack(sizes)) end
  local data = common.buffer(self, name, frames, sizes):zero()
  padded.rows(data):indexCopy(1, layout:rows(), frames)
  return data
end

---The reverse of `frames_of`.
---@param self table
---@param name string for buffers
---@param frames nn.Value
---@param layout nn.SequenceLayout
---@param model nn.Value|boolean whether each result comes with the layout, or a value that shows it
---@return nn.Value
local function batch_of(self, name, frames, layout, model)
  return tree.map_with_path(function(path, leaf, match)
    if not torch.isTensor(leaf) or leaf:dim() == 0 then return leaf end
    local data = scatter(self, name_at(name, path), leaf, layout)
    return padded.join(data, (model == true or padded.layout(match)) and layout or nil)
  end, frames, model)
end

---`nn.Framewise(module)` applies a module to the frames of a padded batch, or of a table of them
---with one layout. A bare tensor among those takes that layout.
---Shapes: `T x N x *` -> `T x N x (the module's output for a frame)`
---@class nn.Framewise: nn.Decorator
local Framewise, Decorator = common.define("nn.Framewise", {}, "nn.Decorator")

---@param input nn.Value
---@return nn.Value
function Framewise:updateOutput(input)
  local found = find_layout(self, input)
  local layout = layout_for(self, input, found)
  local frames = frames_of(self, "input", input, layout)
  self.buffers = self.buffers or {}
  self.buffers.frames = frames
  local result = Decorator.updateOutput(self, frames)
  self.output = batch_of(self, "output", result, layout, found ~= nil)
  return self.output
end

---Applies `fn` to the data of each padded batch in a value of a graph, and to each other leaf.
---@param graph nn.Graph
---@param value nn.GraphValue
---@param fn fun(data: integer, layout: integer?): any
---@return any
local function map_lowered(graph, value, fn)
  local data, layout = lowering.split(graph, value)
  if data or type(value) ~= "table" then return fn(data or value, layout) end
  local mapped = {}
  for _, key in ipairs(sorted_keys(value)) do
    mapped[key] = map_lowered(graph, value[key], fn)
  end
  return mapped
end

---Only nn.compile opens it, since no other reader of a graph has the tensors of a layout.
---@type nn.Lower
function Framewise:lower(graph, input)
  if not graph.reader.refute then return nil end
  local layouts, all_tensors = {}, true
  map_lowered(graph, input, function(data, layout)
    layouts[#layouts + 1] = layout
    if not graph.values[data].is_tensor then all_tensors = false end
  end)
  local layout, call = layouts[1], graph.scope
  if not (layout and all_tensors) then return nil end
  local mask, rows = lowering.common_mask(graph, layouts), lowering.tensor(graph, layout, "rows")
  local frames = map_lowered(graph, input, function(data)
    return graph:layer("GatherFrames", {}, { data, mask, rows })
  end)
  return map_lowered(graph, graph:call(self.modules[1], frames), function(result)
    if not graph.values[result].is_tensor then graph.reader.refute(call) end
    local data = graph:layer("ScatterFrames", {}, { result, mask, rows })
    return { lowering.mark_cleared(graph, data, layout), layout }
  end)
end

---@type onnx.Converter
function Framewise.__onnx(_, call)
  local graph = call.graph
  local first, lengths, mask ---@type string, string?, string?
  local rows = padded.tree.map(function(value, names)
    local x, own = sequences.split(names, value)
    first, lengths = first or x, lengths or own
    return sequences.rows(graph, x, padded.data(value):dim())
  end, call.input, call.x)
  if lengths then
    mask = graph:reshape(sequences.mask(graph, first, lengths), { -1 })
    local frames = graph:reshape(graph:add("NonZero", { mask }), { -1 })
    rows = tree.map(function(x)
      return graph:add("Gather", { x, frames })
    end, rows)
  end
  local leading = graph:sizes(first, 0, 1)
  -- Each place in the batch takes the last frame up to it.
  local counts = mask and graph:add("CumSum", { graph:cast(mask, "INT64"), { int = 0 } })
  local places = counts and graph:reshape(graph:add("Sub", { counts, { 1 } }), leading)
  return tree.map(function(y, value)
    y = places and graph:add("Gather", { y, places })
      or graph:reshape(y, leading, value:dim() > 1 and graph:sizes(y, 1, -1) or nil)
    return sequences.join(sequences.fill(graph, y, value:dim() + 1, lengths), lengths)
  end, call.inner(rows))
end

---Calls a backward method of the module.
---@param self nn.Framewise
---@param method string
---@param input nn.Value
---@param gradOutput nn.Value
---@param scale? number
---@return nn.Value result
---@return nn.SequenceLayout
local function call_back(self, method, input, gradOutput, scale)
  local frames = self.buffers and self.buffers.frames
  if not frames then check.fail(self, "backward needs a forward pass on the same input") end
  local layout = layout_for(self, input, find_layout(self, input))
  local gradient = frames_of(self, "gradOutput", gradOutput, layout, self.output)
  return self:rethrowErrors(passes.claimed(self)[1], 1, method, frames, gradient, scale or 1),
    layout
end

for _, method in ipairs({ "updateGradInput", "backward" }) do
  Framewise[method] = function(self, input, gradOutput, scale)
    passes.prepare_backward(self, input)
    local result, layout = call_back(self, method, input, gradOutput, scale)
    self.gradInput = batch_of(self, "gradInput", result or self.modules[1].gradInput, layout, input)
    return self.gradInput
  end
end

for _, method in ipairs(parameters.ACCUMULATORS) do
  Framewise[method] = function(self, input, gradOutput, scale)
    call_back(self, method, input, gradOutput, scale)
  end
end

---Applies a criterion to the frames of a padded batch, so a mean is over the frames that exist. The
---target is time x batch x ..., bare or with the same layout.
---Shapes: input `T x N x *`, target `T x N x *`
---@class nn.FramewiseCriterion: nn.Criterion
---@field criterion nn.Criterion
local Criterion = torch.class("nn.FramewiseCriterion", "nn.Criterion")

---@param criterion nn.Criterion
function Criterion:__init(criterion)
  nn.Criterion.__init(self)
  self.criterion =
    check.that(self, torch.isTypeOf(criterion, "nn.Criterion"), "a criterion", criterion)
end

---@param self nn.FramewiseCriterion
---@param input nn.Value
---@param target nn.Value
---@return nn.Value frames of the input
---@return nn.Value frames of the target
---@return nn.SequenceLayout
local function operands(self, input, target)
  local layout = layout_for(self, input, find_layout(self, target, find_layout(self, input)))
  if target and type(target) ~= "number" then target = frames_of(self, "target", target, layout) end
  return frames_of(self, "input", input, layout), target, layout
end

---@param input nn.Value
---@param target nn.Value
---@return number
function Criterion:updateOutput(input, target)
  local frames, truths = operands(self, input, target)
  self.output = self.criterion:updateOutput(frames, truths)
  return self.output
end

---@param self nn.FramewiseCriterion
---@param input nn.Value
---@param target nn.Value
---@param method string of the inner criterion
---@param ... any its further arguments
---@return nn.Value
local function propagate(self, input, target, method, ...)
  local frames, truths, layout = operands(self, input, target)
  local gradient = self.criterion[method](self.criterion, frames, truths, ...)
  self.gradInput = batch_of(self, "gradInput", gradient, layout, input)
  return self.gradInput
end

---@param input nn.Value
---@param target nn.Value
---@return nn.Value
function Criterion:updateGradInput(input, target)
  return propagate(self, input, target, "updateGradInput")
end

criteria.has_parts(Criterion, function(self, input, target)
  local frames, truths, layout = operands(self, input, target)
  local terms = self.criterion:_terms(frames, truths, layout.frames)
  self.output = self.criterion.output
  return terms
end, function(self, input, target, next_factor)
  return propagate(self, input, target, "_scaledBackward", next_factor)
end)

---@type nn.Predictor
function Criterion:_predictions(input, target)
  local frames, truths = operands(self, input, target)
  return self.criterion:_predictions(frames, truths)
end
