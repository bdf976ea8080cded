local gradients = require("spec.support.gradients")

local SEQUENCES, IMAGES, VOLUME = { 2, 7, 3 }, { 2, 2, 5, 6 }, { 2, 4, 5, 4 }

local cases = gradients.of_calls({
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
})

gradients.describe(cases)
