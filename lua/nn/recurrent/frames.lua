---Lets a C layer, which knows only tensors of time x batch x features, take padded batches and,
---with `batchfirst`, tensors of batch x time x features.
local check = require("nn.check")
local compiled = require("nn.compile.layers")
local lowering = require("nn.sequences.lowering")
local native = require("nn.native")
local one_pass = require("nn.one_pass")
local padded = require("nn.sequences.padded")
local values = require("nn.values")

local frames = {}

---@param module table
---@param tensor torch.Tensor
---@param layout? nn.SequenceLayout
---@param slot string names the copy that is made if there is padding
---@return torch.Tensor
local function for_layer(module, tensor, layout, slot)
  if module.batchfirst then
    if layout then check.fail(module, "a padded batch has time first, so unset batchfirst") end
    check.that(module, tensor:dim() == 3, "batch x time x features", tensor)
    return tensor:transpose(1, 2)
  end
  if not layout or layout:isFull() then return tensor end
  module.cleared = module.cleared or {}
  module.cleared[slot] = layout:clearPadding(values.copy(module.cleared[slot], tensor))
  return module.cleared[slot]
end

---An input as the C layer takes it: time first, with zeros in the padding.
---@param module table
---@param value nn.Value
---@param name? string
---@return torch.Tensor
---@return nn.SequenceLayout?
function frames.open(module, value, name)
  local data, layout = padded.split(module, value, name)
  if layout then check.that(module, data:dim() > 2, "time x batch x features", data) end
  return for_layer(module, data, layout, name or "the input"), layout
end

---A result of the C layer, in the form that the input had.
---@param module table
---@param tensor torch.Tensor
---@param layout? nn.SequenceLayout
---@return nn.Value
function frames.close(module, tensor, layout)
  if module.batchfirst then return tensor:transpose(1, 2) end
  return padded.join(layout and layout:clearPadding(tensor) or tensor, layout)
end

---Like `open`, and also tells the C layer where the padding is.
---@param module table
---@param value nn.Value
---@param name? string
---@return torch.Tensor
---@return nn.SequenceLayout?
function frames.open_masked(module, value, name)
  local data, layout = frames.open(module, value, name)
  module.mask = nil
  if layout and not layout:isFull() then
    module.mask = data.new(data:size(1), data:size(2)):copy(layout:mask())
  end
  return data, layout
end

---`open` gives the C layer's input and the layout of the output, and `close` makes gradInput from
---the C layer's. `forward` and `backward` surround the C layer's passes, which `run` makes.
---@class nn.FrameHooks
---@field open? fun(module: table, input: nn.Value): nn.Value, nn.SequenceLayout?
---@field close? fun(module: table, input: nn.Value, gradient: nn.Value): nn.Value
---@field forward? fun(module: table, input: nn.Value, x: torch.Tensor, run: fun())
---@field backward? fun(module: table, x: torch.Tensor, run: fun())

---@param module table
---@param input nn.Value
---@param gradient torch.Tensor
---@return nn.Value
local function close_like(module, input, gradient)
  return frames.close(module, gradient, padded.layout(input))
end

---Whether a plan can run the C layer on these inputs. It always starts from a fresh state, so after
---`remember` the module stays opaque.
---@param module table
---@param to nn.compile.Partition
---@param inputs nn.GraphValue[]
---@param may_pad integer how many of them, from the first, may be padded batches
---@return boolean
function frames.can_compile(module, to, inputs, may_pad)
  local mode = to.guards:read(module, "_remember")
  local now = to.guards:read(module, "train") == false and "eval" or "train"
  if mode == "both" or mode == now then return false end
  if to.guards:read(module, "batchfirst") then may_pad = 0 end
  for i, input in ipairs(inputs) do
    local is_padded = i <= may_pad and lowering.split(to.graph, input)
    if not (is_padded or to.graph:is_tensor(input)) then return false end
  end
  return true
end

---What `open` does, in a plan. That is also what `close` does to the data.
---@param module table
---@param to nn.compile.Partition
---@param value nn.GraphValue
---@return integer
function frames.lower_open(module, to, value)
  local data, layout = lowering.split(to.graph, value)
  if data and layout then return lowering.cleared(to.graph, data, layout, 3) end
  if not module.batchfirst then return value end
  -- The second pair only insists on a third dimension.
  return to.graph:layer("Transpose", { permutations = { { 1, 2 }, { 3, 3 } } }, value)
end

---Adds the C layer to a plan.
---@param module table
---@param to nn.compile.Partition
---@param sources nn.GraphValue what it reads
---@param model nn.GraphValue the input whose form the output takes
---@return nn.GraphValue
function frames.lower_layer(module, to, sources, model)
  -- This hides the fields that an ordinary pass leaves for the C layer.
  local fields = { carries = false, seeded = false, mask = false, lengths = false }
  local output = compiled.emit(setmetatable(fields, { __index = module }), to, sources)
  local _, layout = lowering.split(to.graph, model)
  output = frames.lower_open(module, to, layout and { output, layout } or output)
  return layout and { output, layout } or output
end

---The rule of a layer that takes one sequence.
---@param module table
---@param to nn.compile.Partition
---@param input nn.GraphValue
---@param may_pad boolean whether the C layer needs no mask for a padded batch
---@return nn.GraphValue?
function frames.compile(module, to, input, may_pad)
  if not frames.can_compile(module, to, { input }, may_pad and 1 or 0) then return nil end
  return frames.lower_layer(module, to, frames.lower_open(module, to, input), input)
end

---Replaces the passes of a class that `define` gave a C layer. That layer's own results are kept in
---`_output` and `_gradInput`, and replace the module's while it runs.
---@param class table
---@param hooks nn.FrameHooks
function frames.adapt(class, hooks)
  local passes, clear = native.methods(class.__layer), class.clearState
  local open, close = hooks.open or frames.open, hooks.close or close_like

  function class:updateOutput(input)
    local x, layout = open(self, input)
    local function run()
      self.output = self._output or self.output
      self._output = passes.updateOutput(self, x)
    end
    if hooks.forward then
      hooks.forward(self, input, x, run)
    else
      run()
    end
    self.output = frames.close(self, self._output, layout)
    return self.output
  end

  local methods = passes.backward and { "accGradParameters", "backward" } or {}
  for _, name in ipairs({ "updateGradInput", unpack(methods) }) do
    class[name] = function(self, input, gradOutput, scale)
      local propagates = name ~= "accGradParameters" and self.gradInput
      if name == "updateGradInput" and not propagates then return end
      local x, layout = open(self, input)
      local dy = check.tensor(self, layout and padded.data(gradOutput) or gradOutput, "gradOutput")
      if layout then padded.split(self, { dy, layout }, "gradOutput") end
      dy = for_layer(self, dy, layout, "gradOutput")
      local function run()
        local output = self.output
        self.output = self._output
        if propagates then self.gradInput = self._gradInput or self.gradInput end
        passes[name](self, x, dy, scale)
        self.output = output
      end
      if hooks.backward then
        hooks.backward(self, x, run)
      else
        run()
      end
      if not propagates then return end
      self._gradInput = self.gradInput
      self.gradInput = close(self, input, self._gradInput)
      return self.gradInput
    end
  end

  if passes.backward then one_pass(class, class.backward) end
  class.__output_layout = "same"

  ---@type nn.compile.Rule
  function class:__compile(to, input)
    return frames.compile(self, to, input, true)
  end

  function class:clearState()
    self._output, self._gradInput, self.cleared, self.mask = nil, nil, nil, nil
    return clear(self)
  end
end

return frames
