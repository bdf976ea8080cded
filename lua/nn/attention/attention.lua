---Scaled dot-product attention, alone or with its projections. One C layer does the work of all.
local check = require("nn.check")
local define = require("nn.define")
local draw = require("nn.draw")
local frames = require("nn.recurrent.frames")
local inputs = require("nn.attention.inputs")
local kinds = require("rekindle.options")
local memory = require("nn.recurrent.memory")
local nn = require("nn.package")
local rotary = require("nn.attention.rotary")
local torch = require("torch")

---@class nn.AttentionOptions
---@field kvHeads? integer heads of the keys and values, each shared by a group of query heads
---@field causal? boolean
---@field window? integer how many keys a causal query sees, its own included
---@field scale? number of the scores; `1 / sqrt(headSize)` by default
---@field dropout? number on the attention weights, in training
---@field rotary? nn.RotaryOptions
---@field extra? ("keyMask"|"mask"|"bias")[] what follows the sequences in the input
---@field batchfirst? boolean
---@field headSize? integer of a layer with projections; `size / heads` by default
---@field bias? boolean whether those have one

local PROBABILITY = kinds.kind("a number from 0 to below 1", function(p)
  return type(p) == "number" and p >= 0 and p < 1
end)

---@param self table
---@param heads integer
---@param given? nn.AttentionOptions
---@param size? integer of a layer with projections
---@return nn.AttentionOptions
local function set_up(self, heads, given, size)
  nn.Module.__init(self)
  local rules = {
    kvHeads = { kinds.count },
    scale = { kinds.positive },
    dropout = { PROBABILITY },
    extra = { kinds.table },
    batchfirst = { kinds.boolean },
  }
  if size then
    rules.headSize, rules.bias = { kinds.count }, { kinds.boolean }
  end
  if self.__is_ordered then
    rules.causal, rules.window = { kinds.boolean }, { kinds.count }
    rules.rotary = { kinds.table }
  end
  local read = kinds.read(torch.type(self), given, rules)
  if size and not read.headSize then
    local divides = check.number(self, "heads", heads) >= 1 and size % heads == 0
    check.that(self, divides, ("heads that divide %d"):format(size), heads)
  end
  self.heads = kinds.expect(torch.type(self), "heads", heads, kinds.count)
  local grouped = heads % (read.kvHeads or heads) == 0
  self.kvHeads = check.that(self, grouped, ("kvHeads that divide %d"):format(heads), read.kvHeads)
  if read.window and not read.causal then check.fail(self, "a window needs causal = true") end
  self.causal, self.window, self.scoreScale = read.causal, read.window, read.scale
  self.dropout, self.headSize, self.batchfirst = read.dropout, read.headSize, read.batchfirst
  inputs.declare(self, read.extra)
  if read.rotary then rotary.set_up(self, read.rotary, read.headSize or size and size / heads) end
  return read
end

---@param self table
---@return string
local function summary(self)
  local parts = { ("%d heads"):format(self.heads) }
  if self.weight then table.insert(parts, 1, self.weight:size(2)) end
  parts[#parts + 1] = self.kvHeads and ("%d for keys"):format(self.kvHeads) or nil
  parts[#parts + 1] = self.causal and "causal" or nil
  parts[#parts + 1] = self.frequencies and "rotary" or nil
  return ("%s(%s)"):format(torch.type(self), table.concat(parts, ", "))
end

---@param self table
---@param list torch.Tensor[] the C layer's input
---@param run fun()
local function run_with_cache(self, _, list, run)
  local keeps = memory.is_on(self)
  if keeps and self.window and list[inputs.count(self) + 1] then
    check.fail(
      self,
      "a window would count the padding in the cache: pad on the left, with a keyMask"
    )
  end
  self.carries = memory.is_due(self)
  run()
  self.continues = keeps
end

---@param name string
---@param sources string[] how messages call them
---@param is_ordered boolean whether its queries and keys may be steps of one sequence
---@return any class
local function define_attention(name, sources, is_ordered)
  local class = define("nn." .. name, "nn.Module", name)
  class.__sources, class.__is_ordered, class.__tostring__ = sources, is_ordered, summary
  if is_ordered then memory.give(class) end
  frames.adapt(class, {
    open = inputs.open,
    close = inputs.close,
    forward = is_ordered and run_with_cache or nil,
  })
  class.__compile, class.__onnx = inputs.compile, require("nn.attention.export")
  return class
end

---@param class table
local function projects(class)
  ---@param size integer the number of features
  ---@param heads integer
  ---@param options? nn.AttentionOptions
  function class:__init(size, heads, options)
    check.that(self, check.number(self, "the size", size) >= 1, "at least 1 feature", size)
    local has_bias = set_up(self, heads, options, size).bias ~= false
    local head_size = self.headSize or size / heads
    local inward = (heads + 2 * (self.kvHeads or heads)) * head_size
    local rows = inward + heads * head_size
    self.weight, self.gradWeight = torch.zeros(rows, size), torch.zeros(rows, size)
    if has_bias then
      self.bias, self.gradBias = torch.zeros(inward + size), torch.zeros(inward + size)
    end
    self:reset()
  end

  ---@param stdv? number
  function class:reset(stdv)
    draw(self.weight, stdv, self.weight:size(2))
    if self.bias then self.bias:zero() end
    return self
  end
end

---`nn.Attention(heads, [options])` is `softmax(q k' / sqrt(headSize)) v` for each head, without
---parameters. Its options give grouped queries, masks, a bias, dropout and rotary positions. After
---`remember()`, keys and values are cached and each input continues the last.
---Shapes: `{T x [N x] heads * D, S x [N x] kvHeads * D, S x [N x] kvHeads * E}` -> `T x [N x] heads
---* E`
---@class nn.Attention: nn.Module
local Attention = define_attention("Attention", { "queries", "keys", "values" }, true)

---@param heads integer
---@param options? nn.AttentionOptions
function Attention:__init(heads, options)
  set_up(self, heads, options)
end

---`nn.MultiHeadAttention(size, heads, [options])` lets each frame of `time x [batch x] size`, or of
---a padded batch, attend to its own sequence. It is nn.Attention, with the same options, between
---projections. The weight stacks those for queries, keys, values and output, each laid out like
---that of nn.Linear.
---Shapes: `T x [N x] size` -> the same
---@class nn.MultiHeadAttention: nn.Module
projects(define_attention("MultiHeadAttention", { "x" }, true))

---`nn.CrossAttention(size, heads, [options])` takes `{x, memory}`, and lets each frame of `x`
---attend to its sequence in `memory`. Its parameters are like those of nn.MultiHeadAttention.
---Shapes: `{T x [N x] size, S x [N x] size}` -> `T x [N x] size`
---@class nn.CrossAttention: nn.Module
projects(define_attention("CrossAttention", { "x", "memory" }, false))
