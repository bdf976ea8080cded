local gradients = require("spec.support.gradients")
local nn = require("nn")
local torch = require("torch")

local cases = {}

-- A class with these arguments, on each of the inputs.
local function add(name, arguments, ...)
  for i, input in ipairs({ ... }) do
    local function build()
      return nn[name](unpack(arguments))
    end
    table.insert(
      cases,
      { ("%s, case %d"):format(name, #cases + i), build, input, tolerance = 1e-5 }
    )
  end
end

local VECTORS, BATCHES = { { 3 }, { 3 } }, { { 2, 3 }, { 2, 3 } }

add("DotProduct", {}, VECTORS, BATCHES)
add("CosineDistance", {}, VECTORS, BATCHES)
for _, p in ipairs({ 1, 1.5, 2, 3, math.huge }) do
  add("PairwiseDistance", { p }, VECTORS, BATCHES)
  add("Normalize", { p }, { 4 }, { 2, 4 })
end
add("MM", {}, { { 2, 3 }, { 3, 4 } }, { { 2, 1, 3 }, { 2, 3, 4 } })
add("MM", { true }, { { 3, 2 }, { 3, 4 } }, { { 2, 3, 2 }, { 2, 3, 4 } })
add("MM", { false, true }, { { 2, 3 }, { 4, 3 } })
add("MM", { true, true }, { { 2, 3, 2 }, { 2, 4, 3 } })
add("MV", {}, { { 2, 3 }, { 3 } }, { { 2, 4, 3 }, { 2, 3 } })
add("MV", { true }, { { 3, 2 }, { 3 } }, { { 2, 3, 4 }, { 2, 3 } })
add("Bilinear", { 3, 4, 2 }, { { 2, 3 }, { 2, 4 } })
add("Bilinear", { 3, 4, 2, false }, { { 1, 3 }, { 1, 4 } })
for _, name in ipairs({ "Cosine", "Euclidean", "WeightedEuclidean", "LinearWeightNorm" }) do
  add(name, { 3, 4 }, { 3 }, { 2, 3 })
end
add("LinearWeightNorm", { 3, 4, false }, { 2, 3 })
add("MixtureTable", {}, { { 2 }, VECTORS }, { { 2, 2 }, BATCHES }, { { 2, 3 }, { 2, 3, 4 } })
add("MixtureTable", { 3 }, { { 2, 4 }, { 2, 3, 4 } }, { { 4 }, { 2, 3, 4 } })
add("FeatureLPPooling", { 3, 2, 2 }, { 7 }, { 6, 2 })
add("FeatureLPPooling", { 2, 1, 4, true }, { 2, 4, 2, 2 })
add("Maxout", { 3, 2, 3 }, { 2, 3 })
add("LayerNormalization", { 4 }, { 4 }, { 2, 4 })
add("L1Penalty", { 0 }, { 2, 3 })
add("PartialLinear", { 3, 4, false }, { 2, 3 })

local function partial()
  local module = nn.PartialLinear(3, 5)
  module:setPartition(torch.LongTensor({ 4, 1 }))
  return module
end

local function normalized_linear()
  return nn.WeightNorm(nn.Linear(3, 4))
end

local function normalized_convolution()
  return nn.WeightNorm(nn.SpatialConvolution(2, 3, 2, 2), 2)
end

local function sparse_linear()
  return nn.SparseLinear(5, 2)
end

local function sparse_batch()
  return { torch.Tensor({ { 1, 0.5 }, { 4, -2 } }), torch.Tensor({ { 4, 3 } }) }
end

gradients.describe(cases)
gradients.describe({
  { "PartialLinear with a partition", partial, { 2, 3 } },
  { "WeightNorm", normalized_linear, { 2, 3 } },
  { "WeightNorm along another dimension", normalized_convolution, { 2, 3, 3 } },
})

describe("nn.SparseJacobian", function()
  it("agrees with the gradients of SparseLinear", function()
    local module, input = sparse_linear(), sparse_batch()[1]
    local checks = nn.SparseJacobian
    assert.near(
      0,
      checks.testJacobianParameters(module, input, module.weight, module.gradWeight),
      1e-6
    )
    assert.near(0, checks.testJacobianUpdateParameters(module, input, module.bias), 1e-6)
    assert.same({ 1, 4 }, input:select(2, 1):totable())
  end)
end)
