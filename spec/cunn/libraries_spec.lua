-- Which layers go to cuDNN, as its own log shows. kernels_spec compares their results.
local gpu = require("spec.support.gpu")

local NORM = { "BatchNormalizationForwardTraining", "BatchNormalizationBackward" }
local POOLING = { "PoolingForward", "PoolingBackward" }

local PROGRAM = [[
local function pass(layer, ...)
  local input = torch.randn(...):cuda()
  layer:cuda():backward(input, layer:forward(input))
  return layer, input
end
%s
cutorch.synchronize()
]]

---The passes of batch normalisation and pooling that cuDNN is asked for while `source` runs.
local function calls(source)
  local logging = "CUDNN_LOGLEVEL_DBG=3 CUDNN_LOGDEST_DBG=stdout"
  local log, status = gpu.run(PROGRAM:format(source), logging)
  assert.equal(0, status, log)
  local names = {}
  for name in log:gmatch("function cudnn(%w+)%(%) called") do
    if name:find("^BatchNormalization") or name:find("^Pooling") then names[#names + 1] = name end
  end
  return names
end

gpu.describe("cuDNN", function()
  it("normalises batches in training, with or without parameters", function()
    assert.same(NORM, calls("pass(nn.SpatialBatchNormalization(3), 2, 3, 4, 5)"))
    assert.same(NORM, calls("pass(nn.SpatialBatchNormalization(3, nil, nil, false), 4, 3, 2, 1)"))
  end)

  it("averages images and volumes", function()
    assert.same(POOLING, calls("pass(nn.SpatialAveragePooling(3, 3, 2, 2, 1, 1), 2, 3, 6, 8)"))
    assert.same(POOLING, calls("pass(nn.VolumetricAveragePooling(2, 2, 2), 2, 4, 4, 4)"))
  end)

  it(
    "is not asked for a normalisation whose contract it cannot keep, or for one of rows",
    function()
      local source = [[
      local evaluated = nn.SpatialBatchNormalization(3)
      evaluated:evaluate()
      pass(evaluated, 4, 3, 2, 2)
      pass(nn.SpatialBatchNormalization(3, 0), 4, 3, 2, 2)
      pass(nn.SpatialBatchNormalization(1), 65536, 1, 1, 2)
      pass(nn.BatchNormalization(3), 4, 3)
    ]]
      assert.same({}, calls(source))
    end
  )

  it("is not asked for maxima, or for windows that adapt or hang over", function()
    local source = [[
      pass(nn.SpatialMaxPooling(2, 2), 2, 4, 4)
      pass(nn.SpatialAdaptiveAveragePooling(2, 2), 2, 4, 4)
      pass(nn.SpatialAveragePooling(2, 2, 2, 2):ceil(), 2, 5, 5)
    ]]
    assert.same({}, calls(source))
  end)
end, "plugin")
