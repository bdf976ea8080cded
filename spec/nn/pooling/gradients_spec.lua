local gradients = require("spec.support.gradients")
local nn = require("nn")

local SEQUENCES, IMAGES, VOLUME = { 2, 7, 3 }, { 2, 2, 5, 6 }, { 2, 4, 5, 4 }

local cases = gradients.of_calls({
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
})

for name, input in pairs({ Spatial = IMAGES, Volumetric = VOLUME }) do
  local function pair()
    local pooling = nn[name .. "MaxPooling"](2, 2, 2, 2)
    return nn.Sequential():add(pooling):add(nn[name .. "MaxUnpooling"](pooling))
  end
  cases[#cases + 1] = { name .. "MaxUnpooling", pair, input }
end

gradients.describe(cases)
