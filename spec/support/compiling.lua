-- Compares compiled models with ordinary ones, and makes random models to compare.
local gpu = require("spec.support.gpu")
local modules = require("spec.support.modules")
local nn = require("nn")
local torch = require("torch")
local values = require("nn.values")

local chain, fill = modules.chain, modules.fill
local compiling = {}

local function seed(number)
  torch.manualSeed(number)
  if package.loaded.cutorch then require("cutorch").manualSeedAll(number) end
end

local function random_like(value)
  local copy = values.copy(nil, value)
  values.any(copy, function(tensor)
    tensor:copy(torch.randn(tensor:size()))
  end)
  return copy
end

local function state_of(model)
  local weights, gradients = model:parameters()
  local state = { weights or {}, gradients or {} }
  model:apply(function(module)
    if module.running_mean then table.insert(state, { module.running_mean, module.running_var }) end
  end)
  return state
end

-- One forward and one backward pass, by `pass` if that is given. Returns copies of all results.
local function step(model, input, number, pass)
  seed(number)
  input = values.copy(nil, input)
  local output = values.copy(nil, model:forward(input))
  local gradient = random_like(output)
  model:zeroGradParameters()
  if pass then
    pass(model, input, gradient)
  else
    model:backward(input, gradient, 0.5)
  end
  return { output, values.copy(nil, model.gradInput) or {}, values.copy(nil, state_of(model)) }
end

-- Asserts that a compiled copy of `model` gives its results, gradients and state on each input.
-- `how` may have the `options` for a copy, a `pass` as above, a `change` to make to each of the two
-- before each step, a `tolerance` and a `label`. Returns the compiled copy.
function compiling.check(model, inputs, how)
  how = how or {}
  local clone = model:clone()
  local compiled = nn.compile(clone, how.options and how.options(clone))
  for i, input in ipairs(inputs) do
    for _, each in ipairs(how.change and { model, clone } or {}) do
      seed(i)
      how.change(each, i)
    end
    local label = ("%s, step %d"):format(how.label or "model", i)
    local expected = step(model, input, i, how.pass)
    gpu.agree(expected, step(compiled, input, i, how.pass), how.tolerance or 1e-9, label)
  end
  return compiled
end

-- A module in Lua, whose backward reads its input and its output.
if not torch.getmetatable("nn.SpecCube") then
  local Cube = torch.class("nn.SpecCube", "nn.Module")
  function Cube:updateOutput(input)
    return self.output:resizeAs(input):copy(input):pow(3):div(9):tanh()
  end
  function Cube:updateGradInput(input, gradOutput)
    self.gradInput:resizeAs(input):copy(self.output):pow(2):mul(-1):add(1)
    return self.gradInput:cmul(input):cmul(input):div(3):cmul(gradOutput)
  end
end

-- Random models. Every value is a batch of 3 x 4 x 4 images.

local function pick(list)
  return list[torch.random(#list)]
end

local function convolution()
  return nn.SpatialConvolution(3, 3, 3, 3, 1, 1, 1, 1)
end

local function norm()
  return nn.SpatialBatchNormalization(3)
end

local function flat(...)
  return chain(nn.View(-1, 48), ...):add(nn.View(-1, 3, 4, 4))
end

-- Runs modules over 5 or 2 steps of 3 sequences of 16 features.
local function framed(...)
  return chain(nn.View(-1, 3, 16), ...):add(nn.View(-1, 3, 4, 4))
end

local function sometimes_batch_first(layer)
  layer.batchfirst = torch.random(3) == 1
  return layer
end

-- A gModule that splits the channels of its input, and joins them in another order.
local function shuffler()
  require("nngraph")
  local x = nn.Identity()()
  local a, b, c = nn.SplitTable(1, 3)(x):split(3)
  local joined = nn.JoinTable(2)({ c, nn.Tanh()(a), b })
  return nn.gModule({ x }, { nn.View(-1, 3, 4, 4)(joined) })
end

local unary, binary

local function make(maker, made)
  return type(maker) == "function" and maker(made) or maker()
end

local function any_unary(made)
  return make(pick(unary), made)
end

-- stylua: ignore
unary = {
  convolution, norm, nn.Tanh, nn.Sigmoid, nn.Identity, nn.SpecCube, nn.SoftSign,
  function() return nn.PReLU() end,
  function() return nn.ReLU(torch.random(2) == 1) end,
  function() return nn.LeakyReLU(0.1, true) end,
  function() return nn.ELU(1, true) end,
  function() return nn.HardTanh(-1, 1, true) end,
  function() return nn.Dropout(0.3, nil, true) end,
  function() return nn.MulConstant(0.7) end,
  function() return nn.Transpose({ 3, 4 }) end,
  function() return chain(convolution(), norm()) end,
  function() return chain(norm(), nn.ReLU(true)) end,
  function() return chain(nn.ReLU(), nn.SpatialMaxPooling(3, 3, 1, 1, 1, 1)) end,
  function() return flat(nn.Linear(48, 48)) end,
  function() return flat(nn.LogSoftMax()) end,
  function() return chain(nn.Replicate(2, 2), nn.Mean(2)) end,
  function() return chain(nn.SplitTable(2), nn.MapTable(nn.Unsqueeze(2)), nn.JoinTable(2)) end,
  shuffler,
  function() return framed(sometimes_batch_first(nn.SeqLSTM(16, 16))) end,
  function() return framed(nn.SeqLSTM(16, 8, { bidirectional = true })) end,
  function() return framed(sometimes_batch_first(nn.SeqGRU(16, 16))) end,
  function() return framed(nn.SeqGRU(16, 16):remember("eval")) end,
  function() return framed(sometimes_batch_first(nn.MultiHeadAttention(16, 2))) end,
  function() return framed(nn.MultiHeadAttention(16, 4, { causal = true })) end,
  function() return nn.LayerNorm({ 4, 4 }) end,
  function() return nn.RMSNorm(4) end,
  function() return nn.Bottle(chain(nn.Linear(4, 4), nn.BatchNormalization(4), nn.ReLU(true))) end,
  function(made) return nn.Bottle(any_unary(made), 4) end,
  function(made) return nn.Decorator(any_unary(made)) end,
  function()
    local slices = fill(nn.Parallel(2, 2), nn.Tanh(), nn.Bottle(nn.Linear(4, 4)), nn.Identity())
    if torch.random(3) == 1 then slices:add(nn.Abs()) end -- which gets no slice
    return chain(slices, nn.View(-1, 3, 4, 4))
  end,
  function(made)
    local smaller = nn.SpatialConvolution(3, 2, 2, 3)
    return chain(fill(nn.DepthConcat(2), smaller, any_unary(made)), nn.Narrow(2, 1, 3))
  end,
  function(made)
    local each = fill(nn.ParallelTable(), nn.Identity(), nn.Tanh(), nn.Sigmoid())
    local first = chain(nn.SplitTable(2), each, nn.NarrowTable(1, 2), nn.CMulTable())
    return chain(first, nn.Replicate(3, 2), any_unary(made))
  end,
  function(made)
    made.shared = made.shared or convolution()
    return made.shared:clone("weight", "bias", "gradWeight", "gradBias")
  end,
  function(made)
    local branches = fill(nn.ConcatTable(), chain(any_unary(made), norm()), any_unary(made))
    return chain(branches, nn.CAddTable(), nn.ReLU(true))
  end,
  function(made)
    return chain(fill(nn.Concat(2), any_unary(made), any_unary(made)), nn.Narrow(2, 2, 3))
  end,
}

-- stylua: ignore
binary = {
  nn.CSubTable,
  function() return nn.CAddTable(false) end,
  function() return nn.CAddTable(true) end,
  function() return chain(nn.CMulTable(), nn.Tanh()) end,
  function() return nn.SelectTable(torch.random(2)) end,
  function() return chain(nn.JoinTable(2), nn.SpatialConvolution(6, 3, 1, 1)) end,
  function()
    local attention = sometimes_batch_first(nn.CrossAttention(16, 2))
    return chain(nn.MapTable(nn.View(-1, 3, 16)), attention, nn.View(-1, 3, 4, 4))
  end,
  function(made)
    return chain(fill(nn.ParallelTable(), any_unary(made), any_unary(made)), nn.CAddTable())
  end,
}

-- A DAG from a table of two batches to a table of batches.
function compiling.random_dag(size)
  local dag, made, unread = nn.DAG(), {}, {}
  local nodes = { any_unary(made), any_unary(made) }
  dag:setInput({ nodes[1], nodes[2] })
  unread[nodes[1]], unread[nodes[2]] = true, true
  for _ = 1, size do
    local joins = torch.random(3) == 1
    local module = make(pick(joins and binary or unary), made)
    for _ = 1, joins and 2 or 1 do
      local source = nodes[math.max(torch.random(#nodes), torch.random(#nodes))]
      dag:connect(source, module)
      unread[source] = nil
    end
    nodes[#nodes + 1], unread[module] = module, true
  end
  local outputs = {}
  for _, node in ipairs(nodes) do
    if unread[node] or torch.random(8) == 1 then table.insert(outputs, node) end
  end
  return dag:setOutput(outputs)
end

-- Checks the random DAG of one seed: in training, on a short batch, in evaluation and in training
-- again, with some parts recomputed. `convert` gives a model or a tensor its type.
function compiling.check_random(number, convert, tolerance)
  torch.manualSeed(number)
  local dag, inputs = convert(compiling.random_dag(torch.random(14))), {}
  for i, batch in ipairs({ 5, 5, 5, 2, 5, 5, 5, 5 }) do
    inputs[i] = { convert(torch.randn(batch, 3, 4, 4)), convert(torch.randn(batch, 3, 4, 4)) }
  end
  compiling.check(dag, inputs, {
    label = "seed " .. number,
    tolerance = tolerance or 1e-7, -- Rounding errors grow with each update.
    options = function(model)
      local every = { {}, { model }, { model:get(2), model:get(3), model:get(model:size()) } }
      return { recompute = every[number % 3 + 1] }
    end,
    change = function(model, i)
      if i == 6 then model:evaluate() end
      if i == 8 then model:training() end
      if i > 1 then model:updateParameters(1e-3) end
    end,
    pass = number % 4 == 0 and function(model, input, gradient)
      model:updateGradInput(input, values.copy(nil, gradient))
      model:backward(input, gradient)
    end or nil,
  })
end

return compiling
