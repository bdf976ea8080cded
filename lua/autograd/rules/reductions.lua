---Reductions, over all elements or along a dimension, and the softmax family.
local box = require("autograd.core.box")
local buffers = require("autograd.core.buffers")
local elementwise = require("autograd.rules.elementwise")
local indexing = require("autograd.rules.indexing")
local native = require("autograd.native")
local shapes = require("autograd.rules.shapes")
local torch = require("torch")

local apply, plain, fit, ops = box.apply, box.plain, shapes.fit, elementwise.ops
local multiply, subtract, reversed = elementwise.multiply, elementwise.subtract, indexing.reversed

local reductions = {}

---@param x autograd.Value
---@param dim? integer
---@return integer count of the elements that go into each result
local function length(x, dim)
  return dim and plain(x):size(dim) or plain(x):nElement()
end

---@class autograd.ReductionTraits
---@field compute? fun(x: torch.Tensor, dim: integer?, setting: any): any by default torch's
---@field linear? number as for any primitive
---@field needs? integer[][] as for any primitive

---Declares `reductions[name](x, dim, setting)`, where `dim` may be nil.
---@param name string
---@param vjp fun(g: any, x: any, y: any, dim: integer?, setting: any): autograd.Value
---@param traits? autograd.ReductionTraits
local function reduction(name, vjp, traits)
  traits = traits or {}
  local fn, op = torch[name], { name = name, linear = traits.linear, needs = traits.needs }
  local compute = traits.compute
    or function(x, dim, setting)
      return dim and fn(buffers.result(x), x, dim, setting) or fn(x, setting)
    end
  function op.compute(args, settings)
    return compute(args[1], settings[1], settings[2])
  end
  function op.vjp(g, _, args, settings, y)
    return fit(vjp(g, args[1], y, settings[1], settings[2]), args[1])
  end
  reductions[name] = function(x, dim, setting)
    return apply(op, { x }, { dim, setting })
  end
end

reduction("sum", function(g)
  return g
end, { linear = 1 })

reduction("mean", function(g, x, _, dim)
  return multiply(g, 1 / length(x, dim))
end, { linear = 1 })

reduction("cumsum", function(g, _, _, dim)
  return reversed(reductions.cumsum(reversed(g, dim), dim), dim)
end, { linear = 1 })

---Each slice moved `distance` places up along `dim`, with `filler` in the places left.
---@param x autograd.Value
---@param dim integer
---@param distance integer
---@param filler number
---@return autograd.Value
local function delayed(x, dim, distance, filler)
  local head, rest =
    plain(x):narrow(dim, 1, distance):clone():fill(filler), length(x, dim) - distance
  return rest > 0 and shapes.join({ head, x:narrow(dim, 1, rest) }, dim) or head
end

---The product of the elements before each. The vjps of products use it and never divide, so
---zeros are safe.
---@param x autograd.Value
---@param dim integer
---@return autograd.Value
local function product_before(x, dim)
  return reductions.cumprod(delayed(x, dim, 1, 1), dim)
end

reduction("cumprod", function(g, x, _, dim)
  -- From the far end, sum[i] = g[i] + x[i + 1] * sum[i + 1], which doubling solves in log n steps.
  local sum, factor, distance = reversed(g, dim), delayed(reversed(x, dim), dim, 1, 0), 1
  while distance < length(x, dim) do
    sum = ops.addcmul(sum, factor, delayed(sum, dim, distance, 0), 1)
    factor, distance = multiply(factor, delayed(factor, dim, distance, 0)), 2 * distance
  end
  return multiply(reversed(sum, dim), product_before(x, dim))
end)

reduction("prod", function(g, x, _, dim)
  if not dim then
    x, dim = shapes.reshape(x, { -1 }), 1
  end
  local after = reversed(product_before(reversed(x, dim), dim), dim)
  return multiply(multiply(product_before(x, dim), after), g)
end)

---@param g autograd.Value
---@param y autograd.Value
---@return autograd.Value quotient 0 where `y` is, as at the corner of a norm
local function over(g, y)
  local is_zero = ops.eq(plain(y), 0)
  return multiply(ops.cdiv(g, elementwise.add(y, is_zero)), subtract(1, is_zero))
end

---@param g autograd.Value
---@param x autograd.Value
---@param dim? integer
---@param biased? boolean
---@return autograd.Value
local function vjp_half_variance(g, x, dim, biased)
  local scale = 1 / (length(x, dim) - (biased and 0 or 1))
  return multiply(subtract(x, reductions.mean(x, dim)), multiply(g, scale))
end

reduction("var", function(g, x, _, dim, biased)
  return vjp_half_variance(multiply(g, 2), x, dim, biased)
end)

reduction("std", function(g, x, y, dim, biased)
  return vjp_half_variance(over(g, y), x, dim, biased)
end)

---Gives each row of a matrix a mean of 0 and a variance of 1.
---@param rows autograd.Value
---@param eps? number added to the variance
---@return autograd.Value
function reductions.standardize(rows, eps)
  local deviation = ops.sqrt(reductions.var(rows, 2, true) + (eps or 1e-5))
  return ops.cdiv(subtract(rows, reductions.mean(rows, 2)), deviation)
end

---Shares `g` equally between the elements of `x` that equal the maximum or minimum `y`.
---@param g autograd.Value
---@param x autograd.Value
---@param y autograd.Value
---@param dim? integer
---@return autograd.Value
local function share_between_ties(g, x, y, dim)
  local ties = ops.eq(plain(x), plain(y))
  return multiply(ties, ops.cdiv(g, reductions.sum(ties, dim)))
end

reduction("max", share_between_ties)
reduction("min", share_between_ties)

---@param x torch.Tensor
---@param dim integer?
---@param p number
---@return torch.Tensor|number
local function norm(x, dim, p)
  return dim and torch.norm(buffers.result(x), x, p, dim) or x:norm(p)
end

reduction("norm", function(g, x, y, dim, p)
  if p == 2 then return multiply(x, over(g, y)) end
  local sign = ops.sign(plain(x))
  if p == 0 or p == 1 then return multiply(sign, multiply(g, p)) end
  if p == math.huge then return multiply(sign, share_between_ties(g, ops.abs(x), y, dim)) end
  local size = elementwise.add(ops.abs(x), ops.eq(sign, 0))
  local derivative = multiply(sign, elementwise.power(size, p - 1))
  return multiply(derivative, over(g, elementwise.power(y, p - 1)))
end, { compute = norm })

---What torch's `renorm` adds to a norm before it divides by it.
local RENORM_MARGIN = 1e-7

---Scales down each slice along `dim` whose norm is above `limit`.
---@param x autograd.Value
---@param p number
---@param dim integer
---@param limit autograd.Value
---@return autograd.Value
function reductions.renorm(x, p, dim, limit)
  torch.renorm(plain(x), plain(p), dim, plain(limit)) -- It checks the arguments.
  local count, sizes = length(x, dim), plain(x):size():fill(1)
  sizes[dim] = count
  local norms = reductions.norm(shapes.reshape(shapes.transpose(x, 1, dim), { count, -1 }), 2, p)
  local is_over = ops.gt(plain(norms), plain(limit))
  local factors = ops.where(is_over, ops.cdiv(limit, elementwise.add(norms, RENORM_MARGIN)), 1)
  return multiply(x, shapes.reshape(factors, sizes))
end

---@param x torch.Tensor
---@param dim integer?
---@return torch.Tensor|number
local function log_sum_exp(x, dim)
  local top = dim and x:max(dim) or x:max()
  top = ops.where(ops.lt(ops.abs(top), math.huge), top, 0)
  return elementwise.add(ops.log(reductions.sum(ops.exp(subtract(x, top)), dim)), top)
end

reduction("logSumExp", function(g, x, _, dim)
  return multiply(reductions.softMax(x, dim), g)
end, { compute = log_sum_exp })

---@param log boolean
---@return fun(x: torch.Tensor, dim: integer?): torch.Tensor
local function softmax(log)
  return function(x, dim)
    if dim then return native.softmax(buffers.spare(x), x, dim, log) end
    return native.softmax(buffers.spare(x), shapes.reshape(x, { -1 }), 1, log):viewAs(x)
  end
end

---@param g autograd.Value
---@param y autograd.Value
---@param dim? integer
---@param log boolean
---@return torch.Tensor? gradient if nothing differentiates it, so that the layers' kernel will do
local function vjp_by_kernel(g, y, dim, log)
  if not dim or box.is(g) or box.is(y) then return nil end
  return native.softmax(buffers.spare(y), y, dim, log, g)
end

reduction("softMax", function(g, _, y, dim)
  return vjp_by_kernel(g, y, dim, false)
    or multiply(y, subtract(g, reductions.sum(multiply(g, y), dim)))
end, { compute = softmax(false), needs = { { 0 } } })

reduction("logSoftMax", function(g, _, y, dim)
  return vjp_by_kernel(g, y, dim, true) or subtract(g, multiply(ops.exp(y), reductions.sum(g, dim)))
end, { compute = softmax(true), needs = { { 0 } } })

---Makes a function such as `sort`, which returns elements along a dimension and their indices.
---@param name string
---@param dim_at integer which of the arguments after the tensor is the dimension
---@return fun(x: autograd.Value, ...): autograd.Value, torch.Tensor
function reductions.selection(name, dim_at)
  return function(x, ...)
    local _, indices = torch[name](plain(x), ...)
    local dim = ({ ... })[dim_at]
    return indexing.gather(x, tonumber(dim) or plain(x):dim(), indices:clone()), indices
  end
end

return reductions
