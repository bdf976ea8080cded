local nn = require("nn")
local torch = require("torch")

local T = torch.Tensor

describe("the output of", function()
  local signs, grid = { -2, 0, 0.25, 8 }, { { 1, 2, 3 }, { 6, 5, 4 } }
  local cases = {
    { nn.ReLU(), signs, { 0, 0, 0.25, 8 } },
    { nn.ReLU6(), signs, { 0, 0, 0.25, 6 } },
    { nn.Threshold(0, 9), signs, { 9, 9, 0.25, 8 } },
    { nn.HardTanh(), signs, { -1, 0, 0.25, 1 } },
    { nn.LeakyReLU(0.5), signs, { -1, 0, 0.25, 8 } },
    { nn.PReLU(), signs, { -0.5, 0, 0.25, 8 } },
    { nn.HardShrink(), signs, { -2, 0, 0, 8 } },
    { nn.SoftShrink(), signs, { -1.5, 0, 0, 7.5 } },
    { nn.SoftSign(), { -3, 1 }, { -0.75, 0.5 } },
    { nn.SoftPlus(), { -1e4, 1e4 }, { 0, 1e4 } },
    { nn.LogSigmoid(), { -1e4, 1e4 }, { -1e4, 0 } },
    { nn.ELU(2), { -1e4, 1e4 }, { -2, 1e4 } },
    { nn.SoftMin(), { 1e4, 3, 3 }, { 0, 0.5, 0.5 } },
    { nn.GatedLinearUnit(), { 6, 0 }, { 3 } },
    { nn.CReLU(1), { -1, 2 }, { 0, 2, 1, 0 } },
    { nn.Sum(2), grid, { 6, 15 } },
    { nn.Mean(1, 1), grid, { 2, 5 } },
    { nn.Max(-1), grid, { 3, 6 } },
    { nn.Min(1), grid, { 1, 2, 3 } },
    { nn.Narrow(2, 2, -1), grid, { { 2, 3 }, { 5, 4 } } },
    { nn.Narrow(2, -1, 2), grid, { { 1 }, { 6 } } },
    { nn.Select(2, -1), grid, { 3, 4 } },
    { nn.Transpose({ 1, 2 }), grid, { { 1, 6 }, { 2, 5 }, { 3, 4 } } },
    { nn.Replicate(2, 2), { 1, 2 }, { { 1, 1 }, { 2, 2 } } },
    { nn.Padding(1, 2, 1, 9, 2), { 1, 2 }, { 1, 9, 9, 2 } },
    { nn.OneHot(3), { 3, 1 }, { { 0, 0, 1 }, { 1, 0, 0 } } },
    {
      nn.PixelShuffle(2),
      { { { 1 } }, { { 2 } }, { { 3 } }, { { 4 } } },
      { { { 1, 2 }, { 3, 4 } } },
    },
  }
  for _, case in ipairs(cases) do
    it(tostring(case[1]) .. " is as documented", function()
      assert.same(case[3], case[1]:forward(T(case[2])):totable())
    end)
  end

  it("a rectifier keeps NaN", function()
    for _, name in ipairs({
      "ReLU",
      "ReLU6",
      "LeakyReLU",
      "ELU",
      "PReLU",
      "HardShrink",
      "SoftShrink",
    }) do
      local value = nn[name]():forward(T({ 0 / 0 }))[1]
      assert(value ~= value, name)
    end
  end)
end)

describe("the size given by", function()
  local cases = {
    { nn.View(6), { 4, 2, 3 }, { 4, 6 } },
    { nn.View(6), { 1, 2, 3 }, { 6 } },
    { nn.View(-1):setNumInputDims(2), { 1, 2, 3 }, { 1, 6 } },
    { nn.Reshape(6), { 2, 3 }, { 6 } },
    { nn.Reshape(6), { 1, 2, 3 }, { 1, 6 } },
    { nn.Reshape(6, false), { 1, 2, 3 }, { 6 } },
    { nn.Squeeze():setNumInputDims(2), { 1, 1, 3 }, { 1, 3 } },
    { nn.Unsqueeze(1, 1), { 2, 3 }, { 2, 1, 3 } },
    { nn.Convert("hwb", "bf"), { 2, 3, 4 }, { 4, 6 } },
  }
  for _, case in ipairs(cases) do
    it(("%s to %s is as documented"):format(case[1], table.concat(case[2], "x")), function()
      assert.same(case[3], case[1]:forward(torch.ones(unpack(case[2]))):size():totable())
    end)
  end
end)

describe("nn.utils", function()
  it("copies, fills and adds nested tables", function()
    local layout = nn.SequenceLayout({ 1 })
    local padded = nn.utils.recursiveAdd({ T({ 1 }), layout }, 2, { T({ 3 }), layout })
    assert.equal(1 + 2 * 3, padded[1][1])
    assert.equal(layout, padded[2])
    local value = nn.utils.recursiveCopy(nil, { T({ 1 }), { T({ 2 }) } })
    nn.utils.recursiveAdd(
      value,
      2,
      nn.utils.recursiveFill(nn.utils.recursiveResizeAs({}, value), 5)
    )
    assert.same({ 11, 12 }, { value[1][1], value[2][1][1] })
  end)

  it("converts tables that form a cycle, keeping shared memory shared", function()
    local whole = T({ 1, 2 })
    local value = { whole, whole:narrow(1, 2, 1) }
    value.again = value
    nn.utils.recursiveType(value, "torch.FloatTensor")[1]:fill(7)
    assert.same({ "torch.FloatTensor", 7 }, { value[2]:type(), value[2][1] })
  end)
end)

describe("the gradInput of", function()
  it("nn.GradientReversal reverses each tensor of a table", function()
    local layer, input = nn.GradientReversal(2), { T({ 1 }), { T({ 2 }) } }
    local gradient = layer:backward(input, layer:forward(input))
    assert.same({ -2, -4 }, { gradient[1][1], gradient[2][1][1] })
  end)

  it("a layer over pairs is a tensor if the pair is one", function()
    local model, pair =
      nn.Sequential():add(nn.Abs()):add(nn.DotProduct()), T({ { 1, 2 }, { 3, 4 } })
    model:forward(pair)
    assert.same({ { 30, 40 }, { 10, 20 } }, model:backward(pair, T({ 10 })):totable())
  end)

  it("nn.DontCast is that of a module that works in place", function()
    local model = nn.Sequential():add(nn.ELU(1, true)):add(nn.Mul()):add(nn.MulConstant(3, true))
    local layer, x = nn.DontCast(model, true, true), T({ math.log(0.25), 2 })
    model:get(2).weight:fill(2)
    layer:forward(x)
    assert.near(2 * 3 * (0.25 + 1), layer:backward(x, T({ 1, 1 })):sum(), 1e-12)
    assert.near(3 * (-0.75 + 2), model:get(2).gradWeight[1], 1e-12)
  end)

  it("a layer over one tensor and a list is zero for any further item", function()
    for _, layer in ipairs({ nn.CAddTensorTable(), nn.ZipTableOneToMany() }) do
      local input = { T({ 1 }), { T({ 2 }) }, T({ 3 }) }
      assert.same({ 0 }, layer:backward(input, layer:forward(input))[3]:totable())
    end
  end)

  it("nn.ModuleFromCriterion passes on the layout of a padded batch", function()
    require("nngraph")
    local layer = nn.ModuleFromCriterion(nn.FramewiseCriterion(nn.AbsCriterion(false)))
    local input = { { torch.ones(2, 1, 1), nn.SequenceLayout({ 1 }, 2) }, torch.zeros(2, 1, 1) }
    layer:forward(input)
    assert.same({ 5, 0 }, layer:backward(input, T({ 5 }))[1][1]:view(-1):totable())
  end)

  it("nn.ModuleFromCriterion is zero for every item but the first", function()
    require("nngraph")
    local layer, input = nn.ModuleFromCriterion(nn.MSECriterion()), { T({ 3 }), T({ 1 }), T({ 7 }) }
    layer:forward(input)
    assert.same({ 4, 0, 0 }, torch.cat(layer:backward(input, T({ 1 })), 1):totable())
  end)

  it("a full convolution with a target size survives clearState", function()
    local layer = nn.SpatialFullConvolution(1, 1, 1, 1)
    local input = { torch.ones(1, 1, 1), torch.ones(1, 1) }
    layer.weight:fill(3)
    for _ = 1, 2 do
      layer:clearState():forward(input)
      assert.equal(3, layer:backward(input, torch.ones(1, 1, 1))[1]:sum())
    end
  end)
end)

describe("nn.Normalize", function()
  it("keeps a vector of zeros in float, however small p is", function()
    assert.same({ 0, 0 }, nn.Normalize(0.1):float():forward(torch.zeros(2):float()):totable())
  end)
end)

describe("a clone that shares its weight and bias", function()
  for _, name in ipairs({ "LinearWeightNorm", "PartialLinear" }) do
    it("follows the parameters of nn." .. name, function()
      local layer = nn[name](3, 2)
      local copy, x = layer:clone("weight", "bias", "gradWeight", "gradBias"), torch.ones(1, 3)
      for _, parameter in ipairs((layer:parameters())) do
        parameter:add(1)
      end
      assert.same(layer:forward(x):totable(), copy:forward(x):totable())
    end)
  end
end)

describe("a layer refuses", function()
  local refuses = require("spec.support.modules").refuses

  for _, case in ipairs({
    { "HardShrink", { -1 }, "a lambda of at least 0" },
    { "SoftShrink", { -1 }, "a lambda of at least 0" },
    { "ELU", { -1 }, "an alpha of at least 0" },
    { "PairwiseDistance", { -1 }, "a number above 0 as p" },
    { "NarrowTable", { -1, 2 }, "an offset of at least 1" },
    { "SpatialCrossMapLRN", { 0.5 }, "a whole size of at least 1" },
    { "Bottle", { nn.Tanh(), 2, -2 }, "at least 1 dimension" },
  }) do
    it(("anything but %s, as nn.%s"):format(case[3], case[1]), function()
      refuses(function()
        nn[case[1]](unpack(case[2]))
      end, case[3])
    end)
  end

  it("to add a tensor to larger ones, as nn.CAddTensorTable", function()
    refuses(function()
      nn.CAddTensorTable():forward({ torch.ones(2), { torch.ones(3, 2) } })
    end, "items with as many elements as input 1")
  end)

  it("to normalise a weight that is not learned itself, as nn.WeightNorm", function()
    refuses(function()
      nn.WeightNorm(nn.LinearWeightNorm(2, 2))
    end, "the module's gradWeight")
  end)

  it("backward on an earlier input, if its criterion holds dropout", function()
    local layer = nn.CriterionTable(nn.ModuleCriterion(nn.MSECriterion(), nn.Dropout()))
    local first = { T({ 1 }), T({ 0 }) }
    layer:forward(first)
    layer:forward({ T({ 2 }), T({ 0 }) })
    refuses(function()
      layer:backward(first)
    end, "cannot be repeated")
  end)

  it("lists whose zip would have holes", function()
    refuses(function()
      nn.ZipTable():forward({ { T(1) }, { T(1), T(1) } })
    end, "no list that is longer than the one before it")
  end)

  it("a list with more items than it reads", function()
    local x = torch.ones(1, 1, 1)
    refuses(function()
      nn.SpatialFullConvolution(1, 1, 1, 1):forward({ x, x, x })
    end, "a tensor or two as the input")
    refuses(function()
      nn.UnpackSequences():forward({ x, nn.SequenceLayout({ 1 }), x })
    end, "a table of 3")
  end)
end)
