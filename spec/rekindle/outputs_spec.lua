local data = require("rekindle.data")
local files = require("spec.support.files")
local heads = require("spec.support.heads")
local nn = require("nn")
local tablex = require("pl.tablex")
local torch = require("torch")
local trainer = require("rekindle.trainer")

local function refusal(changes)
  return select(2, pcall(trainer.fit, heads(changes)))
end

describe("inputs and outputs by name", function()
  local folder

  files.scratch(function(scratch)
    folder = scratch
  end)

  it("reports each output's loss before its weight, as if the set were one batch", function()
    local options = heads({ config = { learningRate = 0 }, shuffle = false })
    local record = trainer.fit(options)[1]

    for input, target in options.train:batches({ size = 100 }):epoch() do
      local output = options.model:forward(input)
      local class = nn.CrossEntropyCriterion():forward(output.class, target.class)
      local size = nn.MSECriterion():forward(output.size, target.size)
      local right = select(2, output.class:max(2)):view(-1):eq(target.class:long()):sum()
      assert.near(class + 0.5 * size, record.loss, 1e-12)
      assert.near(class, record["class.loss"], 1e-12)
      assert.near(size, record["size.loss"], 1e-12)
      assert.near(size, record["size.validation"], 1e-12)
      assert.near(right / 21, record["class.accuracy"], 1e-12)
      assert.near((output.size - target.size):abs():mean(), record["size.error"], 1e-12)
    end
  end)

  it("reports an output whose weight is 0, in evaluate too", function()
    local criterion = nn.ParallelCriterion({ a = { nn.MSECriterion(), 0 }, b = nn.AbsCriterion() })
    local ones = torch.ones(2, 1)
    local set = data.tensors({ a = ones * 3, b = ones * 5 }, { a = ones, b = ones })
    assert.same(
      { loss = 4, ["a.loss"] = 4, ["b.loss"] = 4 },
      trainer.evaluate({ model = nn.Identity(), criterion = criterion, data = set })
    )
  end)

  it("gives each loss of a criterion that serves two outputs", function()
    local mse, one = nn.MSECriterion(), torch.ones(1)
    local criterion = nn.ParallelCriterion({ a = { mse, 2 }, b = mse })
    assert.equal(2 * 4 + 9, criterion:forward({ a = one * 3, b = one * 4 }, { a = one, b = one }))
    assert.same({ a = 4, b = 9 }, criterion:losses())
  end)

  it("logs and plots every figure, and can watch any", function()
    trainer.fit(heads({ folder = folder, minimize = "size.validation", workers = 1 }))
    assert.equal(
      "epoch,step,seconds,rate,loss,validation,class.loss,class.validation,size.loss,"
        .. "size.validation,class.accuracy,size.error",
      files.read(folder .. "/log.csv"):match("[^\n]*")
    )
    assert.matches("size.training", files.read(folder .. "/loss.svg"), 1, true)
    assert.matches("class.accuracy", files.read(folder .. "/metrics.svg"), 1, true)
  end)

  it("keeps each output's loss across a resume within an epoch", function()
    local whole = trainer.fit(heads())[1]
    local function stop(at)
      assert(at.step < 3 and at["size.loss"])
    end
    assert.is_false(
      (pcall(trainer.fit, heads({ folder = folder, checkpointSteps = 1, onStep = stop })))
    )
    local resumed = trainer.fit(heads({ folder = folder }))[1]
    whole.seconds, resumed.seconds = nil, nil
    assert.same(whole, resumed)
  end)

  it("measures outputs by position", function()
    local set = data.tensors({ torch.eye(2), torch.eye(2) }, torch.Tensor({ 1, 1 }))
    local criteria = { nn.CrossEntropyCriterion(), nn.CrossEntropyCriterion() }
    local results = trainer.evaluate({
      model = nn.Identity(),
      criterion = nn.ParallelCriterion(criteria, true),
      data = set,
      metrics = { [2] = { accuracy = trainer.accuracy } },
    })
    assert.equal(0.5, results["2.accuracy"])
  end)

  it("transforms an input by its name", function()
    local set = data.tensors({ a = torch.ones(1, 1), b = torch.ones(1, 1) })
    local input = set:map({ b = data.normalize(3, 2) }):get(1)
    assert.same({ a = { 1 }, b = { -1 } }, tablex.map(torch.totable, input))
    local misspelt = set:map({ c = data.flip() })
    assert.matches("for the input 'c'", select(2, pcall(misspelt.get, misspelt, 1)))
  end)

  it("names what is misspelt, by the first step", function()
    assert.matches("it measures loss, validation, class.loss", refusal({ minimize = "box.loss" }))
    assert.matches("accuracy is of one output", refusal({ metrics = { a = trainer.accuracy } }))
    assert.matches("uses the name 'size.loss'", refusal({ metrics = { size = { loss = print } } }))
    assert.matches(
      "for the output 'box'",
      refusal({ metrics = { box = { e = print } }, onStep = error })
    )
    local train = heads().train:map(function(input, target)
      return input, { class = target.class, sise = target.size }
    end)
    assert.matches('for the output and the target "size"', refusal({ train = train }))
  end)
end)
