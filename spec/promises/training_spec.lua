-- What training runs have saved, which every later version must open and go on from.
local data = require("rekindle.data")
local files = require("spec.support.files")
local nn = require("nn")
local optim = require("optim")
local torch = require("torch")
local training = require("spec.support.training")

local SAMPLES = "spec/promises/samples/"

describe("the saved sample", function()
  local folder

  files.scratch(function(scratch)
    folder = scratch
  end)

  for _, name in ipairs({ "checkpoint_1.t7", "checkpoint_2.t7" }) do
    it(name .. " resumes its run after step 4", function()
      local function options(place)
        local model = nn.Sequential():add(nn.Linear(1, 2)):add(nn.BatchNormalization(2))
        model:add(nn.Dropout(0.25)):add(nn.Sum(2)):getParameters():range(1, 8):div(8)
        torch.manualSeed(1)
        return {
          model = model,
          criterion = nn.MSECriterion(),
          train = data.tensors(torch.range(1, 12):view(12, 1), torch.range(1, 12):sqrt()),
          batchSize = 4,
          epochs = 3,
          patience = 3,
          folder = place,
          quiet = true,
        }
      end
      files.write(folder .. "/checkpoint.t7", files.read(SAMPLES .. name))
      local resumed, first_step = options(folder), nil
      resumed.onStep = function(at)
        first_step = first_step or at.step
      end
      local outcome = training.outcome(resumed)
      assert.equal(5, first_step)
      -- The saved records lack the default rate, so only their own fields are compared.
      assert.near(0, training.gap(outcome, training.outcome(options())), 1e-9)
    end)
  end

  for name, case in pairs(torch.load(SAMPLES .. "optim.t7", { safe = true })) do
    it("optim.t7 has a state from which " .. name .. " takes the step that it took", function()
      optim[name](function(x)
        return torch.pow(x, 4):sum(), torch.pow(x, 3):mul(4)
      end, case.x, case.state)
      assert.near(0, case.x:dist(case.next), 1e-12)
    end)
  end

  it("logger.log is a table for data.csv", function()
    local log = data.csv(SAMPLES .. "logger.log")
    assert.same({ "train loss", "test loss" }, log.columns)
    assert.same({ { 0.5, 1250 }, { -1e-5, 3 } }, log:batches():epoch()():totable())
  end)

  it("trainer_log.csv is a table for data.csv", function()
    local log = data.csv(SAMPLES .. "trainer_log.csv", { ignore = "seconds" })
    assert.same({ "epoch", "step", "rate", "loss", "validation", "half" }, log.columns)
    assert.same({ 2, 2, 0.25, 1, 0.25, 0.5 }, log:get(2):totable())
  end)
end)
