local nn = require("nn")
local torch = require("torch")

local function image(rows)
  return torch.Tensor({ rows })
end

local function ones(module)
  module.weight:fill(1)
  module.bias:zero()
  return module
end

describe("on the image 1 2 3 / 4 5 6,", function()
  for name, case in pairs({
    ["a convolution sums windows"] = { ones(nn.SpatialConvolution(1, 1, 2, 2)), { { 12, 16 } } },
    ["a full convolution spreads each pixel"] = {
      ones(nn.SpatialFullConvolution(1, 1, 2, 1)),
      { { 1, 3, 5, 3 }, { 4, 9, 11, 6 } },
    },
    ["max pooling can round up"] = { nn.SpatialMaxPooling(2, 2):ceil(), { { 5, 6 } } },
    ["average pooling can leave padding out"] = {
      nn.SpatialAveragePooling(2, 2, 2, 2, 1, 0):setCountExcludePad(),
      { { 2.5, 4 } },
    },
    ["zero padding can crop"] = { nn.SpatialZeroPadding(-1, 1, 0, -1), { { 2, 3, 0 } } },
    ["reflection skips the edge"] = {
      nn.SpatialReflectionPadding(2, 1, 0, -1),
      { { 3, 2, 1, 2, 3, 2 } },
    },
    ["replication repeats the edge"] = {
      nn.SpatialReplicationPadding(2, 0, -1, 0),
      { { 4, 4, 4, 5, 6 } },
    },
    ["bilinear upsampling aligns the corners"] = {
      nn.SpatialUpSamplingBilinear({ oheight = 3, owidth = 2 }),
      { { 1, 3 }, { 2.5, 4.5 }, { 4, 6 } },
    },
  }) do
    it(name, function()
      assert.same({ case[2] }, case[1]:forward(image({ { 1, 2, 3 }, { 4, 5, 6 } })):totable())
    end)
  end
end)

describe("a convolution", function()
  it("keeps groups of channels apart", function()
    local layer = nn.SpatialConvolution(1, 2, 1, 1):noBias()
    layer.groups, layer.weight = 2, torch.Tensor({ 10, 100 }):view(2, 1, 1, 1)

    assert.same({ 10, 200 }, layer:forward(torch.Tensor({ 1, 2 }):view(2, 1, 1)):view(2):totable())
  end)

  it("that is full can match the size of a second input", function()
    local layer = nn.SpatialFullConvolution(1, 1, 3, 3, 2, 2, 1, 1)
    local input = { torch.ones(1, 3, 3), torch.ones(1, 6, 5) }
    local output = layer:forward(input)

    assert.same({ 1, 6, 5 }, output:size():totable())
    assert.equal(0, layer:backward(input, output)[2]:sum())
  end)

  it("that is local takes its weight in any shape", function()
    local layer, input = nn.SpatialConvolutionLocal(1, 2, 3, 3, 2, 2), torch.randn(1, 3, 3)
    local expected = layer:forward(input):totable()
    layer.weight = layer.weight:view(4, 2, 1, 2, 2)

    assert.same(expected, layer:forward(input):totable())
  end)

  it("loads the single padding of old files", function()
    local old = nn.SpatialConvolutionMM(1, 1, 3, 3)
    old.padW, old.padH, old.padding = nil, nil, 1

    assert.equal(4, torch.deserialize(torch.serialize(old)):forward(torch.ones(1, 4, 4)):size(3))
  end)
end)

describe("a layer over images", function()
  for message, layer in pairs({
    ["expected 3 input channels"] = nn.SpatialConvolution(3, 1, 1, 1),
    ["too small: the kernel spans 5"] = nn.SpatialConvolution(2, 1, 5, 1),
    ["dW must lie between 1"] = nn.SpatialConvolution(2, 1, 1, 1, 0, 1),
    ["adjustment 2 must be less than the stride 2"] = nn.SpatialFullConvolution(
      2,
      1,
      1,
      1,
      2,
      2,
      0,
      0,
      2
    ),
    ["more than half the kernel"] = nn.SpatialMaxPooling(2, 2, 2, 2, 2, 2),
    ["too small for a padding of 4"] = nn.SpatialReflectionPadding(4),
    ["expected a 4D or 5D input"] = nn.VolumetricMaxPooling(1, 1, 1),
  }) do
    it("says: " .. message, function()
      assert.error_matches(function()
        layer:forward(torch.ones(2, 4, 4))
      end, message, 1, true)
    end)
  end
end)

describe("local normalisation of several planes", function()
  for _, kind in ipairs({ "Subtractive", "Divisive", "Contrastive" }) do
    it("takes a vector for its outer product, if " .. kind:lower(), function()
      local make, vector = nn["Spatial" .. kind .. "Normalization"], torch.Tensor({ 1, 2, 1 })
      local planes = torch.randn(3, 4, 5)

      local expected = make(3, torch.ger(vector, vector)):forward(planes)

      assert.near(0, make(3, vector):forward(planes):dist(expected), 1e-12)
    end)
  end
end)
