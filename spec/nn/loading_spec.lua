local nn = require("nn")
local torch = require("torch")

local T = torch.Tensor

local function reloaded(value)
  return torch.deserialize(torch.serialize(value))
end

describe("a loaded model", function()
  it("leaves alone the samples that it last saw", function()
    local samples = torch.range(1, 8):view(2, 2, 2)
    local model = nn.Sequential():add(nn.Reshape(4, true)):add(nn.Linear(4, 1))
    model:forward(samples:narrow(1, 1, 1))
    local loaded = reloaded({ model = model, samples = samples, first = samples[1] })
    loaded.model:forward(torch.zeros(1, 2, 2):transpose(2, 3))
    assert.same(samples:totable(), loaded.samples:totable())
    assert.equal(torch.pointer(loaded.samples:storage()), torch.pointer(loaded.first:storage()))
  end)

  it("leaves alone the results that were kept from it", function()
    local model = nn.Sequential():add(nn.ConcatTable():add(nn.Tanh()):add(nn.Square()))
    local x = T({ 3 })
    local outputs = model:forward(x)
    local loaded = reloaded({ model, outputs, model:backward(x, { T({ 0 }), T({ 1 }) }) })
    assert.same({ 9 }, loaded[1].output[2]:totable())
    loaded[1]:forward(T({ 5 }))
    assert.same({ 10 }, loaded[1]:backward(T({ 5 }), { T({ 0 }), T({ 1 }) }):totable())
    assert.same({ 9, 6 }, { loaded[2][2][1], loaded[3][1] })
  end)

  it("leaves alone a gradient of a criterion, whichever a file holds first", function()
    local criterion = nn.MSECriterion()
    local objects = { criterion, criterion:backward(T({ 3 }), T({ 0 })) }
    for first = 1, 2 do
      local file, loaded = torch.MemoryFile(), {}
      file:writeObject(objects[first])
      file:writeObject(objects[3 - first])
      file:seek(1)
      loaded[first], loaded[3 - first] = file:readObject(), file:readObject()
      loaded[1]:backward(T({ 5 }), T({ 0 }))
      assert.same({ 6 }, loaded[2]:totable())
    end
  end)

  it("does not write through a view of another module's weight", function()
    local linear, view = nn.Linear(2, 2), nn.Reshape(4, false)
    view:forward(linear.weight:fill(1))
    local loaded = reloaded({ linear, view })
    loaded[2]:forward(torch.zeros(2, 2):t())
    assert.equal(4, loaded[1].weight:sum())
  end)

  it("keeps tied weights, flat parameters and buffers that were shared on purpose", function()
    local first = nn.Linear(2, 2)
    local model = nn.Sequential():add(first):add(first:clone("weight", "gradWeight"))
    local flat = model:getParameters()
    first.output = first.bias
    model:get(2).gradInput = first.gradInput:resize(2):view(2)
    local loaded = reloaded({ model = model, flat = flat })
    local one, two = loaded.model:get(1), loaded.model:get(2)
    loaded.flat:fill(7)
    one.gradInput:fill(3)
    assert.same(
      { 7, 7, 7, 3 },
      { one.weight[1][1], two.weight[1][1], one.bias[1], two.gradInput[1] }
    )
  end)
end)

describe("a module from an early version of Torch7", function()
  local function without(module, ...)
    for _, field in ipairs({ ... }) do
      module[field] = nil
    end
    return reloaded(module)
  end

  it("sums if it is an average pooling without `divide`", function()
    local old = without(nn.SpatialAveragePooling(2, 2), "divide", "ceil_mode", "padW", "padH")
    local x = torch.ones(1, 2, 2)
    assert.equal(4, old:forward(x):sum())
    assert.equal(4, old:backward(x, torch.ones(1, 1, 1)):sum())
  end)

  it("scales each plane by one element if it is a subsampling with whole windows", function()
    local layer = nn.SpatialSubSampling(2, 2, 2)
    layer.weight, layer.gradWeight = torch.range(1, 8):view(2, 2, 2), torch.zeros(2, 2, 2)
    layer.bias:zero()
    local old, x = reloaded(layer), torch.ones(2, 2, 2)
    assert.same({ 4, 8 }, old:forward(x):view(2):totable())
    old:backward(x, torch.ones(2, 1, 1))
    assert.same({ 4, 4 }, old.gradWeight:totable())
  end)

  it("has its output planes first if it is a full convolution without `adjW`", function()
    local layer = nn.VolumetricFullConvolution(2, 2, 1, 1, 1)
    layer.weight:copy(T({ 1, 2, 3, 4 }))
    layer.bias:zero()
    local old = reloaded(without(layer, "adjT", "adjW", "adjH"))
    assert.same({ 21, 43 }, old:forward(T({ 1, 10 }):view(2, 1, 1, 1)):view(2):totable())
  end)

  it("takes a single padding, until that is changed", function()
    for _, class in ipairs({ "SpatialConvolution", "SpatialDepthWiseConvolution" }) do
      local layer = nn[class](1, 1, 3, 3)
      layer.padding = 1
      local old = reloaded(layer)
      assert.equal(16, old:forward(torch.ones(1, 4, 4)):nElement())
      old.padW = 0
      assert.equal(8, old:clone():forward(torch.ones(1, 4, 4)):nElement())
    end
  end)

  it("sums if it is a ranking or cosine loss without `sizeAverage`", function()
    local ranking = without(nn.MarginRankingCriterion(1), "sizeAverage")
    assert.equal(2, ranking:forward({ T({ 0, 0 }), T({ 0, 0 }) }, T({ 1, 1 })))
    local cosine, a = without(nn.CosineEmbeddingCriterion(), "sizeAverage"), torch.eye(2)
    assert.near(4, cosine:forward({ a, -a }, T({ 1, 1 })), 1e-9)
  end)

  it("takes the settings of the criterion that it wrapped", function()
    local criterion = nn.MultiLabelSoftMarginCriterion()
    criterion.nll = nn.BCECriterion(T({ 1, 3 }), false)
    assert.near(4 * math.log(2), reloaded(criterion):forward(T({ 0, 0 }), T({ 1, 0 })), 1e-9)
  end)

  it("runs with fields that later versions dropped or gave another type", function()
    local add, pool, x = nn.Add(1, true), nn.SpatialMaxPooling(2, 2), torch.ones(1, 2, 2)
    add.bias:fill(2)
    assert.same({ 3, 3 }, without(add, "scalar"):forward(T({ 1, 1 })):totable())
    pool.indices = torch.zeros(2, 1, 1, 1)
    pool = without(pool, "ceil_mode", "padW", "padH")
    assert.equal(1, pool:backward(x, pool:forward(x)):sum())
  end)
end)
