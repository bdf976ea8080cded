---Converts the attention layers to ONNX's elementary operators, which every runtime has. The work
---is done on batch x heads x steps x features.
local sequences = require("nn.sequences.export")
local padded = require("nn.sequences.padded")
local torch = require("torch")

---The score of a hidden key. It is finite, so that a query that sees no key makes no NaN.
local LOWEST = -3e38

---@param self table
---@param graph onnx.Graph
---@param x string
---@param is_single boolean whether it lacks the batch
---@return string
local function with_batch_first(self, graph, x, is_single)
  if is_single then return graph:unsqueeze(x, 0) end
  return self.batchfirst and x or graph:permute(x, { 2, 1, 3 })
end

---The weight and the bias of the projections for the queries, the keys, the values and the output.
---@param self table
---@param head_size integer
---@return torch.Tensor[][]
local function projections(self, head_size)
  local size, shared = self.weight:size(2), (self.kvHeads or self.heads) * head_size
  local blocks, first = {}, 1
  for i, rows in ipairs({ self.heads * head_size, shared, shared, self.heads * head_size }) do
    local outputs = i == 4 and size or rows
    local weight = self.weight:narrow(1, first, rows):contiguous():view(outputs, -1)
    blocks[i], first = { weight, self.bias and self.bias:narrow(1, first, outputs) }, first + rows
  end
  return blocks
end

---@param graph onnx.Graph
---@param a? string
---@param b string
---@return string
local function both(graph, a, b)
  return a and graph:add("And", { a, b }) or b
end

---Rotary embedding is `x * cos(angles) + partners * sin(angles)`, where a feature's partner is the
---other one of its pair, and the first of a pair has a negative angle.
---@param self table
---@param graph onnx.Graph
---@param head_size integer
---@param positions string of the keys, [batch x 1 x] keys x 1
---@param count string of the keys
---@return fun(x: string): string rotate
local function rotation(self, graph, head_size, positions, count)
  local pairs_count, partners = self.frequencies:nElement(), {}
  local frequencies, slowings = torch.zeros(head_size), torch.zeros(head_size)
  local gains = torch.ones(head_size)
  for i = 1, head_size do
    partners[i] = i - 1
  end
  for pair = 1, pairs_count do
    local a = self.interleaved and 2 * pair - 1 or pair
    local b = a + (self.interleaved and 1 or pairs_count)
    partners[a], partners[b] = b - 1, a - 1
    for feature, sign in pairs({ [a] = -1, [b] = 1 }) do
      frequencies[feature], gains[feature] = sign * self.frequencies[pair], self.rotaryGain or 1
      slowings[feature] = (1 - pair) / math.max(pairs_count - 1, 1)
    end
  end
  local angles = graph:add("Mul", { positions, frequencies })
  if self.stretch then
    local slope = self.stretch / self.stretchAfter
    local growth = graph:add("Mul", { graph:cast(count, "FLOAT"), slope })
    growth = graph:add("Max", { graph:add("Add", { growth, 1 - self.stretch }), 1 })
    angles = graph:add("Mul", { angles, graph:add("Pow", { growth, slowings }) })
  end
  local cosines = graph:affine(graph:add("Cos", { angles }), self.rotaryGain and gains)
  local sines = graph:affine(graph:add("Sin", { angles }), self.rotaryGain and gains)
  return function(x)
    -- The queries stand at the last positions of the keys.
    local first = graph:add("Sub", { count, graph:sizes(x, 2) })
    local function times(factor, table)
      return graph:add("Mul", { factor, graph:add("Slice", { table, first, count, { -2 } }) })
    end
    local turned = times(graph:add("Gather", { x, partners, axis = 3 }), sines)
    return graph:add("Add", { times(x, cosines), turned })
  end
end

---Booleans of batch x 1 x 1 x keys, if some keys may be hidden from all queries.
---@param self table
---@param call onnx.Call
---@param keys string time x batch x features, if there are `lengths`
---@param lengths? string
---@return string?
local function key_mask(self, call, keys, lengths)
  local graph, place = call.graph, self.keyMaskInput
  local mask = lengths and graph:permute(sequences.mask(graph, keys, lengths), { 2, 1 })
  if place then
    local given = graph:cast(call.x[place], "BOOL")
    given = call.input[place]:dim() == 1 and graph:unsqueeze(given, 0)
      or graph:permute(given, self.batchfirst and { 1, 2 } or { 2, 1 })
    mask = both(graph, mask, given)
  end
  return mask and graph:unsqueeze(mask, 1, 2)
end

---Booleans of queries x keys.
---@param self table
---@param graph onnx.Graph
---@param queries string their number
---@param keys string the same
---@return string
local function causal_mask(self, graph, queries, keys)
  local own = graph:add("Add", { graph:range(queries), graph:add("Sub", { keys, queries }) })
  local ages = graph:add("Sub", { graph:unsqueeze(own, 1), graph:range(keys) })
  local mask = graph:add("Greater", { ages, { -1 } })
  return self.window and both(graph, mask, graph:add("Less", { ages, { self.window } })) or mask
end

---The attention weights.
---@param self table
---@param call onnx.Call
---@param scores string
---@param visible? string
---@return string
local function weigh(self, call, scores, visible)
  local graph = call.graph
  if self.maskInput then
    visible = both(graph, visible, graph:cast(call.x[self.maskInput], "BOOL"))
  end
  if self.biasInput then
    local bias = call.x[self.biasInput]
    scores = graph:add("Add", { scores, bias })
    visible = both(graph, visible, graph:add("Greater", { bias, -math.huge }))
  end
  if not visible then return graph:add("Softmax", { scores, axis = -1 }) end
  local weights =
    graph:add("Softmax", { graph:add("Where", { visible, scores, LOWEST }), axis = -1 })
  return graph:add("Where", { visible, weights, 0 })
end

---@type onnx.Converter
return function(self, call)
  local graph, sources, kv_heads = call.graph, #self.__sources, self.kvHeads or self.heads
  local is_list = sources > 1 or self.keyMaskInput or self.maskInput or self.biasInput
  local names, values = is_list and call.x or { call.x }, is_list and call.input or { call.input }
  local first = padded.data(values[1])
  local head_size = self.headSize or first:size(first:dim()) / self.heads
  local blocks, frames, heads = self.weight and projections(self, head_size), {}, {}
  for i = 1, sources do
    local x, lengths = sequences.split(names[i], values[i])
    x = sequences.fill(graph, x, 3, lengths)
    frames[i] = with_batch_first(self, graph, x, padded.data(values[i]):dim() == 2)
  end
  for role, count in ipairs({ self.heads, kv_heads, kv_heads }) do
    local x = frames[math.min(role, sources)]
    x = blocks and graph:linear(x, unpack(blocks[role])) or x
    heads[role] = graph:permute(graph:reshape(x, { 0, 0, count, -1 }), { 1, 3, 2, 4 })
  end

  local q, k, v = unpack(heads)
  local visible = key_mask(self, call, sequences.split(names[sources], values[sources]))
  if self.frequencies then
    local count = graph:sizes(k, 2)
    local positions = visible and graph:add("CumSum", { graph:cast(visible, "FLOAT"), { int = 3 } })
    positions = positions and graph:permute(graph:add("Sub", { positions, 1 }), { 1, 2, 4, 3 })
      or graph:unsqueeze(graph:cast(graph:range(count), "FLOAT"), 1)
    local rotate = rotation(self, graph, head_size, positions, count)
    q, k = rotate(q), rotate(k)
  end
  if kv_heads < self.heads then
    local owners = torch.range(0, self.heads - 1):div(self.heads / kv_heads):floor():totable()
    k, v =
      graph:add("Gather", { k, owners, axis = 1 }), graph:add("Gather", { v, owners, axis = 1 })
  end
  if self.causal then
    visible = both(graph, visible, causal_mask(self, graph, graph:sizes(q, 2), graph:sizes(k, 2)))
  end
  local scores = graph:add("MatMul", { q, graph:permute(k, { 1, 2, 4, 3 }) })
  scores = graph:add("Mul", { scores, self.scoreScale or head_size ^ -0.5 })
  local y = graph:add("MatMul", { weigh(self, call, scores, visible), v })

  y = graph:reshape(graph:permute(y, { 1, 3, 2, 4 }), { 0, 0, -1 })
  y = blocks and graph:linear(y, unpack(blocks[4])) or y
  y = first:dim() == 2 and graph:add("Squeeze", { y, { 0 } })
    or with_batch_first(self, graph, y, false)
  return sequences.result(call, y, select(2, sequences.split(names[1], values[1])))
end
