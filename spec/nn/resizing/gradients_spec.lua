local gradients = require("spec.support.gradients")

local IMAGES, VOLUME = { 2, 2, 5, 6 }, { 2, 4, 5, 4 }

local cases = gradients.of_calls({
  ["SpatialZeroPadding(2, -1, -2, 1)"] = IMAGES,
  ["SpatialReflectionPadding(3, -1, 1, 4)"] = IMAGES,
  ["SpatialReplicationPadding(-2, 3, 1, 0)"] = IMAGES,
  ["VolumetricReplicationPadding(1, 0, -1, 2, 0, 1)"] = VOLUME,
  ["SpatialUpSamplingNearest(3)"] = { 2, 2, 3 },
  ["SpatialUpSamplingBilinear({ oheight = 7, owidth = 4 })"] = IMAGES,
  ["UpSampling(2, 'linear')"] = { 1, 2, 2, 3, 2 },
})

gradients.describe(cases)
