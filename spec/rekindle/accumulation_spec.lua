local files = require("spec.support.files")
local gpu = require("spec.support.gpu")
local lora = require("rekindle.lora")
local nn = require("nn")
local torch = require("torch")
local trainer = require("rekindle.trainer")
local training = require("spec.support.training")

describe("trainer.fit with accumulate", function()
  local folder

  files.scratch(function(scratch)
    folder = scratch
  end)

  for name, vary in pairs(training.ACCUMULATED) do
    it("takes the steps of one large batch, with " .. name, function()
      local whole = training.outcome(vary(training.options({ batchSize = 12 }, true)))
      local parts = vary(training.options({ batchSize = 4, accumulate = 3 }, true))
      assert.near(0, training.gap(whole, training.outcome(parts)), 1e-10)
    end)
  end

  it("gives its first pass no effect on dropout or running statistics", function()
    local single = training.outcome(training.options({ accumulate = 2 }))
    local criterion = nn.MultiCriterion():add(nn.CrossEntropyCriterion())
    local twice = training.outcome(training.options({ accumulate = 2, criterion = criterion }))
    assert.near(0, training.gap(single, twice), 1e-6)
  end)

  it("resumes exactly, with frozen weights and scheduled parameter groups", function()
    local function options(changes)
      local given = training.options(changes)
      given.accumulate, given.checkpointSteps = 3, 1
      given.config.parameterGroups = { { given.model:get(2), learningRate = 0.1 } }
      given.model:freeze("1")
      return given
    end
    local function stop(at)
      if at.step == 5 then error("stopped") end
    end
    files.refuses("stopped", trainer.fit, options({ folder = folder, onStep = stop }))
    local resumed = training.outcome(options({ folder = folder }))
    assert.same(training.outcome(options()), resumed)
    local thawed = options({ folder = folder })
    thawed.model:unfreeze()
    files.refuses("its frozen is parameters 1-2", trainer.fit, thawed)
  end)

  it("scales the rate of a group by the schedule", function()
    local options = training.options({
      schedule = function()
        return 0
      end,
    }, true)
    options.config.parameterGroups = { { "bias", learningRate = 0.1 } }
    local before = options.model:getParameters():clone()
    trainer.fit(options)
    assert.is_true(torch.equal(before, (options.model:getParameters())))
  end)

  it("refuses a layer that needs the gradient of the whole batch", function()
    local options = training.options({ accumulate = 2 })
    options.model:add(nn.ClipGradient(1, "norm"))
    files.refuses("nn.ClipGradient needs the whole batch", trainer.fit, options)
  end)
end)

gpu.describe("trainer.fit with accumulate", function()
  it("trains adapters in groups as the CPU does in whole batches", function()
    local function outcome(type, changes)
      local options = training.options(changes, true)
      lora.add(options.model):type(type)
      options.criterion:type(type)
      options.config.parameterGroups = { { "lora_B", learningRate = 0.01 } }
      return training.outcome(options)
    end
    local parts = outcome("torch.CudaTensor", { batchSize = 4, accumulate = 3 })
    assert.near(0, training.gap(outcome("torch.FloatTensor", { batchSize = 12 }), parts), 1e-3)
  end)
end)
