local gradients = require("spec.support.gradients")

local IMAGES = { 2, 2, 5, 6 }

local cases = gradients.of_calls({
  ["SpatialCrossMapLRN(3, 0.5, 0.6, 2)"] = { 2, 5, 2, 2 },
  ["SpatialCrossMapLRN(4, 0.5)"] = { 5, 2, 2 },
  ["SpatialSubtractiveNormalization(2, torch.Tensor({ 1, 3, 2 }))"] = IMAGES,
  ["SpatialDivisiveNormalization(2, torch.ones(3, 5), 1.2)"] = IMAGES,
  ["SpatialContrastiveNormalization(2, torch.ones(3, 3))"] = IMAGES,
})

gradients.describe(cases)
