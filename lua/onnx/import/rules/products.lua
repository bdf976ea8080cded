---Matrix products, and the operators of attention.
local Builder = require("onnx.import.Builder")
local arithmetic = require("onnx.import.arithmetic")
local attention = require("onnx.import.attention")
local layout = require("onnx.import.layout")
local refuse = require("onnx.import.refuse")
local sizes = require("onnx.import.sizes")
local tensors = require("onnx.import.tensors")

local add, mul, reshape = arithmetic.add, arithmetic.mul, layout.reshape

---@type onnx.Rules
local rules = {}

function rules.MatMul(g, _, a, b)
  return arithmetic.matmul(g, a, b)
end

function rules.Gemm(g, node, a, b, c)
  a = node:flag("transA") and layout.transpose(g, a) or a
  b = node:flag("transB") and layout.transpose(g, b) or b
  local product, beta =
    mul(g, arithmetic.matmul(g, a, b), node:float("alpha", 1)), node:float("beta", 1)
  return c and add(g, product, mul(g, c, beta)) or product
end

-- Einsum. A term is a value and a string, with a letter for each of its dimensions.

---@param letters string
---@param test fun(letter: string): any
---@return string
local function those(letters, test)
  return (letters:gsub(".", function(letter)
    return test(letter) and letter or ""
  end))
end

---@param letters string
---@param wanted? boolean false to test for the others
---@return fun(letter: string): boolean
local function among(letters, wanted)
  return function(letter)
    return (letters:find(letter, 1, true) ~= nil) == (wanted ~= false)
  end
end

---Sums over the dimensions that `wanted` lacks, and puts the others in its order.
---@param g onnx.Builder
---@param x onnx.Value
---@param letters string
---@param wanted string
---@return onnx.Value
local function arranged(g, x, letters, wanted)
  local kept, summed, order = those(letters, among(wanted)), {}, {}
  for dim = 1, #letters do
    if letters:find(letters:sub(dim, dim), 1, true) < dim then
      refuse("diagonals are not supported")
    end
    summed[#summed + 1] = among(wanted, false)(letters:sub(dim, dim)) and dim or nil
  end
  for dim = 1, #wanted do
    order[dim] = kept:find(wanted:sub(dim, dim), 1, true) or refuse("its equation is not valid")
  end
  return layout.permute(g, arithmetic.reduce(g, "sum", x, summed), order)
end

---Contracts two terms by one batch of matrix products.
---@param g onnx.Builder
---@param a onnx.Value
---@param first string
---@param b onnx.Value
---@param second string
---@param needed string the letters that come again later
---@return onnx.Value
---@return string
local function contract(g, a, first, b, second, needed)
  local both = those(first, among(second))
  local batch, inner = those(both, among(needed)), those(both, among(needed, false))
  local rows = those(those(first, among(second, false)), among(needed))
  local columns = those(those(second, among(first, false)), among(needed))
  a, b =
    arranged(g, a, first, batch .. rows .. inner), arranged(g, b, second, batch .. inner .. columns)
  local function matrices(x, middle)
    local merged =
      { sizes.product(x.shape, #batch + 1, middle), sizes.product(x.shape, middle + 1) }
    return reshape(g, x, layout.spliced(x.shape, #batch + 1, #x.shape, merged))
  end
  local product = arithmetic.matmul(g, matrices(a, #batch + #rows), matrices(b, #batch + #inner))
  local outer =
    layout.spliced(b.shape, 1, #batch + #inner, { unpack(a.shape, #batch + 1, #batch + #rows) })
  return reshape(g, product, layout.spliced(product.shape, #batch + 1, #batch + 2, outer)),
    batch .. rows .. columns
end

---The letters for the dimensions that "..." stands for. They sort before any others.
local SPARE = "\1\2\3\4\5\6\7\8\9\10\11\12\13\14\15\16"

function rules.Einsum(g, node)
  local inputs, equation = node:all_inputs(), node:string("equation"):gsub(" ", "")
  if #equation > 256 then refuse("its equation is too long") end
  local left, right = equation:match("^(.-)%->(.*)$")
  local terms, spare = {}, ""
  for term in ((left or equation) .. ","):gmatch("(.-),") do
    local count = #inputs[#terms + 1].shape - #term + 3
    local letters = term:find("...", 1, true) and count > 0 and SPARE:sub(-count) or ""
    terms[#terms + 1], spare = term:gsub("%.%.%.", letters), #letters > #spare and letters or spare
  end
  if #terms ~= #inputs then refuse("its equation is not valid") end
  if not right then
    local once = {}
    for letter in table.concat(terms):gmatch("%a") do
      once[#once + 1] = select(2, equation:gsub(letter, "")) == 1 and letter or nil
    end
    table.sort(once)
    right = "..." .. table.concat(once)
  end
  right = right:gsub("%.%.%.", spare)
  local x, letters = inputs[1], terms[1]
  for i = 2, #inputs do
    x, letters =
      contract(g, x, letters, inputs[i], terms[i], right .. table.concat(terms, "", i + 1))
  end
  return arranged(g, x, letters, right)
end

-- Attention

---@param g onnx.Builder
---@param x onnx.Value
---@param heads integer for an input of three dimensions
---@return onnx.Value x as batch x heads x time x features
local function by_heads(g, x, heads)
  if not (tonumber(x.shape[#x.shape]) and tonumber(#x.shape == 4 and x.shape[2] or heads)) then
    refuse("the count and the size of its heads must be fixed")
  end
  return #x.shape == 3 and attention.split_heads(g, x, heads) or x
end

function rules.Attention(g, node, q, k, v, mask, past_keys, past_values)
  node:ignore("softmax_precision", "qk_matmul_output_mode")
  if node:float("softcap", 0) ~= 0 then refuse("softcap is not supported") end
  local heads, kv_heads = node:int("q_num_heads"), node:int("kv_num_heads")
  local inputs = { by_heads(g, q, heads), by_heads(g, k, kv_heads), by_heads(g, v, kv_heads) }
  if past_keys then
    inputs[2], inputs[3] =
      layout.join(g, { past_keys, inputs[2] }, 3), layout.join(g, { past_values, inputs[3] }, 3)
  end
  local queries, keys, past =
    inputs[1].shape[3], inputs[2].shape[3], past_keys and past_keys.shape[3] or 0
  local options = { scale = node:float("scale"), causal = node:flag("is_causal"), extra = {} }
  if options.causal and queries + past ~= keys then -- nn.Attention aligns the last query and key.
    local positions = reshape(g, layout.range(g, past, queries), { queries, 1 })
    local is_seen = arithmetic.le(g, layout.range(g, 0, keys), positions)
    local hidden = mask and Builder.scalar(mask.type == tensors.BOOL and 0 or -math.huge, mask.type)
    options.causal, mask = false, mask and arithmetic.where(g, is_seen, mask, hidden) or is_seen
  end
  if mask then
    inputs[4], options.extra[1] =
      layout.to_rank(g, mask, 4), mask.type == tensors.BOOL and "mask" or "bias"
  end
  local attended = attention.attend(g, inputs, options)
  return #q.shape == 3 and attention.merge_heads(g, attended) or attended, inputs[2], inputs[3]
end

function rules.RotaryEmbedding(g, node, input, cos, sin, positions)
  local x = by_heads(g, input, node:int("num_heads"))
  local size, is_interleaved = node:int("rotary_embedding_dim", 0), node:flag("interleaved")
  size = size > 0 and size or x.shape[4]
  local function angles(cache) -- They are not learned.
    g:spend("elements", cache.initializer and cache.tensor:nElement() or 0)
    cache = cache.initializer and Builder.constant(cache.tensor, cache.shape, cache.type) or cache
    cache = positions and layout.gather(g, cache, 1, positions) or cache
    return reshape(g, cache, layout.spliced(cache.shape, 2, 1, { 1 }))
  end
  cos, sin = angles(cos), angles(sin)
  local step = is_interleaved and 2 or 1
  local a = layout.slice(g, x, 4, 0, size / 2, step)
  local b = layout.slice(g, x, 4, is_interleaved and 1 or size / 2, size / 2, step)
  local halves =
    { arithmetic.sub(g, mul(g, a, cos), mul(g, b, sin)), add(g, mul(g, a, sin), mul(g, b, cos)) }
  local turned = is_interleaved
      and reshape(g, layout.stack(g, halves, 5), layout.resized(x, 4, size))
    or layout.join(g, halves, 4)
  local result = layout.join(g, { turned, layout.slice(g, x, 4, size, x.shape[4] - size) }, 4)
  return #input.shape == 3 and attention.merge_heads(g, result) or result
end

return rules
