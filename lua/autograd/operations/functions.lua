---Torch's functions on boxes, by name, in terms of the primitives. Each takes the arguments of the
---form that returns a new result; dispatch.lua sees to result arguments and to methods in place.
local box = require("autograd.core.box")
local buffers = require("autograd.core.buffers")
local convolution = require("autograd.rules.convolution")
local elementwise = require("autograd.rules.elementwise")
local indexing = require("autograd.rules.indexing")
local linalg = require("autograd.rules.linalg")
local matmul = require("autograd.rules.matmul")
local native = require("autograd.native")
local reductions = require("autograd.rules.reductions")
local shapes = require("autograd.rules.shapes")
local torch = require("torch")

local plain, ops, fit = box.plain, elementwise.ops, shapes.fit

---@class autograd.Function
---@field call function
---@field least? integer arguments that it needs; nil if no result can come before them
---@field in_place? boolean as a method, it replaces its tensor
---@field has_result? fun(...): boolean? for forms that a count does not tell apart

---@type table<string, autograd.Function>
local functions = {}

---@param name string
---@param least integer?
---@param call function
local function returning(name, least, call)
  functions[name] = { call = call, least = least }
end

---@param name string
---@param least integer?
---@param call function
local function in_place(name, least, call)
  functions[name] = { call = call, least = least, in_place = true }
end

---@param value any
---@return boolean
local function is_tensor(value)
  return torch.isTensor(plain(value))
end

---@param value any
---@return boolean
local function is_number(value)
  return type(plain(value)) == "number"
end

-- Elementwise

for _, name in ipairs(native.function_rows()) do
  in_place(name, 1, ops[name])
end

for row, names in pairs({
  cdiv = "div cdiv",
  cmul = "cmul",
  fmod = "mod cmod fmod cfmod",
  remainder = "remainder cremainder",
  lshift = "lshift clshift",
  rshift = "rshift crshift",
  cmax = "cmax",
  cmin = "cmin",
  pow = "cpow",
  atan2 = "atan2",
}) do
  for name in names:gmatch("%w+") do
    in_place(name, 2, ops[row])
  end
end

in_place("pow", 2, elementwise.power)
functions.pow.has_result = function(_, _, third)
  return third ~= nil
end

in_place("mul", 2, function(x, factor)
  if not is_number(factor) then
    box.refuse("mul: expected a number, got %s", box.describe(factor))
  end
  return (type(factor) == "number" and ops.scale or ops.cmul)(x, factor)
end)

for name, sign in pairs({ add = 1, csub = -1 }) do
  in_place(name, 2, function(x, weight, u)
    if u == nil then return ops.add(x, weight, sign) end
    if type(weight) == "number" then return ops.add(x, u, sign * weight) end
    return ops.add(x, functions.mul.call(u, weight), sign)
  end)
end

for _, name in ipairs({ "addcmul", "addcdiv" }) do
  in_place(name, 3, function(x, weight, u, v)
    if v == nil then return ops[name](x, weight, u, 1) end
    if type(weight) == "number" then return ops[name](x, u, v, weight) end
    return ops[name](x, functions.mul.call(u, weight), v, 1)
  end)
end

in_place("clamp", 3, function(x, low, high)
  if type(low) == "number" and type(high) == "number" then return ops.clamp(x, low, high) end
  return ops.cmin(ops.cmax(x, low), high)
end)

in_place("lerp", 3, function(x, u, weight)
  if type(weight) == "number" then return ops.lerp(x, u, weight) end
  return ops.addcmul(x, elementwise.subtract(u, x), weight, 1)
end)

returning("where", nil, function(mask, yes, no)
  local operands, lists = { plain(mask), yes, no }, {}
  for _, operand in ipairs(operands) do
    lists[#lists + 1] = is_tensor(operand) and plain(operand):size():totable() or nil
  end
  local sizes = torch.LongStorage(shapes.broadcast_sizes(lists))
  for i, operand in ipairs(operands) do
    if is_tensor(operand) then operands[i] = shapes.expand(operand, sizes) end
  end
  return elementwise.choose(unpack(operands))
end)
functions.where.has_result = function(_, _, _, fourth)
  return fourth ~= nil
end

-- Products

---@param rank integer
---@return fun(a: autograd.Value, b: autograd.Value): autograd.Value
local function matmul_of_rank(rank)
  return function(a, b)
    if is_tensor(a) and is_tensor(b) and plain(a):dim() == rank and plain(b):dim() == rank then
      return rank == 2 and matmul.times(a, b) or matmul.mm(a, b)
    end
    local message = "matrix multiplication needs two tensors of %d dimensions, not %s and %s"
    return box.refuse(message, rank, box.describe(a), box.describe(b))
  end
end

in_place("mm", 2, matmul_of_rank(2))
in_place("bmm", 2, matmul_of_rank(3))
in_place("mv", 2, matmul.mv)
in_place("ger", 2, matmul.ger)
returning("matmul", 2, matmul.broadcasting)
returning("dot", nil, matmul.dot)
returning("cross", nil, matmul.cross)

---@param args any[]
---@return any[] tensors
---@return any[] numbers
local function sort_out(args)
  local tensors, numbers = {}, {}
  for _, arg in ipairs(args) do
    table.insert(is_number(arg) and numbers or tensors, arg)
  end
  return tensors, numbers
end

for name, product in pairs({
  addmm = functions.mm.call,
  baddbmm = functions.bmm.call,
  addmv = matmul.mv,
  addr = matmul.ger,
  addbmm = function(a, b)
    return reductions.sum(functions.bmm.call(a, b), 1)[1]
  end,
}) do
  -- The numbers are beta if it comes before the addend or another number, and then alpha.
  in_place(name, 3, function(first, ...)
    local tensors, numbers = sort_out({ first, ... })
    local beta = (numbers[2] or is_number(first)) and table.remove(numbers, 1) or 1
    local term = elementwise.multiply(product(tensors[2], tensors[3]), numbers[1] or 1)
    if beta == 0 then return term end
    return elementwise.add(term, elementwise.multiply(tensors[1], beta))
  end)
  functions[name].has_result = function(...)
    return #sort_out({ ... }) > 3
  end
end

for name, call in pairs({
  conv2 = convolution(2, true),
  conv3 = convolution(3, true),
  xcorr2 = convolution(2, false),
  xcorr3 = convolution(3, false),
}) do
  returning(name, nil, call)
  functions[name].has_result = function(_, _, third)
    return is_tensor(third)
  end
end

-- Linear algebra

returning("inverse", 1, linalg.inverse)
returning("potrf", 1, linalg.potrf)
returning("potri", 1, linalg.potri)
for _, name in ipairs({ "gesv", "trtrs", "potrs", "symeig", "svd", "qr" }) do
  returning(name, nil, linalg[name])
end

-- Reductions

for _, name in ipairs({ "sum", "mean", "prod" }) do
  returning(name, 1, reductions[name])
end

for _, name in ipairs({ "cumsum", "cumprod" }) do
  returning(name, 1, function(x, dim)
    return reductions[name](x, dim or 1)
  end)
end

for _, name in ipairs({ "var", "std" }) do
  returning(name, 1, function(x, dim, biased)
    if type(dim) == "boolean" then return reductions[name](x, nil, dim) end
    return reductions[name](x, dim, biased)
  end)
end

for _, name in ipairs({ "max", "min" }) do
  local along = reductions.selection(name, 1)
  returning(name, nil, function(x, dim)
    if dim then return along(x, dim) end
    return reductions[name](x)
  end)
end

for name, dim_at in pairs({ sort = 1, median = 1, mode = 1, topk = 2, kthvalue = 2 }) do
  returning(name, nil, reductions.selection(name, dim_at))
end

for name, rule in pairs({ softmax = reductions.softMax, logSoftmax = reductions.logSoftMax }) do
  returning(name, 1, function(x, dim)
    return rule(x, dim or plain(x):dim())
  end)
end

returning("norm", 1, function(x, p, dim)
  return reductions.norm(x, dim, p or 2)
end)

in_place("renorm", 4, reductions.renorm)

returning("dist", nil, function(x, u, p)
  return reductions.norm(elementwise.subtract(x, u), nil, p or 2)
end)

returning("trace", nil, function(x)
  return reductions.sum(indexing.rearrange("diag", x))
end)

-- Shapes

---Makes a view in the shape that the method of that name gives.
---@param name string
---@return fun(x: autograd.Value, other: any): autograd.Value
local function reshaping(name)
  return function(x, other)
    local shaped = plain(x)[name](plain(x), plain(other))
    if type(shaped) == "number" then return fit(x, 0) end
    return shapes.reshape(x, shaped:size())
  end
end

returning("squeeze", 1, reshaping("squeeze"))
returning("unsqueeze", 2, reshaping("unsqueeze"))
returning("view", 2, function(x, first, ...)
  return shapes.reshape(x, type(first) == "number" and { first, ... } or first)
end)
returning("viewAs", 2, function(x, model)
  return shapes.reshape(x, plain(model):size())
end)
returning("reshape", 2, function(...)
  return ops.copy(functions.view.call(...))
end)
returning("expand", 2, shapes.expand)
returning("expandAs", 2, function(x, model)
  return shapes.expand(x, plain(model):size())
end)
returning("transpose", nil, shapes.transpose)
returning("t", nil, function(x)
  plain(x):t()
  return shapes.permute(x, { 2, 1 })
end)
returning("permute", nil, function(x, first, ...)
  local order = is_number(first) and { first, ... } or first:totable()
  for d, from in ipairs(order) do
    order[d] = shapes.counted(from, #order)
  end
  return shapes.permute(x, order)
end)
returning("clone", nil, ops.copy)
returning("contiguous", nil, function(x)
  return plain(x):isContiguous() and x or ops.copy(x)
end)

returning("cat", nil, function(first, second, dim)
  if is_tensor(first) then return shapes.join({ first, second }, dim) end
  return shapes.join(first, second)
end)
functions.cat.has_result = function(first, second, third)
  return is_tensor(first) and (not is_tensor(second) or is_tensor(third))
end

returning("type", nil, function(x, name)
  return name and shapes.convert(x, name) or torch.type(plain(x))
end)
returning("typeAs", nil, function(x, model)
  return shapes.convert(x, torch.type(plain(model)))
end)
for _, dtype in ipairs(require("torch.tensor.classes").dtypes) do
  local on_gpu = dtype.name == "Float" and "" or dtype.name
  local prefixes = { [dtype.name:lower()] = dtype.name, ["cuda" .. on_gpu] = "Cuda" .. on_gpu }
  for name, prefix in pairs(dtype.is_floating and dtype.block == 1 and prefixes or {}) do
    returning(name, nil, function(x)
      return shapes.convert(x, "torch." .. prefix .. "Tensor")
    end)
  end
end

-- Parts

---@param x autograd.Value
---@param dim integer
---@param entry any the key's item for `dim`
---@return autograd.Value
local function pick_along(x, dim, entry)
  local key = {}
  for d = 1, dim do
    key[d] = d == dim and entry or {}
  end
  return box.view(indexing.pick, x, key)
end

-- Each first makes the same call on the plain tensor, which checks the arguments.

returning("narrow", nil, function(x, dim, first, length)
  plain(x):narrow(dim, first, length)
  return pick_along(x, dim, { first, first + length - 1 })
end)

returning("select", nil, function(x, dim, index)
  plain(x):select(dim, index)
  return (dim == 1 or plain(x):dim() == 1) and x[index] or pick_along(x, dim, index)
end)

returning("sub", nil, function(x, ...)
  plain(x):sub(...)
  local bounds, key = { ... }, {}
  for d = 1, #bounds / 2 do
    key[d] = { bounds[2 * d - 1], bounds[2 * d] }
  end
  return box.view(indexing.pick, x, key)
end)

returning("index", 3, indexing.slices)
returning("gather", 3, indexing.gather)

for _, name in ipairs({ "unfold", "repeatTensor", "diag", "tril", "triu", "maskedSelect" }) do
  returning(name, name == "maskedSelect" and 2 or 1, function(...)
    return indexing.rearrange(name, ...)
  end)
end

-- Replacing elements

in_place("copy", nil, function(x, source)
  return ops.copy(fit(shapes.convert(source, torch.type(plain(x))), x))
end)
in_place("fill", nil, function(x, value)
  return ops.copy(fit(value, x))
end)
in_place("zero", nil, function(x)
  return functions.fill.call(x, 0)
end)
in_place("indexAdd", nil, function(x, dim, index, source)
  return elementwise.add(x, indexing.add_slices(x, dim, index, source))
end)

for _, name in ipairs({ "scatter", "indexCopy", "indexFill" }) do
  in_place(name, nil, function(x, dim, index, source)
    return indexing.overwrite(name, x, dim, index, source)
  end)
end

for _, name in ipairs({ "maskedFill", "maskedCopy" }) do
  in_place(name, nil, function(x, mask, source)
    return indexing.overwrite(name, x, nil, mask, source)
  end)
end

-- What these draw replaces the tensor's values, and is a constant.
for _, name in ipairs({ "uniform", "normal", "bernoulli" }) do
  in_place(name, nil, function(x, first, second)
    if not is_tensor(x) or box.varies(first) or box.varies(second) then
      box.refuse("%s has no derivative in its parameters", name)
    end
    local drawn = buffers.like(plain(x))
    return drawn[name](drawn, plain(first), plain(second))
  end)
end

-- These take results before their operands in Torch, but here return new ones only.
for names, operands in pairs({
  ["max min sort median mode topk kthvalue symeig svd qr"] = 1,
  ["cross gesv trtrs potrs"] = 2,
}) do
  for name in names:gmatch("%w+") do
    functions[name].has_result = function(...)
      return is_tensor(({ ... })[operands + 1]) and box.refuse("%s cannot be given results", name)
    end
  end
end

-- The rules take dimensions as counted from the front. These have one as their second argument, and
-- as their third.
for names, place in pairs({
  [ [[sum mean prod cumsum cumprod var std max min sort median mode softmax logSoftmax narrow select
  index gather scatter indexAdd indexCopy indexFill]] ] = 2,
  ["topk kthvalue norm renorm"] = 3,
}) do
  for name in names:gmatch("%w+") do
    local call = functions[name].call
    functions[name].call = function(x, second, third, fourth, fifth)
      local dim = third
      if place == 2 then dim = second end
      if type(dim) ~= "number" or dim > 0 then return call(x, second, third, fourth, fifth) end
      dim = shapes.counted(dim, plain(x):dim())
      if place == 2 then return call(x, dim, third, fourth, fifth) end
      return call(x, second, dim, fourth, fifth)
    end
  end
end

return functions
