---Primitives that rearrange, repeat, join or convert elements, and their transposes.
local box = require("autograd.core.box")
local buffers = require("autograd.core.buffers")
local native = require("autograd.native")
local torch = require("torch")

local apply, plain, same_shape = box.apply, box.plain, native.same_shape

local shapes = {}

---@type autograd.Op
local reshape = { name = "view", linear = 1 }

function reshape.compute(args, sizes)
  local x = args[1]
  return (x:isContiguous() and x or buffers.copy(x)):view(sizes)
end

function reshape.vjp(g, _, args)
  return shapes.fit(g, args[1])
end

function reshape.put(base, part)
  return shapes.fit(part, base)
end

---@type autograd.Op
local permute = { name = "permute", linear = 1 }

function permute.compute(args, order)
  return args[1]:permute(unpack(order))
end

function permute.vjp(g, _, _, order)
  local inverse = {}
  for d, from in ipairs(order) do
    inverse[from] = d
  end
  return apply(permute, { g }, inverse)
end

function permute.put(_, part, order)
  return permute.vjp(part, 1, {}, order)
end

---Broadcasts a tensor or a number to the shape of a plain tensor.
---@type autograd.Op
local broadcast = { name = "expand", linear = 1 }

function broadcast.compute(args, model)
  local x = args[1]
  if model:dim() == 0 then return model.new() end
  if type(x) == "number" then x = buffers.result(model):resize(1):fill(x) end
  return x:expandAs(model)
end

---The transpose of that: it sums down to the shape of a plain tensor, or to a number.
---@type autograd.Op
local sum_to = { name = "sum", linear = 1 }

function sum_to.compute(args, model)
  if type(model) == "number" then return args[1]:sum() end
  return native.sum_to(buffers.spare(args[1]), args[1], model)
end

broadcast.vjp, sum_to.vjp = reshape.vjp, reshape.vjp

---Gives `x` the shape of `model`. It is reshaped if they have equally many elements, broadcast if
---it has fewer, and summed over the broadcast dimensions if it has more.
---@param x autograd.Value
---@param model autograd.Value
---@return autograd.Value
function shapes.fit(x, model)
  local have, want = plain(x), plain(model)
  if type(want) == "number" then return type(have) == "number" and x or apply(sum_to, { x }, 0) end
  if type(have) == "number" then return apply(broadcast, { x }, want) end
  if same_shape(have, want) then return x end
  local surplus = have:nElement() - want:nElement()
  if surplus == 0 then return apply(reshape, { x }, want:size()) end
  return apply(surplus > 0 and sum_to or broadcast, { x }, want)
end

---A dimension as counted from the front. Anything but one that counts from the end stays as it is.
---@param dim any
---@param rank integer
---@return any
function shapes.counted(dim, rank)
  return type(dim) == "number" and dim <= -1 and dim >= -rank and math.ceil(dim) + rank + 1 or dim
end

---@param x autograd.Value
---@param sizes torch.Storage|integer[]
---@return autograd.Value
function shapes.reshape(x, sizes)
  return box.view(reshape, x, type(sizes) == "table" and torch.LongStorage(sizes) or sizes)
end

---@param x autograd.Value
---@param order integer[]
---@return autograd.Value
function shapes.permute(x, order)
  return box.view(permute, x, order)
end

---@param x autograd.Value
---@param first integer
---@param second integer
---@return autograd.Value
function shapes.transpose(x, first, second)
  local order = {}
  for d = 1, plain(x):transpose(first, second):dim() do
    order[d] = d
  end
  first, second = shapes.counted(first, #order), shapes.counted(second, #order)
  order[first], order[second] = second, first
  return box.view(permute, x, order)
end

---The sizes to which some lists of sizes all expand. Expanding to them checks that they can.
---@param lists integer[][]
---@return integer[]
function shapes.broadcast_sizes(lists)
  local rank, sizes = 0, {}
  for _, list in ipairs(lists) do
    rank = math.max(rank, #list)
  end
  for d = 1, rank do
    for _, list in ipairs(lists) do
      sizes[d] = math.max(sizes[d] or 1, list[d + #list - rank] or 1)
    end
  end
  return sizes
end

---@param x autograd.Value
---@param ... any sizes
---@return autograd.Value
function shapes.expand(x, ...)
  if plain(x):isSize(...) then return x end
  return box.view(broadcast, x, plain(x):expand(...))
end

---@type autograd.Op
local convert = { name = "type", linear = 1 }

function convert.compute(args, name)
  return args[1]:type(name)
end

function convert.vjp(g, _, args)
  return shapes.convert(g, torch.type(plain(args[1])))
end

---Whole numbers have no derivative, so a conversion to them gives a plain tensor.
---@param x autograd.Value
---@param name string
---@return autograd.Value
function shapes.convert(x, name)
  if torch.type(plain(x)) == name then return x end
  if native.is_floating(plain(x).new():type(name)) then return apply(convert, { x }, name) end
  return plain(x):type(name)
end

---@type autograd.Op
local join = { name = "cat", linear = math.huge }

function join.compute(parts, dim)
  return torch.cat(buffers.result(parts[1]), parts, dim)
end

function join.vjp_all(g, links, parts, dim)
  local grads, start = {}, 1
  for k, part in ipairs(parts) do
    part = plain(part)
    local length = part:dim() >= dim and part:size(dim) or math.min(part:dim(), 1)
    if links[k] and length > 0 then grads[k] = shapes.fit(g:narrow(dim, start, length), part) end
    start = start + length
  end
  return grads
end

---@param parts autograd.Value[]
---@param dim? integer by default the last
---@return autograd.Value
function shapes.join(parts, dim)
  local args, last = {}, 1
  for k, part in ipairs(parts) do
    if not torch.isTensor(plain(part)) then
      box.refuse("cat: expected a tensor as item %d, got %s", k, box.describe(part))
    end
    args[k], last = part, math.max(last, plain(part):dim())
  end
  return apply(join, args, shapes.counted(dim or -1, last))
end

---One of the results of a primitive that has a list of them.
---@type autograd.Op
local item = { name = "item", linear = 1 }

function item.compute(args, k)
  return args[1][k]
end

function item.vjp(g, _, _, k)
  return { [k] = g }
end

---@param list autograd.Value
---@param k integer
---@return autograd.Value
function shapes.item(list, k)
  return apply(item, { list }, k)
end

return shapes
