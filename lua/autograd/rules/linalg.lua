---Inverses, linear systems and matrix decompositions.
local box = require("autograd.core.box")
local elementwise = require("autograd.rules.elementwise")
local matmul = require("autograd.rules.matmul")
local shapes = require("autograd.rules.shapes")
local torch = require("torch")

local apply, plain, mm, neg = box.apply, box.plain, matmul.mm, elementwise.ops.neg
local ops, sum_of = elementwise.ops, elementwise.sum_of

local linalg = {}

---@param x autograd.Value
---@return autograd.Value matrix a vector as one column
local function columns(x)
  return plain(x):dim() == 1 and shapes.reshape(x, { -1, 1 }) or x
end

---@param x autograd.Value
---@param uplo string
---@param strictly? boolean without the diagonal
---@return autograd.Value
local function triangle(x, uplo, strictly)
  local shift = strictly and 1 or 0
  return uplo == "U" and torch.triu(x, shift) or torch.tril(x, -shift)
end

---@type autograd.Op
local inverse = { name = "inverse", needs = { { 0 } } }

function inverse.compute(args)
  return torch.inverse(args[1])
end

function inverse.vjp(g, _, _, _, y)
  return neg(mm(mm(y, g, true), y, false, true))
end

---@param a autograd.Value
---@return autograd.Value
function linalg.inverse(a)
  return apply(inverse, { a })
end

---@type autograd.Op
local gesv = { name = "gesv" }

function gesv.compute(args, settings)
  local x
  x, settings.factors = torch.gesv(args[1], args[2])
  return x
end

function gesv.vjp_all(g, links, args, _, y)
  local b = columns((linalg.gesv(g, args[2]:t())))
  return { shapes.fit(b, args[1]), links[2] and neg(mm(b, columns(y), false, true)) or nil }
end

---@param b autograd.Value
---@param a autograd.Value
---@return autograd.Value x
---@return torch.Tensor factors which have no derivative
function linalg.gesv(b, a)
  local settings = {}
  local x = apply(gesv, { b, a }, settings)
  return x, settings.factors
end

---@type autograd.Op
local trtrs = { name = "trtrs" }

function trtrs.compute(args, options)
  return (torch.trtrs(args[1], args[2], unpack(options)))
end

function trtrs.vjp_all(g, links, args, options, y)
  local uplo, transposed, diagonal = options[1], options[2] == "T", options[3]
  local b = columns((linalg.trtrs(g, args[2], uplo, transposed and "N" or "T", diagonal)))
  local grads = { shapes.fit(b, args[1]) }
  if links[2] then
    local outer = transposed and mm(columns(y), b, false, true) or mm(b, columns(y), false, true)
    grads[2] = neg(triangle(outer, uplo, diagonal == "U"))
  end
  return grads
end

---@param b autograd.Value
---@param a autograd.Value
---@param uplo? string
---@param trans? string
---@param diagonal? string
---@return autograd.Value x
---@return autograd.Value a
function linalg.trtrs(b, a, uplo, trans, diagonal)
  return apply(trtrs, { b, a }, { uplo or "U", trans or "N", diagonal or "N" }), a
end

---@type autograd.Op
local potrf = { name = "potrf", needs = { { 0 } } }

function potrf.compute(args, uplo)
  return torch.potrf(args[1], uplo)
end

---@param x autograd.Value
---@return autograd.Value lower its lower triangle, with half of the diagonal
local function half_lower(x)
  return (torch.tril(x) + torch.tril(x, -1)) / 2
end

---The gradient of the one triangle from which a symmetric matrix was read.
---@param g autograd.Value that of the whole matrix
---@param uplo string
---@return autograd.Value
local function into_triangle(g, uplo)
  local lower = half_lower(g + g:t())
  return uplo == "U" and lower:t() or lower
end

function potrf.vjp(g, _, _, uplo, y)
  if uplo == "U" then
    g, y = g:t(), y:t()
  end
  local left = linalg.trtrs(half_lower(mm(y, g, true)), y, "L", "T")
  return into_triangle((linalg.trtrs(left:t(), y, "L", "T")), uplo)
end

---@param a autograd.Value
---@param uplo? string
---@return autograd.Value
function linalg.potrf(a, uplo)
  return apply(potrf, { a }, uplo or "U")
end

---@param b autograd.Value
---@param factor autograd.Value
---@param uplo? string
---@return autograd.Value
function linalg.potrs(b, factor, uplo)
  local lower = uplo == "L"
  local half = linalg.trtrs(b, factor, uplo, lower and "N" or "T")
  return (linalg.trtrs(half, factor, uplo, lower and "T" or "N"))
end

---@param factor autograd.Value
---@param uplo? string
---@return autograd.Value
function linalg.potri(factor, uplo)
  return linalg.potrs(plain(factor).new():eye(plain(factor):size(1)), factor, uplo)
end

-- Symmetric eigenvectors, singular vectors and the QR factors. Vectors have no derivative where two
-- of their values are equal, so their terms are left out whenever they have no gradient.

---@param list autograd.Value of results, or with gaps of their gradients
---@param count integer
---@return autograd.Value ...
local function items(list, count)
  local found = {}
  for k = 1, count do
    found[k] = shapes.item(list, k)
  end
  return unpack(found, 1, count)
end

---Applies a primitive that has several results. The caller gets copies, as the vjp reads them.
---@param op autograd.Op
---@param a autograd.Value
---@param settings? any
---@return autograd.Value ...
local function decompose(op, a, settings)
  local list, results = apply(op, { a }, settings), {}
  for k = 1, #plain(list) do
    results[k] = ops.copy(shapes.item(list, k))
  end
  return unpack(results)
end

---@param a autograd.Value
---@return integer surplus of its columns over its rows; 0 for what torch is left to refuse
local function excess_columns(a)
  a = plain(a)
  if not torch.isTensor(a) or a:dim() == 0 then return 0 end
  return a:nElement() / a:size(1) - a:size(1)
end

---@param vector autograd.Value
---@return autograd.Value row which scales the columns of a matrix that it multiplies
local function as_row(vector)
  return shapes.reshape(vector, { 1, -1 })
end

---@param x autograd.Value a square matrix
---@param values autograd.Value
---@return autograd.Value quotients `x[i][j] / (values[j] - values[i])`, and 0 on the diagonal
local function over_gaps(x, values)
  local count = plain(values):size(1)
  local eye, rows = plain(values).new():eye(count), as_row(values):expand(count, count)
  return ops.cdiv(ops.cmul(x, 1 - eye), rows - rows:t() + eye)
end

---@type autograd.Op
local symeig = { name = "symeig", needs = { {} } }

function symeig.compute(args, uplo)
  return { torch.symeig(args[1], "V", uplo) }
end

function symeig.vjp(g, _, args, uplo, y)
  local values, vectors = items(y, 2)
  local g_values, g_vectors = items(g, 2)
  local inner = sum_of(
    g_values and torch.diag(g_values),
    g_vectors and over_gaps(mm(vectors, g_vectors, true), values)
  )
  if not inner then return nil end
  local whole = mm(mm(vectors, inner), vectors, false, true)
  return shapes.fit(into_triangle(whole, uplo), args[1])
end

---@param a autograd.Value
---@param job? string the vectors are computed either way, since the derivative needs them
---@param uplo? string
---@return autograd.Value values
---@return autograd.Value vectors
function linalg.symeig(a, job, uplo)
  if job ~= nil and job ~= "N" and job ~= "V" then
    box.refuse("symeig: expected the option 'N' or 'V', got '%s'", job)
  end
  return decompose(symeig, a, uplo or "U")
end

---@type autograd.Op
local svd = { name = "svd", needs = { {} } }

function svd.compute(args, job)
  return { torch.svd(args[1], job) }
end

---The gradient of `u s v'`, from that of `u` alone.
---@param g autograd.Value
---@param u autograd.Value
---@param s autograd.Value
---@param v autograd.Value
---@return autograd.Value
local function vjp_left_vectors(g, u, s, v)
  local within = mm(u, g, true)
  local left = mm(u, ops.cmul(over_gaps(within - within:t(), ops.square(s)), as_row(s)))
  if plain(u):size(1) > plain(u):size(2) then
    left = left + ops.cdiv(g - mm(u, within), as_row(s))
  end
  return mm(left, v, false, true)
end

function svd.vjp(g, _, args, _, y)
  local u, s, v = items(y, 3)
  local g_u, g_s, g_v = items(g, 3)
  local by_vectors =
    sum_of(g_u and vjp_left_vectors(g_u, u, s, v), g_v and vjp_left_vectors(g_v, v, s, u):t())
  local grad = sum_of(g_s and mm(ops.cmul(u, as_row(g_s)), v, false, true), by_vectors)
  return grad and shapes.fit(grad, args[1])
end

---@param a autograd.Value
---@param job? string
---@return autograd.Value u
---@return autograd.Value s
---@return autograd.Value v
function linalg.svd(a, job)
  if job == "A" and excess_columns(a) ~= 0 then
    box.refuse("svd has no derivative with the option 'A' unless the matrix is square; use 'S'")
  end
  return decompose(svd, a, job)
end

---Of a matrix with at least as many rows as columns.
---@type autograd.Op
local qr = { name = "qr", needs = { {} } }

function qr.compute(args)
  return { torch.qr(args[1]) }
end

function qr.vjp(g, _, args, _, y)
  local q, r = items(y, 2)
  local g_q, g_r = items(g, 2)
  local inner = sum_of(g_r and mm(r, g_r, false, true), g_q and -mm(g_q, q, true))
  if not inner then return nil end
  local mirrored = torch.tril(inner) + torch.tril(inner, -1):t()
  return shapes.fit(linalg.trtrs(sum_of(g_q, mm(q, mirrored)):t(), r):t(), args[1])
end

---@param a autograd.Value
---@return autograd.Value q
---@return autograd.Value r
function linalg.qr(a)
  local excess = excess_columns(a)
  if excess <= 0 or plain(a):dim() ~= 2 then return decompose(qr, a) end
  -- The leading square settles q, and the other columns are only turned by it.
  local rows = plain(a):size(1)
  local q, r = decompose(qr, a:narrow(2, 1, rows))
  return q, shapes.join({ r, mm(q, a:narrow(2, rows + 1, excess), true) }, 2)
end

return linalg
