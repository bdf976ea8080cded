---Matrix multiplication, and the other products of vectors and matrices. A transposed operand is
---passed to gemm as a flag, never copied.
local box = require("autograd.core.box")
local buffers = require("autograd.core.buffers")
local elementwise = require("autograd.rules.elementwise")
local native = require("autograd.native")
local shapes = require("autograd.rules.shapes")
local torch = require("torch")

local apply, plain = box.apply, box.plain

local matmul = {}

---@param name string
---@return autograd.Op
local function bilinear(name)
  return { name = name, bilinear = true, needs = { { 2 }, { 1 } } }
end

local mm, mv, ger, dot, cross =
  bilinear("mm"), bilinear("mv"), bilinear("ger"), bilinear("dot"), bilinear("cross")

---The settings of `mm`, by whether each factor is transposed.
local TRANSPOSES = {
  [false] = { [false] = { false, false }, [true] = { false, true } },
  [true] = { [false] = { true, false }, [true] = { true, true } },
}

---Of two matrices, or two batches of them.
---@param a autograd.Value
---@param b autograd.Value
---@param transpose_a? boolean
---@param transpose_b? boolean
---@return autograd.Value
function matmul.mm(a, b, transpose_a, transpose_b)
  return apply(mm, { a, b }, TRANSPOSES[transpose_a or false][transpose_b or false])
end

function mm.compute(args, transposes)
  return native.matmul(buffers.spare(args[1]), args[1], args[2], transposes[1], transposes[2])
end

function mm.vjp(g, k, args, transposes)
  local a, b, transpose_a, transpose_b = args[1], args[2], transposes[1], transposes[2]
  if k == 1 and transpose_a then return matmul.mm(b, g, transpose_b, true) end
  if k == 1 then return matmul.mm(g, b, false, not transpose_b) end
  if transpose_b then return matmul.mm(g, a, true, transpose_a) end
  return matmul.mm(a, g, not transpose_a, false)
end

function mv.compute(args)
  return torch.mv(buffers.result(args[1]), args[1], args[2])
end

function mv.vjp(g, k, args)
  return k == 1 and apply(ger, { g, args[2] }) or apply(mv, { args[1]:t(), g })
end

function ger.compute(args)
  return torch.ger(buffers.result(args[1]), args[1], args[2])
end

function ger.vjp(g, k, args)
  return apply(mv, { k == 1 and g or g:t(), args[3 - k] })
end

function dot.compute(args)
  return torch.dot(args[1], args[2])
end

function dot.vjp(g, k, args)
  return shapes.fit(elementwise.ops.cmul(args[3 - k], g), args[k])
end

function cross.compute(args, dim)
  return torch.cross(buffers.result(args[1]), args[1], args[2], dim)
end

function cross.vjp(g, k, args, dim)
  return apply(cross, k == 1 and { args[2], g } or { g, args[1] }, dim)
end

for name, op in pairs({ mv = mv, ger = ger, dot = dot, cross = cross }) do
  matmul[name] = function(a, b, dim)
    return apply(op, { a, b }, dim)
  end
end

---The operand that `x` is the transpose of, if it is one. Multiplying by that gives its gradient in
---its own layout.
---@param x autograd.Value
---@return autograd.Value
---@return boolean transposed
local function untransposed(x)
  local view = box.is(x) and x._view
  if view and view.op.name == "permute" and #view.settings == 2 and view.settings[1] == 2 then
    return view.base, true
  end
  return x, false
end

---`a * b` for two tensors.
---@param a autograd.Value
---@param b autograd.Value
---@return autograd.Value
function matmul.times(a, b)
  local rank_a, rank_b = plain(a):dim(), plain(b):dim()
  if rank_a == 2 and rank_b == 2 then
    local first, transpose_a = untransposed(a)
    local second, transpose_b = untransposed(b)
    return matmul.mm(first, second, transpose_a, transpose_b)
  end
  if rank_b == 1 then return apply(rank_a == 1 and dot or mv, { a, b }) end
  return box.refuse("cannot multiply %s by %s", box.describe(a), box.describe(b))
end

---@param x autograd.Value
---@param sizes integer[]
---@return autograd.Value
local function reshaped(x, sizes)
  return shapes.reshape(plain(x):isContiguous() and x or elementwise.ops.copy(x), sizes)
end

---torch.matmul, as one product of matrices or of batches.
---@param a autograd.Value
---@param b autograd.Value
---@return autograd.Value
function matmul.broadcasting(a, b)
  local left, right = plain(a):size():totable(), plain(b):size():totable()
  local depth, columns = table.remove(left), right[2] and table.remove(right)
  local rows = table.remove(left)
  if not depth or depth ~= table.remove(right) then
    box.refuse("matmul: cannot multiply %s by %s", box.describe(a), box.describe(b))
  end
  if not (rows or columns) then return matmul.dot(a, b) end
  local sizes = shapes.broadcast_sizes({ left, right })
  local function batch(x, own, height, width)
    local rank, expanded = #own, { unpack(sizes) }
    own[rank + 1], own[rank + 2] = height, width
    expanded[#sizes + 1], expanded[#sizes + 2] = height, width
    return reshaped(shapes.expand(reshaped(x, own), unpack(expanded)), { -1, height, width })
  end
  local product = right[1]
      and matmul.mm(batch(a, left, rows or 1, depth), batch(b, right, depth, columns))
    or matmul.mm(reshaped(a, { -1, depth }), columns and b or reshaped(b, { depth, 1 }))
  sizes[#sizes + 1] = rows
  sizes[#sizes + 1] = columns
  return reshaped(product, sizes)
end

return matmul
