---Products of vectors and matrices. A transposed factor is only ever read as such, never copied.
local box = require("autograd.core.box")
local buffers = require("autograd.core.buffers")
local elementwise = require("autograd.rules.elementwise")
local native = require("autograd.native")
local shapes = require("autograd.rules.shapes")
local torch = require("torch")

local apply, plain = box.apply, box.plain

local products = {}

---@param name string
---@return autograd.Op
local function bilinear(name)
  return { name = name, bilinear = true, needs = { { 2 }, { 1 } } }
end

local mm, mv, ger, dot, cross =
  bilinear("mm"), bilinear("mv"), bilinear("ger"), bilinear("dot"), bilinear("cross")

---The settings of `mm`, by whether each factor is transposed.
local TURNS = {
  [false] = { [false] = { false, false }, [true] = { false, true } },
  [true] = { [false] = { true, false }, [true] = { true, true } },
}

---Of two matrices, or two batches of them.
---@param a autograd.Value
---@param b autograd.Value
---@param turn_a? boolean
---@param turn_b? boolean
---@return autograd.Value
function products.mm(a, b, turn_a, turn_b)
  return apply(mm, { a, b }, TURNS[turn_a or false][turn_b or false])
end

function mm.compute(args, turns)
  return native.multiply(buffers.spare(args[1]), args[1], args[2], turns[1], turns[2])
end

function mm.pull(g, k, args, turns)
  local a, b, turn_a, turn_b = args[1], args[2], turns[1], turns[2]
  if k == 1 and turn_a then return products.mm(b, g, turn_b, true) end
  if k == 1 then return products.mm(g, b, false, not turn_b) end
  if turn_b then return products.mm(g, a, true, turn_a) end
  return products.mm(a, g, not turn_a, false)
end

function mv.compute(args)
  return torch.mv(buffers.result(args[1]), args[1], args[2])
end

function mv.pull(g, k, args)
  return k == 1 and apply(ger, { g, args[2] }) or apply(mv, { args[1]:t(), g })
end

function ger.compute(args)
  return torch.ger(buffers.result(args[1]), args[1], args[2])
end

function ger.pull(g, k, args)
  return apply(mv, { k == 1 and g or g:t(), args[3 - k] })
end

function dot.compute(args)
  return torch.dot(args[1], args[2])
end

function dot.pull(g, k, args)
  return shapes.fit(elementwise.ops.cmul(args[3 - k], g), args[k])
end

function cross.compute(args, dim)
  return torch.cross(buffers.result(args[1]), args[1], args[2], dim)
end

function cross.pull(g, k, args, dim)
  return apply(cross, k == 1 and { args[2], g } or { g, args[1] }, dim)
end

for name, op in pairs({ mv = mv, ger = ger, dot = dot, cross = cross }) do
  products[name] = function(a, b, dim)
    return apply(op, { a, b }, dim)
  end
end

---The operand that `x` is the transpose of, if it is one. Multiplying by that gives its gradient in
---its own layout.
---@param x autograd.Value
---@return autograd.Value
---@return boolean turned
local function untransposed(x)
  local view = box.is(x) and x._view
  if view and view.op.name == "permute" and #view.with == 2 and view.with[1] == 2 then
    return view.base, true
  end
  return x, false
end

---`a * b` for two tensors.
---@param a autograd.Value
---@param b autograd.Value
---@return autograd.Value
function products.times(a, b)
  local rank_a, rank_b = plain(a):dim(), plain(b):dim()
  if rank_a == 2 and rank_b == 2 then
    local first, turn_a = untransposed(a)
    local second, turn_b = untransposed(b)
    return products.mm(first, second, turn_a, turn_b)
  end
  if rank_b == 1 then return apply(rank_a == 1 and dot or mv, { a, b }) end
  return box.refuse("cannot multiply %s by %s", box.describe(a), box.describe(b))
end

return products
