---Batches of sparse vectors, and their product with a matrix that has a row for each feature.
local check = require("nn.check")
local formula = require("nn.formula")
local torch = require("torch")

---@class nn.SparseBatch
---@field count integer of samples
---@field keys? torch.Tensor the feature of each entry, on the host; nil if there are no entries
---@field samples? torch.Tensor the sample of each entry, on the host
---@field values? torch.Tensor

local sparse = {}

---Joins tensors along their first dimension, leaving out the empty ones.
---@param module nn.Module
---@param list any[]
---@return torch.Tensor? joined nil if all are empty
---@return integer[] lengths
function sparse.join(module, list)
  local filled, lengths = {}, {}
  for i, tensor in ipairs(list) do
    lengths[i] = check.tensor(module, tensor, "a sample"):dim() > 0 and tensor:size(1) or 0
    if lengths[i] > 0 then table.insert(filled, tensor) end
  end
  return filled[2] and filled[1].new():cat(filled, 1) or filled[1], lengths
end

---Checks the entries of a batch, which come sample after sample.
---@param module nn.Module
---@param keys torch.Tensor? a LongTensor, counting from 1
---@param values torch.Tensor?
---@param lengths integer[] how many entries each sample has
---@param features integer
---@return nn.SparseBatch
function sparse.batch(module, keys, values, lengths, features)
  check.that(module, #lengths > 0, "at least one sample", lengths)
  local total = 0
  for _, length in ipairs(lengths) do
    total = total + check.that(module, length >= 0, "sizes of at least 0", length)
  end
  for name, part in pairs({ keys = keys or false, values = values or false }) do
    local count = part and part:nElement() or 0
    if count ~= total then check.fail(module, "expected %d %s, got %d", total, name, count) end
  end
  if not keys or total == 0 then return { count = #lengths } end
  local worst = keys:min() < 1 and keys:min() or keys:max()
  check.that(module, worst >= 1 and worst <= features, "features from 1 to " .. features, worst)

  local samples, first = torch.LongTensor(total), 1
  for i, length in ipairs(lengths) do
    if length > 0 then samples:narrow(1, first, length):fill(i) end
    first = first + length
  end
  formula.tensor(module, values, 1, 1, "the values")
  return { count = #lengths, keys = keys, samples = samples, values = values }
end

---Writes `batch * matrix + bias` to `output`, a row for each sample.
---@param output torch.Tensor
---@param batch nn.SparseBatch
---@param matrix torch.Tensor features x outputs
---@param bias torch.Tensor
function sparse.product(output, batch, matrix, bias)
  output:resize(batch.count, matrix:size(2)):copy(bias:view(1, -1):expandAs(output))
  if not batch.keys then return end
  local terms = matrix:index(1, batch.keys)
  output:indexAdd(1, batch.samples, terms:cmul(formula.per_row(batch.values, terms)))
end

---What each entry adds to the gradient of its feature's row, times `scale`.
---@param batch nn.SparseBatch
---@param grad torch.Tensor samples x outputs
---@param scale number
---@return torch.Tensor
function sparse.row_gradients(batch, grad, scale)
  local terms = grad:index(1, batch.samples)
  return terms:cmul(formula.per_row(batch.values * scale, terms))
end

return sparse
