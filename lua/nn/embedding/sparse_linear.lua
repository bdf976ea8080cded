local check = require("nn.check")
local define = require("nn.define")
local draw = require("nn.draw")
local formula = require("nn.formula")
local parameters = require("nn.parameters")
local sparse = require("nn.embedding.sparse")
local substitute = require("nn.substitute")
local torch = require("torch")

---nn.Linear for sparse samples, each a matrix of (feature, value) rows. A batch is a table of
---those, or a tensor of them in which rows with a value of 0 are padding.
---Shapes: `K x 2`, or N of those -> `[N x] outputSize`
---@class nn.SparseLinear: nn.Module
---@field _touched? torch.Tensor[] the only columns of `gradWeight` that are not zero, if known
---@field _exposed? boolean whether others may write to `gradWeight`
local SparseLinear, Module = define("nn.SparseLinear", "nn.Module")

---After this many backward passes without zeroing, the whole gradient counts as touched.
local MOST_TRACKED = 16

---@param inputSize integer
---@param outputSize integer
---@param doGradInput? boolean whether to compute the gradient of every feature
function SparseLinear:__init(inputSize, outputSize, doGradInput)
  Module.__init(self)
  self.weight, self.gradWeight = parameters.new(self, outputSize, inputSize)
  self.bias, self.gradBias = parameters.new(self, outputSize)
  self.doGradInput, self.weightDecay = check.flag(self, "doGradInput", doGradInput), 0
  self.gradInput = {}
  self.output:resize(outputSize):zero()
  self:reset()
end

---@param stdv? number
function SparseLinear:reset(stdv)
  draw(self.weight, stdv, self.weight:size(2))
  draw(self.bias, stdv, self.weight:size(2))
  self.bias:mul(1e-6)
end

---@param self nn.SparseLinear
---@param input any
---@return nn.SparseBatch
local function read_batch(self, input)
  local samples = input
  if torch.isTensor(input) then
    samples = input:dim() == 3 and {} or { input }
    for i = 1, input:dim() == 3 and input:size(1) or 0 do
      samples[i] = input[i]
    end
  end
  for _, sample in ipairs(check.list(self, samples)) do
    local dims = check.tensor(self, sample, "a sample"):dim()
    check.that(self, dims == 0 or dims == 2 and sample:size(2) == 2, "samples of Nx2", sample)
  end
  local entries, lengths = sparse.join(self, samples)
  local keys, values
  if entries then
    keys, values = entries:select(2, 1):long():clone(), entries:select(2, 2)
    keys:maskedFill(values:eq(0):byte():cmul(keys:lt(1)), 1)
  end
  return sparse.batch(self, keys, values, lengths, self.weight:size(2))
end

---@param input torch.Tensor|torch.Tensor[]
---@return torch.Tensor
function SparseLinear:updateOutput(input)
  sparse.product(self.output, read_batch(self, input), self.weight:t(), self.bias)
  if torch.isTensor(input) and input:dim() < 3 then self.output:resize(self.weight:size(1)) end
  return self.output
end

---With `doGradInput`, the gradient has a (feature, derivative) row for each feature of a sample.
---@param input any
---@param gradOutput torch.Tensor
---@return nn.Value
function SparseLinear:updateGradInput(input, gradOutput)
  local padded = torch.isTensor(input) and input:dim() == 3
  self.gradInput = padded and input:clone():zero() or {}
  if not self.doGradInput then return self.gradInput end
  local grads = formula.rows(self, gradOutput, self.weight:size(1), "gradOutput") * self.weight
  local count, features = grads:size(1), grads:size(2)
  local entries = grads.new(count, features, 2)
  entries:select(3, 1):copy(grads.new():range(1, features):view(1, -1):expandAs(grads))
  entries:select(3, 2):copy(grads)
  if padded then self.gradInput = entries end
  for i = 1, padded and 0 or count do
    self.gradInput[i] = entries[i]
  end
  return self.gradInput
end

---@param input any
---@param gradOutput torch.Tensor
---@param scale? number
function SparseLinear:accGradParameters(input, gradOutput, scale)
  local batch, decay = read_batch(self, input), self.weightDecay or 0
  local grad = formula.gradient(self, gradOutput, { batch.count, self.weight:size(1) })
  self.gradBias:add(scale or 1, grad:sum(1)[1])
  if batch.keys then
    self.gradWeight:t():indexAdd(1, batch.keys, sparse.row_gradients(batch, grad, scale or 1))
    if self._touched then table.insert(self._touched, batch.keys) end
  end
  if decay ~= 0 then self.gradWeight:add(decay, self.weight) end
  if decay ~= 0 or self._touched and #self._touched > MOST_TRACKED then self._touched = nil end
end

---@return torch.Tensor[]? weights
---@return torch.Tensor[]? gradients
function SparseLinear:parameters()
  self._exposed = true
  return Module.parameters(self)
end

---@param self nn.SparseLinear
---@return torch.Tensor? columns nil if all must be visited
local function touched_columns(self)
  if self._exposed or self.shared or not self._touched then return nil end
  return (sparse.join(self, self._touched))
end

---@param learningRate number
function SparseLinear:updateParameters(learningRate)
  local columns = touched_columns(self)
  if not columns then
    return substitute(
      self,
      { parameters = Module.parameters },
      Module.updateParameters,
      learningRate
    )
  end
  local stepped =
    self.weight:index(2, columns):add(-learningRate, self.gradWeight:index(2, columns))
  self.weight:indexCopy(2, columns, stepped)
  self.bias:add(-learningRate, self.gradBias)
end

function SparseLinear:zeroGradParameters()
  local columns = touched_columns(self)
  if columns then
    self.gradWeight:indexFill(2, columns, 0)
  else
    self.gradWeight:zero()
  end
  self.gradBias:zero()
  self._touched = {}
end

---@param type? string
---@param tensorCache? table
---@return any
function SparseLinear:type(type, tensorCache)
  if type then self._touched = nil end
  return Module.type(self, type, tensorCache)
end

---@param input any
---@return integer[]
function SparseLinear:__output_sizes(input)
  local outputs = self.weight:size(1)
  if not torch.isTensor(input) then return { #input, outputs } end
  return input:dim() == 3 and { input:size(1), outputs } or { outputs }
end

---@type onnx.Converter
function SparseLinear:__onnx(call)
  local graph = call.graph
  if self.weight:size(2) > 2 ^ 24 then error("floats cannot number its features", 0) end
  local function product(entries)
    -- Padding may have a feature below 1.
    local keys = graph:add("Max", { graph:select(entries, 2, -1, 1), 1 })
    local rows = graph:add("Gather", { self.weight:t(), graph:from_indices(keys) })
    local terms = graph:add("Mul", { rows, graph:slice(entries, -1, 2, 2) })
    return graph:add("Add", { graph:reduce("ReduceSum", terms, { -2 }), self.bias })
  end
  if torch.isTensor(call.input) then return product(call.x) end
  local samples = { axis = 0 }
  for i, entries in ipairs(call.x) do
    samples[i] = graph:unsqueeze(product(entries), 0)
  end
  return graph:add("Concat", samples)
end
