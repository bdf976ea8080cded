local gpu = require("spec.support.gpu")
local nn = require("nn")
local torch = require("torch")

-- Two steps of training, and what they leave.
local function train(module, input)
  for _ = 1, 2 do
    module:zeroGradParameters()
    module:backward(input, module:forward(input):clone():fill(0.5))
    module:updateParameters(0.1)
  end
  return module:forward(input), module.gradInput, (module:parameters())
end

local function plain(x)
  return x
end

local function pair(x)
  return { x, x:clone():cos() }
end

local function keyed(x)
  return { torch.LongTensor({ 1, 3, 3, 2 }), x[1], torch.LongTensor({ 3, 1 }) }
end

local function entries(x)
  return { x.new({ { 1, 0.5 }, { 3, 2 } }), x.new({ { 3, -1 } }) }
end

gpu.describe("the less common modules", function()
  for _, case in ipairs({
    { "Normalize", { math.huge }, plain },
    { "PairwiseDistance", { math.huge }, pair },
    { "FeatureLPPooling", { 2, 1, 2 }, plain },
    { "WeightedEuclidean", { 4, 2 }, plain },
    { "LinearWeightNorm", { 4, 2 }, plain },
    { "PartialLinear", { 4, 2 }, plain },
    { "Kmeans", { 2, 4 }, plain },
    { "Bilinear", { 4, 4, 2 }, pair },
    { "SparseLinear", { 4, 2, true }, entries },
    { "IndexLinear", { 4, 2, true }, keyed },
    { "IndexLinear", { 4, 2, false, 0, false, false, true }, keyed },
  }) do
    it(("train as on the CPU: %s of %d arguments"):format(case[1], #case[2]), function()
      local module = nn[case[1]](unpack(case[2])):float()
      gpu.compare(function(x)
        return train(module:clone():type(x:type()), case[3](x))
      end, torch.randn(3, 4))
    end)
  end
end)
