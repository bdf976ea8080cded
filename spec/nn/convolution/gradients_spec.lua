local gradients = require("spec.support.gradients")
local nn = require("nn")
local torch = require("torch")

local SEQUENCES, IMAGES, VOLUME = { 2, 7, 3 }, { 2, 2, 5, 6 }, { 2, 4, 5, 4 }

local cases = {}
for code, input in pairs({
  ["SpatialConvolution(2, 3, 3, 2, 2, 1, 1, 0)"] = IMAGES,
  ["SpatialConvolution(2, 3, 3, 3):noBias()"] = { 2, 4, 5 },
  ["SpatialConvolutionMM(2, 3, 2, 3)"] = IMAGES,
  ["SpatialDilatedConvolution(2, 2, 2, 2, 1, 2, 1, 1, 3, 2)"] = IMAGES,
  ["SpatialFullConvolution(2, 3, 3, 2, 2, 3, 1, 0, 1, 2)"] = { 2, 2, 3, 2 },
  ["VolumetricConvolution(2, 2, 2, 3, 2, 1, 2, 2, 1, 1, 0)"] = VOLUME,
  ["VolumetricDilatedConvolution(2, 1, 2, 2, 2, 1, 1, 1, 0, 0, 0, 2, 1, 3)"] = VOLUME,
  ["VolumetricFullConvolution(2, 1, 2, 2, 3, 2, 1, 2, 0, 0, 1, 1)"] = { 2, 2, 2, 3 },
  ["TemporalConvolution(3, 2, 3, 2)"] = SEQUENCES,
  ["TemporalRowConvolution(3, 2)"] = SEQUENCES,
  ["TemporalRowConvolution(7, 2, 1, true)"] = SEQUENCES,
  ["TemporalSubSampling(3, 3, 2)"] = SEQUENCES,
  ["SpatialSubSampling(2, 3, 2, 2, 1)"] = IMAGES,
  ["SpatialDepthWiseConvolution(2, 3, 3, 2, 1, 2, 1, 0)"] = IMAGES,
  ["SpatialConvolutionMap(nn.tables.random(2, 3, 1), 2, 3)"] = IMAGES,
  ["SpatialFullConvolutionMap(nn.tables.full(2, 3), 2, 3, 2, 1)"] = { 2, 3, 2 },
  ["SpatialConvolutionLocal(2, 2, 6, 5, 3, 2, 2, 2, 1, 0)"] = IMAGES,
  ["SpatialMaxPooling(3, 2, 2, 2, 1, 0):ceil()"] = IMAGES,
  ["SpatialDilatedMaxPooling(2, 2, 1, 1, 0, 0, 3, 2)"] = IMAGES,
  ["VolumetricMaxPooling(2, 2, 3, 1, 2, 2)"] = VOLUME,
  ["VolumetricDilatedMaxPooling(2, 2, 2, 1, 1, 1, 0, 0, 0, 2, 1, 3)"] = VOLUME,
  ["TemporalMaxPooling(3, 2)"] = SEQUENCES,
  ["TemporalDynamicKMaxPooling(2, 0.5)"] = SEQUENCES,
  ["SpatialAveragePooling(3, 3, 2, 2, 1, 1):ceil():setCountExcludePad()"] = IMAGES,
  ["VolumetricAveragePooling(2, 2, 3)"] = VOLUME,
  ["SpatialAdaptiveMaxPooling(4, 3)"] = IMAGES,
  ["SpatialAdaptiveAveragePooling(4, 3)"] = IMAGES,
  ["SpatialLPPooling(2, 2, 2, 2)"] = IMAGES,
  ["SpatialFractionalMaxPooling(2, 2, 0.6, 0.7)"] = IMAGES,
  ["VolumetricFractionalMaxPooling(2, 2, 2, 2, 3, 2)"] = VOLUME,
  ["SpatialZeroPadding(2, -1, -2, 1)"] = IMAGES,
  ["SpatialReflectionPadding(3, -1, 1, 4)"] = IMAGES,
  ["SpatialReplicationPadding(-2, 3, 1, 0)"] = IMAGES,
  ["VolumetricReplicationPadding(1, 0, -1, 2, 0, 1)"] = VOLUME,
  ["SpatialUpSamplingNearest(3)"] = { 2, 2, 3 },
  ["SpatialUpSamplingBilinear({ oheight = 7, owidth = 4 })"] = IMAGES,
  ["UpSampling(2, 'linear')"] = { 1, 2, 2, 3, 2 },
  ["SpatialCrossMapLRN(3, 0.5, 0.6, 2)"] = { 2, 5, 2, 2 },
  ["SpatialCrossMapLRN(4, 0.5)"] = { 5, 2, 2 },
  ["SpatialSubtractiveNormalization(2, torch.Tensor({ 1, 3, 2 }))"] = IMAGES,
  ["SpatialDivisiveNormalization(2, torch.ones(3, 5), 1.2)"] = IMAGES,
  ["SpatialContrastiveNormalization(2, torch.ones(3, 3))"] = IMAGES,
}) do
  local build = assert(loadstring("local nn, torch = ... return nn." .. code))
  local function module()
    return build(nn, torch)
  end
  cases[#cases + 1] = { code, module, input }
end

for name, input in pairs({ Spatial = IMAGES, Volumetric = VOLUME }) do
  local function pair()
    local pooling = nn[name .. "MaxPooling"](2, 2, 2, 2)
    return nn.Sequential():add(pooling):add(nn[name .. "MaxUnpooling"](pooling))
  end
  cases[#cases + 1] = { name .. "MaxUnpooling", pair, input }
end

gradients.describe(cases)
