local check = require("nn.check")
local define = require("nn.define")
local draw = require("nn.draw")
local formula = require("nn.formula")
local sparse = require("nn.embedding.sparse")
local torch = require("torch")

---A linear layer over sparse samples, with a row of the weight for each feature and a sparse
---gradient. The input is `{keys, values}`, for one sample or as two tables for a batch, or else
---`{keys, values, sizes}` with the samples end to end.
---Shapes: `{K, K}`, or N of each -> `[N x] outputSize`
---@class nn.IndexLinear: nn.Module
local IndexLinear, Module = define("nn.IndexLinear", "nn.Module")
IndexLinear.__arguments = { kinds = { bias = "tensor" } }

---With normalisation, the columns that come before the weights of each feature.
local LARGEST, INVERSE, RATE, SHIFT = 1, 2, 3, 4

---@param inputSize integer
---@param outputSize integer
---@param doGradInput? boolean whether to compute the gradient of every feature
---@param keysOffset? integer is added to each key
---@param weight? torch.Tensor to use in place of zeros
---@param bias? torch.Tensor likewise
---@param normalize? boolean whether to divide each feature by the largest seen in training, and
---add a learned shift
function IndexLinear:__init(inputSize, outputSize, doGradInput, keysOffset, weight, bias, normalize)
  Module.__init(self)
  self.normalize = normalize and SHIFT or 0
  self.weight = weight
    or torch.zeros(
      check.number(self, "inputSize", inputSize),
      check.number(self, "outputSize", outputSize) + self.normalize
    )
  self.inputSize, self.outputSize = self.weight:size(1), self.weight:size(2) - self.normalize
  self.bias = bias or self.weight.new(self.outputSize):zero()
  self.gradWeight, self.gradBias = self.weight.new(), self.bias:clone():zero()
  self.output = self.weight.new()
  self.running = { keys = {}, gradWeight = {}, counter = 1 }
  self.doGradInput, self.weightDecay = doGradInput or false, 0
  self.offset = (keysOffset or 0) - 1
end

---@param stdv? number
function IndexLinear:reset(stdv)
  draw(self.weight, stdv, self.weight:size(2))
  draw(self.bias, stdv, self.weight:size(2))
  self.bias:mul(1e-6)
  if self.normalize > 0 then self.weight:narrow(2, 1, self.normalize):zero() end
end

---@param self nn.IndexLinear
---@return torch.Tensor weights without the columns for normalisation
local function matrix(self)
  return self.weight:narrow(2, self.normalize + 1, self.outputSize)
end

---@param input table
---@return boolean
local function is_single(input)
  return torch.isTensor(input[1]) and not input[3]
end

---@param self nn.IndexLinear
---@param input any
---@return nn.SparseBatch
local function read_batch(self, input)
  local keys, values, sizes = unpack(check.list(self, input, nil, 2))
  if torch.isTensor(keys) then
    keys, values = { keys }, { values }
  end
  local all_keys, lengths = sparse.join(self, check.list(self, keys, "the keys"))
  local all_values, counts = sparse.join(self, check.list(self, values, "the values"))
  if table.concat(lengths, " ") ~= table.concat(counts, " ") then
    check.fail(self, "each sample must have as many values as keys")
  end
  if sizes then lengths = torch.isTensor(sizes) and sizes:long():totable() or { sizes } end
  local rows = all_keys and all_keys:long():clone():view(-1):add(self.offset + 1)
  return sparse.batch(self, rows, all_values, lengths, self.weight:size(1))
end

---Records the largest magnitude of each feature of the batch, and lets those features learn.
---@param self nn.IndexLinear
---@param batch nn.SparseBatch
local function observe(self, batch)
  local largest = self.weight:select(2, LARGEST)
  local sizes, order = torch.abs(batch.values):sort()
  local keys = batch.keys:index(1, order:long())
  -- Of several writes to one feature, any may win.
  while true do
    local record = sizes:gt(largest:index(1, keys)):byte():nonzero()
    if record:nElement() == 0 then break end
    keys, sizes = keys:index(1, record:view(-1)), sizes:index(1, record:view(-1))
    largest:indexCopy(1, keys, sizes)
    self.weight:select(2, INVERSE):indexCopy(1, keys, largest:index(1, keys):pow(-1))
  end
  self.weight:select(2, RATE):indexFill(1, batch.keys, 1)
end

---@param self nn.IndexLinear
---@param batch nn.SparseBatch
---@return nn.SparseBatch batch
local function normalized(self, batch)
  if self.normalize == 0 or not batch.keys then return batch end
  local records = self.weight:narrow(2, 1, SHIFT):index(1, batch.keys)
  local divisors = torch.abs(batch.values):cmax(records:select(2, LARGEST))
  divisors:maskedFill(divisors:eq(0), 1)
  batch.values = torch.cdiv(batch.values, divisors):add(records:select(2, SHIFT))
  return batch
end

---@param input table
---@return torch.Tensor
function IndexLinear:updateOutput(input)
  local batch = read_batch(self, input)
  if self.normalize > 0 and self.train ~= false and batch.keys then observe(self, batch) end
  sparse.product(self.output, normalized(self, batch), matrix(self), self.bias)
  return is_single(input) and self.output:resize(self.outputSize) or self.output
end

---@return boolean
function IndexLinear:__is_repeatable()
  return self.normalize == 0 or self.train == false
end

---With `doGradInput`, the gradient has every key and its derivative, in the form of the input.
---@param input table
---@param gradOutput torch.Tensor
---@return table
function IndexLinear:updateGradInput(input, gradOutput)
  self.gradInput = {}
  if not self.doGradInput then return self.gradInput end
  if self.normalize > 0 then check.fail(self, "doGradInput cannot be combined with normalize") end
  local grads = formula.rows(self, gradOutput, self.outputSize, "gradOutput") * self.weight:t()
  local keys = torch.LongTensor():range(1, grads:size(2)):repeatTensor(grads:size(1), 1)
  for i, part in ipairs({ keys, grads }) do
    self.gradInput[i] = input[3] and part or is_single(input) and part[1] or {}
    for sample = 1, torch.isTensor(input[1]) and 0 or part:size(1) do
      self.gradInput[i][sample] = part[sample]
    end
  end
  return self.gradInput
end

---Adds the gradient of the bias to `grad_bias`.
---@param self nn.IndexLinear
---@param input table
---@param gradOutput torch.Tensor
---@param scale number
---@param grad_bias torch.Tensor
---@return torch.Tensor? keys
---@return torch.Tensor? rows for each key: the gradients of its shift, if any, and of its weights
local function gradients(self, input, gradOutput, scale, grad_bias)
  local batch = normalized(self, read_batch(self, input))
  local grad = formula.gradient(self, gradOutput, { batch.count, self.outputSize })
  grad_bias:add(scale, grad:sum(1)[1])
  if not batch.keys then return end
  local rows = sparse.row_gradients(batch, grad, scale)
  if self.normalize == 0 then return batch.keys, rows end
  local shifts = formula.row_dots(grad:index(1, batch.samples), matrix(self):index(1, batch.keys))
  return batch.keys, rows.new():cat(shifts:mul(scale), rows, 2)
end

---Adds `steps` to the learned columns of these rows, and decays their weights.
---@param self nn.IndexLinear
---@param keys torch.Tensor
---@param steps torch.Tensor
local function descend(self, keys, steps)
  local width, decay = steps:size(2), self.weightDecay or 0
  if decay ~= 0 then
    local of_weights = steps:narrow(2, width - self.outputSize + 1, self.outputSize)
    of_weights:add(-decay, matrix(self):index(1, keys))
  end
  if self.normalize > 0 then
    steps:cmul(formula.per_row(self.weight:select(2, RATE):index(1, keys), steps))
  end
  self.weight:narrow(2, self.weight:size(2) - width + 1, width):indexAdd(1, keys, steps)
end

---@param input table
---@param gradOutput torch.Tensor
---@param scale? number
function IndexLinear:accGradParameters(input, gradOutput, scale)
  local keys, rows = gradients(self, input, gradOutput, scale or 1, self.gradBias)
  if not keys then return end
  local running = self.running
  running.keys[running.counter], running.gradWeight[running.counter] = keys, rows
  running.counter = running.counter + 1
end

---@param input table
---@param gradOutput torch.Tensor
---@param lr? number
function IndexLinear:accUpdateGradParameters(input, gradOutput, lr)
  local keys, steps = gradients(self, input, gradOutput, -(lr or 1), self.bias)
  if keys and steps then descend(self, keys, steps) end
end

IndexLinear.sharedAccUpdateGradParameters = IndexLinear.accUpdateGradParameters

---@param learningRate number
function IndexLinear:updateParameters(learningRate)
  self.bias:add(-check.number(self, "the learning rate", learningRate), self.gradBias)
  for i = 1, self.running.counter - 1 do
    descend(self, self.running.keys[i], self.running.gradWeight[i] * -learningRate)
  end
end

function IndexLinear:zeroGradParameters()
  self.gradBias:zero()
  self.running.keys, self.running.gradWeight, self.running.counter = {}, {}, 1
end

---The gradient of the weight is `running`, which lists keys and rows for each backward pass.
---@return torch.Tensor[] weights
---@return any[] gradients
function IndexLinear:parameters()
  return { self.weight, self.bias }, { self.running, self.gradBias }
end

function IndexLinear:getParameters()
  check.fail(self, "a sparse gradient cannot be flattened: train with updateParameters")
end

---@param type? string
---@param tensorCache? table
---@return any
function IndexLinear:type(type, tensorCache)
  local keys = self.running.keys
  self.running.keys = {}
  local result = Module.type(self, type, tensorCache)
  self.running.keys = keys
  return result
end

---@return nn.Module self
function IndexLinear:clearState()
  self:zeroGradParameters()
  return Module.clearState(self)
end

---@param input any
---@return integer[]
function IndexLinear:__output_sizes(input)
  local keys, sizes = input[1], input[3]
  if sizes then return { sizes:nElement(), self.outputSize } end
  return torch.isTensor(keys) and { self.outputSize } or { #keys, self.outputSize }
end

---What each entry adds to the output of its sample, in an ONNX graph.
---@param self nn.IndexLinear
---@param graph onnx.Graph
---@param keys string
---@param values string
---@return string terms entries x outputs
local function export_terms(self, graph, keys, values)
  local indices = graph:from_indices(keys, self.weight:size(1) - self.offset - 1)
  indices = graph:add("Add", { graph:add("Reshape", { indices, { -1 } }), { self.offset + 1 } })
  local rows = graph:add("Gather", { self.weight, indices })
  values = graph:unsqueeze(values, 1)
  if self.normalize > 0 then
    local largest = graph:slice(rows, 1, LARGEST, LARGEST)
    local divisors = graph:add("Max", { graph:add("Abs", { values }), largest })
    divisors = graph:add("Where", { graph:add("Equal", { divisors, 0 }), 1, divisors })
    values = graph:add("Div", { values, divisors })
    values = graph:add("Add", { values, graph:slice(rows, 1, SHIFT, SHIFT) })
    rows = graph:slice(rows, 1, SHIFT + 1, -1)
  end
  return graph:add("Mul", { rows, values })
end

---Adds up the terms of samples that lie end to end, in an ONNX graph.
---@param graph onnx.Graph
---@param terms string entries x outputs
---@param sizes string how many entries each sample has
---@return string sums samples x outputs
local function export_sums(graph, terms, sizes)
  local function filled(value, shape)
    return graph:add("Expand", { value, shape })
  end
  local count, axis = graph:sizes(sizes, 0), { int = 0 }
  -- An entry's sample is the number of samples that end at or before it.
  local ends = graph:add("CumSum", { graph:cast(sizes, "INT64"), axis })
  local marks = filled({ 0 }, graph:add("Add", { graph:sizes(terms, 0), { 1 } }))
  marks = graph:add("ScatterElements", { marks, ends, filled({ 1 }, count), reduction = "add" })
  local samples = graph:slice(graph:add("CumSum", { marks, axis }), 0, 1, -2)
  samples = filled(graph:unsqueeze(samples, 1), graph:add("Shape", { terms }))
  local zeros = filled(0, graph:vector({ count, graph:sizes(terms, 1) }))
  return graph:add("ScatterElements", { zeros, samples, terms, reduction = "add" })
end

---@type onnx.Converter
function IndexLinear:__onnx(call)
  local graph, keys, values, sizes = call.graph, unpack(call.x)
  if type(keys) == "string" then
    keys, values = { keys }, { values }
  end
  local parts = { axis = 0 }
  for i = 1, #keys do
    local terms = export_terms(self, graph, keys[i], values[i])
    parts[i] = sizes and terms or graph:reduce("ReduceSum", terms, { 0 }, not is_single(call.input))
  end
  local joined = parts[2] and graph:add("Concat", parts) or parts[1]
  return graph:add("Add", { sizes and export_sums(graph, joined, sizes) or joined, self.bias })
end
