local modules = require("spec.support.modules")
local nn = require("nn")
local torch = require("torch")

local chain, refuses = modules.chain, modules.refuses

local function sequences(...)
  local list = {}
  for i, length in ipairs({ ... }) do
    list[i] = torch.randn(length, 2)
  end
  return list
end

-- A padded batch whose padding would spoil anything that read it.
local function poisoned(list)
  local batch = nn.packSequences(list)
  batch[2]:fillPadding(batch[1], 0 / 0)
  return batch
end

local function assert_close(expected, actual)
  assert.same(expected:size():totable(), actual:size():totable())
  assert.near(0, (expected - actual):abs():sum(), 1e-10)
end

local function graph()
  local stem, sum = nn.Framewise(nn.Linear(2, 4)), nn.Framewise(nn.CAddTable())
  local head, dag = nn.Framewise(nn.Linear(2, 3)), nn.DAG()
  dag:connect(stem, nn.Reverse(1), nn.StackFrames(2), nn.Framewise(nn.Linear(8, 8)))
  dag:connect(dag:get(4), nn.UnstackFrames(2), sum)
  dag:connect(stem, sum, nn.Pad(1, 1, 1, "edge"), nn.Slice(1, 2, -1, 2), nn.Slice(3, 2, 3), head)
  return dag:setInput(stem):setOutput(head)
end

describe("a padded batch", function()
  before_each(function()
    torch.manualSeed(1)
  end)

  it("is packed from a list, and unpacked again", function()
    local list = { torch.Tensor({ 1, 2 }), torch.Tensor({ 3 }) }
    local batch = nn.packSequences(list)
    assert.same({ { 1, 3 }, { 2, 0 } }, batch[1]:totable())
    assert.same({ 2, 1 }, batch[2].lengths)
    assert.same({ 3 }, nn.unpackSequences(batch)[2]:totable())
  end)

  it("gives the outputs and gradients of its sequences run one by one", function()
    local net, list = graph(), sequences(5, 2, 7, 1)
    local _, slopes = net:getParameters()
    local batch = poisoned(list)
    local outputs = nn.unpackSequences(net:forward(batch))
    local gradInput = net:backward(batch, poisoned(outputs))
    assert.equal(0, gradInput[1][7][1]:abs():sum())
    local gradients, together = nn.unpackSequences(gradInput), slopes:clone()
    slopes:zero()
    for s, sequence in ipairs(list) do
      local single = nn.packSequences({ sequence })
      local output = net:forward(single)
      assert_close(output[1]:select(2, 1), outputs[s])
      assert_close(net:backward(single, output)[1]:select(2, 1), gradients[s])
    end
    assert_close(slopes, together)
  end)

  it("keeps its padding out of statistics and losses", function()
    local list, norm = sequences(3, 1), nn.BatchNormalization(2, nil, 1)
    local frames = torch.cat(list, 1)
    nn.Framewise(norm):forward(poisoned(list))
    assert_close(frames:mean(1)[1], norm.running_mean)
    assert_close(list[2][1], nn.Reduce("mean", 1):forward(poisoned(list))[2])
    assert_close(frames:max(1)[1], nn.Reduce("max", { 1, 2 }):forward(poisoned(list)))
    local probe = nn.Probe("", 0)
    probe:forward(poisoned(list))
    assert.near(frames:mean(), probe.activations.mean, 1e-12)

    local criterion, plain =
      nn.FramewiseCriterion(nn.CrossEntropyCriterion()), nn.CrossEntropyCriterion()
    local targets = torch.LongTensor({ { 1, 2 }, { 2, 0 }, { 1, 0 } })
    local loss, gradient =
      criterion:forward(poisoned(list), targets), criterion:backward(poisoned(list), targets)
    local classes = torch.LongTensor({ 1, 2, 1, 2 })
    local expected, slopes = plain:forward(frames, classes), plain:backward(frames, classes)
    assert.near(expected, loss, 1e-12)
    assert_close(slopes, torch.cat(nn.unpackSequences(gradient), 1))
    assert.equal(0, gradient[1][3][2]:abs():sum())
  end)

  it("has its frames stacked earliest first, and unstacked to the same lengths", function()
    local list = { torch.Tensor({ { 1, 2 }, { 3, 4 }, { 5, 6 } }), torch.Tensor({ { 7, 8 } }) }
    local stacked = nn.StackFrames(2):forward(poisoned(list))
    assert.same({ { 1, 2, 3, 4 }, { 7, 8, 0, 0 } }, stacked[1][1]:totable())
    assert.same({ 2, 1 }, stacked[2].lengths)
    local restored = nn.UnstackFrames(2):forward(stacked)
    assert.same(nn.packSequences(list)[1]:totable(), restored[1]:totable())
    assert.same({ 3, 1 }, restored[2].lengths)
    assert.same({ 8, 4 }, nn.UnstackFrames(4):forward(stacked)[2].lengths)
  end)

  it("is reversed and sliced within each length", function()
    local batch = poisoned({ torch.Tensor({ 1, 2, 3 }), torch.Tensor({ 4, 5 }) })
    assert.same({ { 3, 5 }, { 2, 4 }, { 1, 0 } }, nn.Reverse(1):forward(batch)[1]:totable())
    assert.same({ { 3, 5 } }, nn.Slice(1, -1, -1):forward(batch)[1]:totable())
    assert.same({ 2, 1 }, nn.Slice(1, 2):forward(batch)[2].lengths)
  end)

  it("lends its layout to a tensor that fits", function()
    local batch = nn.packSequences(sequences(2, 1))
    local output = nn.ReconcileLayout():forward({ torch.ones(2, 2), batch })
    assert.same({ { 1, 1 }, { 1, 0 } }, output[1]:totable())
    assert.equal(batch[2], output[2])
  end)

  it("has a shape, and survives saving", function()
    local shape = chain(nn.StackFrames(2)):outputShape({ { 5, 2, 3 }, nn.SequenceLayout({ 5, 2 }) })
    assert.same({ 3, 2, 6 }, shape[1])
    assert.same({ 3, 1 }, torch.deserialize(torch.serialize(shape[2])).lengths)
  end)

  it("is refused where it does not fit", function()
    local a, b = nn.packSequences(sequences(2, 1)), nn.packSequences(sequences(1, 2))
    for message, case in pairs({
      ["input 1 has lengths 2, 1 of 2, but input 2 has lengths 1, 2"] = {
        nn.ReconcileLayout(),
        { a, b },
      },
      ["input 1 has lengths 3, 3 of 3"] = { nn.ReconcileLayout(), { torch.ones(3, 2), b } },
      ["the layouts disagree"] = { nn.Framewise(nn.CAddTable()), { a, b } },
      ["2x2 frames, as in the layout"] = { nn.Reverse(1), { torch.ones(3, 2), a[2] } },
      ["out of range for a size of 1"] = { nn.Slice(1, 2), a },
      ["cannot be regrouped"] = { nn.FlattenDimensions(1, 2), a },
      ["a multiple of 3 steps"] = { nn.StackFrames(3), a[1] },
      ["in sequence 2"] = { nn.PackSequences(), { torch.ones(2, 2), torch.ones(2, 3) } },
      ["sequence 1 is empty"] = { nn.PackSequences(), { torch.Tensor() } },
    }) do
      refuses(function()
        case[1]:forward(case[2])
      end, message)
    end
  end)
end)
