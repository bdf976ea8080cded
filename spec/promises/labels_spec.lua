-- Files in which a labelled module's tensors are named by its position.
local files = require("spec.support.files")
local labelled = require("spec.promises.labelled")
local safetensors = require("safetensors")
local training = require("spec.support.training")

local SAMPLES = "spec/promises/samples/"

describe("the saved sample", function()
  local folder

  files.scratch(function(scratch)
    folder = scratch
  end)

  it("labelled.safetensors loads into the model that saved it", function()
    local model = labelled.model()
    model:loadStateDict((safetensors.load(SAMPLES .. "labelled.safetensors")))
    assert.near(0, model:getParameters():dist((labelled.options().model:getParameters())), 1e-12)
  end)

  it("labelled_checkpoint.t7 resumes its run after step 3", function()
    files.write(folder .. "/checkpoint.t7", files.read(SAMPLES .. "labelled_checkpoint.t7"))
    local resumed, first_step = labelled.options(folder), nil
    resumed.onStep = function(at)
      first_step = first_step or at.step
    end
    local outcome = training.outcome(resumed)
    assert.equal(4, first_step)
    assert.near(0, training.gap(outcome, training.outcome(labelled.options())), 1e-9)
  end)
end)
