---Primitives that read or replace part of a tensor. A read has `add_to` in place of a vjp: the
---tape collects those gradients, and `assemble` scatters them all at once.
local box = require("autograd.core.box")
local buffers = require("autograd.core.buffers")
local scatter_add = require("torch.native").scatter_add
local shapes = require("autograd.rules.shapes")
local torch = require("torch")

local apply, plain, fit = box.apply, box.plain, shapes.fit

local indexing = {}

---A tensor of the type and shape of `x` that holds almost no memory.
---@param x autograd.Value
---@return torch.Tensor
function indexing.placeholder(x)
  x = plain(x)
  return x.new(1):zero():expandAs(x)
end

---Its setting is a key for brackets.
---@type autograd.Op
local pick = { name = "indexing", linear = 1 }

function pick.compute(args, key)
  return args[1][key]
end

function pick.add_to(sum, g, _, key)
  if type(g) == "number" then
    sum[key] = sum[key] + g
  else
    sum[key]:add(g)
  end
end

---@type autograd.Op
local assign = { name = "assignment", linear = 2 }

function assign.compute(args, key)
  local result = buffers.copy(args[1])
  result[key] = args[2]
  return result
end

function assign.vjp(g, k, args, key)
  if k == 1 then return apply(assign, { g, 0 }, key) end
  local part, model = fit(apply(pick, { g }, key), args[2]), plain(args[2])
  return type(model) == "number" and part or shapes.convert(part, torch.type(model))
end

function pick.put(base, part, key)
  return apply(assign, { base, part }, key)
end

---Elements by their row-major indices.
---@type autograd.Op
local take = { name = "take", linear = 1 }

function take.compute(args)
  return args[1]:contiguous():view(-1):index(1, args[2])
end

function take.add_to(sum, g, args)
  sum:view(-1):indexAdd(1, args[2], g)
end

---@type autograd.Op
local slices = { name = "index", linear = 1 }

function slices.compute(args, dim)
  return buffers.result(args[1]):index(args[1], dim, args[2])
end

function slices.add_to(sum, g, args, dim)
  sum:indexAdd(dim, args[2], g)
end

---@type autograd.Op
local gather = { name = "gather", linear = 1 }

function gather.compute(args, dim)
  return torch.gather(buffers.result(args[1]), args[1], dim, args[2])
end

function gather.add_to(sum, g, args, dim)
  scatter_add(sum, dim, args[2], g)
end

---@type autograd.Op
local assemble = { name = "scatter", linear = math.huge }

function assemble.compute(gradients, settings)
  local sum = buffers.zeros(settings.model)
  for k, read in ipairs(settings.reads) do
    read.op.add_to(sum, gradients[k], read.args, read.settings)
  end
  return sum
end

function assemble.vjp(g, k, _, settings)
  local read = settings.reads[k]
  return apply(read.op, { g, read.args[2] }, read.settings)
end

---The gradient of `model`, from those of reads of it.
---@param model autograd.Value
---@param reads { op: autograd.Op, args: any[], settings: any }[]
---@param gradients autograd.Value[]
---@return autograd.Value
function indexing.assemble(model, reads, gradients)
  return apply(assemble, gradients, { model = plain(model), reads = reads })
end

---@type autograd.Op
local stack = { name = "cat", linear = math.huge }

function stack.compute(numbers, model)
  return model.new(numbers)
end

function stack.vjp(g, k)
  return g[k]
end

---@param numbers autograd.Value[]
---@param model torch.Tensor gives the type
---@return autograd.Value vector
function indexing.stack(numbers, model)
  return apply(stack, numbers, model)
end

---@param x autograd.Value
---@param dim integer
---@param index torch.Tensor
---@return autograd.Value
function indexing.slices(x, dim, index)
  return apply(slices, { x, plain(index) }, dim)
end

---@param x autograd.Value
---@param dim integer
---@return autograd.Value
function indexing.reversed(x, dim)
  return indexing.slices(x, dim, torch.range(torch.LongTensor(), plain(x):size(dim), 1, -1))
end

---@param x autograd.Value
---@param dim integer
---@param index torch.Tensor
---@return autograd.Value
function indexing.gather(x, dim, index)
  return apply(gather, { x, plain(index) }, dim)
end

---Zeros like `model`, with the slices of `x` added at `index`.
---@param model autograd.Value
---@param dim integer
---@param index torch.Tensor
---@param x autograd.Value
---@return autograd.Value
function indexing.add_slices(model, dim, index, x)
  local read = { op = slices, args = { model, plain(index):clone() }, settings = dim }
  return indexing.assemble(model, { read }, { x })
end

-- Any other operation that only moves elements is differentiated by running it on a tensor of flat
-- indices, which shows where each element of the result came from.

---The row-major indices, in the shape of `x`.
---@param x autograd.Value
---@return torch.Tensor
local function indices_in(x)
  x = plain(x)
  if x:dim() == 0 then return torch.LongTensor() end
  return torch.range(torch.LongTensor(), 1, x:nElement()):view(x:size())
end

---@param value any
---@return any value on the host, if it is a tensor
local function on_host(value)
  value = plain(value)
  return torch.isTensor(value) and not value:type():find("^torch.[BL]") and value:long() or value
end

---`settings.fn` moves the elements. `settings.indices` gives the source of each: a flat index that
---counts through the first operand and then the second, or 0 for none.
---@type autograd.Op
local move = { name = "rearrangement", linear = 2 }

function move.compute(args, settings)
  return settings.fn(args[1], args[2])
end

function move.vjp(g, k, args, settings)
  local x, indices = plain(args[k]), settings.indices(args[1], args[2])
  if indices:dim() == 0 then return nil end
  local count = type(x) == "number" and 1 or x:nElement()
  indices = indices:contiguous():view(-1) - (k - 1) * plain(args[1]):nElement()
  local places = torch.cmul(indices:ge(1), indices:le(count)):nonzero()
  if places:dim() == 0 then return nil end
  places = places:view(-1)
  local found = apply(take, { g, places })
  if type(x) == "number" then return fit(found, 0) end
  local read = { op = take, args = { x, indices:index(1, places) } }
  return indexing.assemble(x, { read }, { found })
end

---Applies `fn(x, ...)`, which only picks, repeats or zeroes elements.
---@param name string a method of tensors
---@param x autograd.Value
---@param ... any
---@return autograd.Value
function indexing.rearrange(name, x, ...)
  local rest, op = { ... }, setmetatable({ name = name, linear = 1 }, { __index = move })
  local settings = {}
  for i, value in ipairs(rest) do
    rest[i] = torch.isTensor(plain(value)) and plain(value):clone() or value
  end
  function settings.fn(tensor)
    return tensor[name](tensor, unpack(rest))
  end
  function settings.indices(tensor)
    local mask = name == "maskedSelect" and on_host(rest[1]):byte()
    return mask and indices_in(tensor):maskedSelect(mask) or settings.fn(indices_in(tensor))
  end
  return name == "unfold" and box.view(op, x, settings) or apply(op, { x }, settings)
end

---A copy of `x` after `x:name([dim,] index, source)`, which overwrites some elements. Where an
---index is repeated, the last one counts.
---@param name string
---@param x autograd.Value
---@param dim integer?
---@param index torch.Tensor indices, or without `dim` a mask
---@param source autograd.Value
---@return autograd.Value
function indexing.overwrite(name, x, dim, index, source)
  index = plain(index):clone()
  local function write(target, where, values)
    if dim then return target[name](target, dim, where, values) end
    return target[name](target, where, values)
  end
  local settings = {}
  function settings.fn(target, values)
    return write(buffers.copy(target), index, values)
  end
  function settings.indices(target, values)
    local after = plain(target):nElement()
    values = type(plain(values)) == "number" and after + 1 or indices_in(values):add(after)
    return write(indices_in(target), dim and on_host(index) or index:byte(), values)
  end
  return apply(setmetatable({ name = name }, { __index = move }), { x, source }, settings)
end

indexing.pick, indexing.assign, indexing.take = pick, assign, take

return indexing
