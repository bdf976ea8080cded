local nn = require("nn")
local torch = require("torch")

local T = torch.Tensor

describe("batch normalisation", function()
  it("trains on one image with that image's statistics", function()
    local layer = nn.SpatialBatchNormalization(1, 0, 1, false)
    assert.same({ -1, 1 }, layer:forward(T({ 1, 5 }):view(1, 1, 1, 2)):view(2):totable())
    assert.same({ 3, 8 }, { layer.running_mean[1], layer.running_var[1] })
  end)

  it("leaves the running statistics alone for a single value", function()
    local layer = nn.BatchNormalization(1, 0, 1, false)
    assert.same({ { 5 } }, layer:forward(T({ { 5 } })):totable())
    assert.same({ 0, 1 }, { layer.running_mean[1], layer.running_var[1] })
  end)

  it("evaluates an image that is not in a batch", function()
    local layer = nn.SpatialBatchNormalization(2, 0, 1, false)
    layer.running_mean[2] = 1
    layer:evaluate()
    assert.same({ { { 1 } }, { { 0 } } }, layer:forward(torch.ones(2, 1, 1)):totable())
  end)

  it("reads the running_std of old files", function()
    local layer = nn.BatchNormalization(1, 1)
    layer.running_var, layer.running_std = nil, T({ 0.5 })
    assert.same({ 3 }, layer:clone().running_var:totable())
  end)
end)
