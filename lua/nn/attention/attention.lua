local check = require("nn.check")
local define = require("nn.define")
local draw = require("nn.draw")
local frames = require("nn.recurrent.frames")
local memory = require("nn.recurrent.memory")
local nn = require("nn.package")
local padded = require("nn.sequences.padded")
local read_options = require("rekindle.options").read
local torch = require("torch")

local FLAG = { require("rekindle.options").boolean }

---@param class table
---@param allowed table the rules of its options
local function attends(class, allowed)
  ---@param size integer the number of features
  ---@param heads integer must divide `size`
  ---@param options? { causal?: boolean, bias?: boolean }
  function class:__init(size, heads, options)
    nn.Module.__init(self)
    check.that(self, check.number(self, "the size", size) >= 1, "at least 1 feature", size)
    local divides = check.number(self, "heads", heads) >= 1 and size % heads == 0
    self.heads = check.that(self, divides, ("heads that divide %d"):format(size), heads)
    options = read_options(torch.type(self), options, allowed)
    self.causal = options.causal
    self.weight, self.gradWeight = torch.zeros(4 * size, size), torch.zeros(4 * size, size)
    if options.bias ~= false then
      self.bias, self.gradBias = torch.zeros(4 * size), torch.zeros(4 * size)
    end
    self:reset()
  end

  ---@param stdv? number
  function class:reset(stdv)
    draw(self.weight, stdv, self.weight:size(2))
    if self.bias then self.bias:zero() end
    return self
  end

  function class:__tostring__()
    local kind = self.causal and ", causal" or ""
    return ("%s(%d, %d heads%s)"):format(torch.type(self), self.weight:size(2), self.heads, kind)
  end
end

---`nn.MultiHeadAttention(size, heads, [{causal = false, bias = true}])` lets each frame of `time x
---[batch x] size`, or of a padded batch, attend to its own sequence. The weight, `(4 * size) x
---size`, stacks the projections for queries, keys, values and output, each laid out like that of
---nn.Linear. After `remember()`, keys and values are cached and each input continues the last.
---Shapes: `T x [N x] size` -> the same
---@class nn.MultiHeadAttention: nn.Module
local MultiHeadAttention = define("nn.MultiHeadAttention", "nn.Module", "MultiHeadAttention")
attends(MultiHeadAttention, { causal = FLAG, bias = FLAG })
memory.give(MultiHeadAttention)
frames.adapt(MultiHeadAttention, {
  open = frames.open_masked,
  forward = function(self, _, _, run)
    self.carries = memory.is_due(self)
    run()
    self.continues = memory.is_on(self)
  end,
})

---`nn.CrossAttention(size, heads, [{bias = true}])` takes `{x, memory}`, and lets each frame of `x`
---attend to its sequence in `memory`. Its parameters are like those of nn.MultiHeadAttention.
---Shapes: `{T x [N x] size, S x [N x] size}` -> `T x [N x] size`
---@class nn.CrossAttention: nn.Module
local CrossAttention = define("nn.CrossAttention", "nn.Module", "CrossAttention")
attends(CrossAttention, { bias = FLAG })
frames.adapt(CrossAttention, {
  open = function(self, input)
    local is_pair = torch.type(input) == "table" and #input == 2 and not padded.layout(input)
    check.that(self, is_pair, "{x, memory} as the input", input)
    local x, layout = frames.open(self, input[1])
    return { x, (frames.open_masked(self, input[2], "the memory")) }, layout
  end,
  close = function(self, input, gradients)
    return {
      frames.close(self, gradients[1], padded.layout(input[1])),
      frames.close(self, gradients[2], padded.layout(input[2])),
    }
  end,
})

---@type nn.compile.Rule
function CrossAttention:__compile(to, input)
  local pair = (to.graph:length(input) or 2) == 2 and to.graph:items(input, 2)
  return pair and frames.compile(self, to, pair)
end
