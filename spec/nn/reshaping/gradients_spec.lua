local gpu = require("spec.support.gpu")
local gradients = require("spec.support.gradients")
local nn = require("nn")
local torch = require("torch")

local cases = {}

-- Adds a case for each expression, which is also its name.
local function each(name, input, codes)
  for _, code in ipairs(codes) do
    local build = assert(loadstring("return " .. code))
    setfenv(build, nn)
    table.insert(cases, { code .. " on " .. name, build, input })
  end
end

local function block()
  return torch.randn(4, 3, 6)
end

local function batch()
  return { torch.randn(5, 3, 4), nn.SequenceLayout({ 4, 2, 3 }, 5) }
end

local function list(...)
  local sizes = { ... }
  return function()
    local tensors = {}
    for i, size in ipairs(sizes) do
      tensors[i] = torch.rand(unpack(size)):add(0.5)
    end
    return tensors
  end
end

-- stylua: ignore start
for name, input in pairs({ ["a tensor"] = block, ["a padded batch"] = batch }) do
  each(name, input, {
    "ReshapeDimension(3, { 2, -1 })", "SplitDimension(-1, 2)", "Unfold(3, 3)", "Unfold(-1, 2, 2)",
    "Unfold(3, 3, 2)", "Slice(1, 2, -1)", "Slice(3, -4, -1, 2)", "Slice(1, -1, 1, -2)",
    "Downsample(1, 2, 2)", "Reverse(1)", "Reverse(-1)", "Repeat(1, 2)", "Repeat(3, 3)",
    "Pad(1, 1, 2, 'constant', 7)", "Pad(1, 2, 0, 'edge')", "Pad(1, 1, 1, 'reflect')",
    "Pad(3, 0, 2, 'constant', 7)", "Pad(3, 3, 2, 'reflect')", "Reduce('sum', { 3, 1 })",
    "Reduce('mean', 1)", "Reduce('mean', { 1, 2 }, true)", "Reduce('mean', -1)",
    "Reduce('max', { 1, 3 })", "Reduce('min', 3, true)", "Reduce('argmax', 1)", "Reduce('any', 3)",
    "Reduce('all', { 1, 2, 3 })", "TopK(2)", "TopK(2, 1, true)", "TopK(3, { 1, 3 })",
    "StackFrames(2)", "UnstackFrames(2)", "UnpackSequences()", "Framewise(Tanh())",
    "Framewise(Sequential():add(Linear(nil, 2)):add(BatchNormalization(2)))",
    "Framewise(ConcatTable():add(Tanh()):add(Sum(2)))",
    "Sequential():add(StackFrames(2)):add(Framewise(Tanh())):add(UnstackFrames(2))",
  })
end
each("a tensor", block, {
  "ReshapeDimension({ 1, 2 }, { 2, -1, 3 })", "FlattenDimensions(-2, 2)", "Permute(3, 1, -2)",
  "Sequential():add(Permute(2, 1, 3)):add(FlattenDimensions(1, 2)):add(ReLU(true))",
  "Unfold(1, 2)", "Repeat(2, 2)", "Reduce('sum', 2)", "ClipGradient(100, 'norm')", "Probe('', 0)",
  "LearningRateFactor(Bottle(Linear(6, 2)), 1)",
})
each("tensors to broadcast", list({ 3 }, { 2, 1, 3 }, { 2, 4, 3 }, { 24 }), {
  "CAddTable()", "CAddTable(true)", "CMulTable()", "CMaxTable()", "CMinTable()",
})
each("a matrix and a column", list({ 2, 3 }, { 2, 1 }), {
  "CSubTable()", "CDivTable()", "CAddTable(true)",
})
each("a row and a matrix", list({ 3 }, { 2, 3 }), { "CSubTable()", "CDivTable()" })
each("matrices", list({ 2, 3 }, { 2, 3 }), { "StackTable(1)", "StackTable(-1)" })
each("sequences", list({ 2, 3 }, { 4, 3 }), { "PackSequences()" })
-- stylua: ignore end
each("positions", function()
  return { torch.randn(2, 3), torch.LongTensor({ { 3, 3 }, { 1, 2 } }) }
end, { "Gather(2)" })
each("a mask", function()
  return { torch.ByteTensor({ { 1 }, { 0 } }), torch.randn(3), torch.randn(4, 2, 1) }
end, { "Where()" })
each("a tensor and a padded batch", function()
  return { torch.randn(5, 3, 4), batch() }
end, { "ReconcileLayout()", "Framewise(CMulTable())" })

gradients.describe(cases)

local function tensors_in(value, found)
  if torch.isTensor(value) then table.insert(found, value) end
  for _, item in ipairs(torch.type(value) == "table" and value or {}) do
    tensors_in(item, found)
  end
  return found
end

gpu.describe("the reshaping layers", function()
  for _, case in ipairs(cases) do
    it("work as on the CPU: " .. case[1], function()
      local results = {}
      for i, type in ipairs({ "torch.FloatTensor", "torch.CudaTensor" }) do
        torch.manualSeed(1)
        local module = case[2]():type(type)
        local input = nn.utils.recursiveType(case[3](), type)
        local output = module:forward(input)
        results[i] = tensors_in({ output, module:backward(input, output) }, {})
      end
      gpu.agree(results[1], results[2], 1e-4)
    end)
  end
end)
