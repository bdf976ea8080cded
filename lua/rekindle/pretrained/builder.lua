---What a family builds its DAG with. A builder adds modules to one DAG, and gives their names a
---common prefix, so that each module has the path that its tensors have in the checkpoint.
local nn = require("nn")
local torch = require("torch")

---@class pretrained.Builder
---@field dag nn.DAG
---@field prefix string
---@field inputs table<string, nn.Module> the nodes of the model's named inputs
---@field package room { left: number } how many more modules the checkpoint could need
local Builder = {}
Builder.__index = Builder

---@param class table
---@param ... any
---@return fun(): nn.Module
local function maker(class, ...)
  local arguments = { ... }
  return function()
    return class(unpack(arguments))
  end
end

---By their names in transformers.
Builder.ACTIVATIONS = {
  gelu = maker(nn.GELU),
  gelu_python = maker(nn.GELU),
  gelu_new = maker(nn.GELU, "tanh"),
  gelu_fast = maker(nn.GELU, "tanh"),
  gelu_pytorch_tanh = maker(nn.GELU, "tanh"),
  leaky_relu = maker(nn.LeakyReLU, 0.01),
  relu = maker(nn.ReLU, true),
  relu6 = maker(nn.ReLU6),
  sigmoid = maker(nn.Sigmoid),
  silu = maker(nn.SiLU),
  swish = maker(nn.SiLU),
  tanh = maker(nn.Tanh),
}

---@param most_modules integer stops a configuration that asks for layers without end
---@return pretrained.Builder
function Builder.new(most_modules)
  local fields = { dag = nn.DAG(), prefix = "", inputs = {}, room = { left = most_modules } }
  return setmetatable(fields, Builder)
end

---A builder for the same DAG, whose names start with `name` and a dot.
---@param name string
---@return pretrained.Builder
function Builder:scope(name)
  local prefix = self.prefix .. name .. "."
  return setmetatable(
    { dag = self.dag, prefix = prefix, inputs = self.inputs, room = self.room },
    Builder
  )
end

---The node of one of the model's inputs. A model whose only one is unnamed takes a tensor.
---@param name? string
---@return nn.Module
function Builder:input(name)
  name = name or ""
  self.inputs[name] = self.inputs[name] or nn.Identity()
  return self.inputs[name]
end

---@generic T
---@param name string
---@param module T
---@return T
function Builder:named(name, module)
  return nn.Module.setName(module, self.prefix .. name)
end

---@param name string
---@param inputs integer
---@param outputs integer
---@param bias? boolean true by default
---@return nn.Linear
function Builder:linear(name, inputs, outputs, bias)
  return self:named(name, nn.Linear(inputs, outputs, bias))
end

---@param name string a key of `ACTIVATIONS`
---@return nn.Module
function Builder:activation(name)
  return self.ACTIVATIONS[name]()
end

---@param _ pretrained.Builder
---@param probability number
---@return nn.Module|false
function Builder.dropout(_, probability)
  return probability > 0 and nn.Dropout(probability)
end

---Connects modules in a row, and leaves out any that is false.
---@param source nn.Module|nn.Module[] what the first reads: a node, or a list of them
---@param ... nn.Module|false
---@return nn.Module last
function Builder:chain(source, ...)
  for _, module in ipairs({ ... }) do
    if module then
      self.room.left = self.room.left - 1
      if self.room.left < 0 then error("config.json describes more layers than it holds", 0) end
      for _, node in ipairs(torch.type(source) == "table" and source or { source }) do
        self.dag:connect(node, module)
      end
      source = module
    end
  end
  return source
end

---@param ... nn.Module
---@return nn.Module node that adds them up
function Builder:sum(...)
  return self:chain({ ... }, nn.CAddTable())
end

---Adds a DAG within this one, which drawings can fold and `get` can find by its name.
---@param name string
---@param sources nn.Module[] what it reads
---@param build fun(block: pretrained.Builder, ...: nn.Module): nn.Module from a node for each
---@return nn.Module block
function Builder:block(name, sources, build)
  local block, inputs = Builder.new(0), {}
  block.room = self.room
  for i = 1, #sources do
    inputs[i] = nn.Identity()
  end
  block.dag:setInput(inputs[2] and inputs or inputs[1]):setOutput(build(block, unpack(inputs)))
  return self:chain(sources, self:named(name, block.dag))
end

---Adds blocks in a row, as `name.0`, `name.1` and so on.
---@param name string
---@param count integer
---@param sources nn.Module[] what the first reads. The second item, a mask, goes to every block.
---@param layer function gets the block's builder, `c`, the input, the mask and its depth from 1
---@param c table
---@return nn.Module last
function Builder:stack(name, count, sources, layer, c)
  local x = sources[1]
  for depth = 1, count do
    x = self:block(name .. "." .. depth - 1, { x, sources[2] }, function(block, input, mask)
      return layer(block, c, input, mask, depth)
    end)
  end
  return x
end

---Attention over batch x time x features, with or without a mask of the tokens that are there.
---@param inputs nn.Module[] the queries, keys and values, and then any mask
---@param heads integer
---@param settings table for nn.Attention
---@return nn.Module
function Builder:attention(inputs, heads, settings)
  settings.batchfirst, settings.extra = true, inputs[4] and { "keyMask" }
  return self:chain(inputs, nn.Attention(heads, settings))
end

---Makes an output layer use the weight of the embedding.
---@param _ pretrained.Builder
---@param linear nn.Linear
---@param embedding? nn.Module|false false leaves it its own
---@return nn.Linear
function Builder.tied(_, linear, embedding)
  if embedding then
    linear.weight, linear.gradWeight = embedding.weight, embedding.gradWeight
  end
  return linear
end

---@param output nn.Module
---@return nn.DAG
function Builder:finish(output)
  return self.dag:setInput(self.inputs[""] or self.inputs):setOutput(output)
end

return Builder
