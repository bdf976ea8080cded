-- Runs run.lua in a process of its own, since it draws from every class in nn and patches some.
local files = require("spec.support.files")
local mpi = require("spec.support.mpi")
local th = require("spec.support.shell").th

local function run(prefix, code)
  return files.shell(prefix .. " %s -e %s spec/differential/run.lua", th, code or "")
end

-- A layer with a size and a parameter. Its gradInput is multiplied by the number in `%d`.
local NEW_LAYER = [[
local nn = require("nn")
local Gain = torch.class("nn.Gain", "nn.Module")
Gain.shapeFromForward = true
function Gain:__init(size)
  nn.Module.__init(self)
  self.weight, self.gradWeight = torch.ones(size), torch.zeros(size)
end
function Gain:updateOutput(x)
  assert(x:dim() == 2 and x:size(2) == self.weight:size(1))
  return self.output:cmul(x, self.weight:view(1, -1):expandAs(x))
end
function Gain:updateGradInput(x, g)
  return self.gradInput:cmul(g, self.weight:view(1, -1):expandAs(x)):mul(%d)
end
function Gain:accGradParameters(x, g, scale)
  self.gradWeight:add(scale or 1, torch.cmul(x, g):sum(1)[1])
end
]]
local ONLY_GAIN = "ONNX_PYTHON= REKINDLE_CLASSES=Gain REKINDLE_SEEDS=1-4"

describe("random models of every class", function()
  it("give one answer by every route", function()
    assert.matches("^%d+ models, 0 failures\n$", run(""))
  end);

  (mpi.is_available and it or pending)("give it on two ranks too #mpi", function()
    local classes = "REKINDLE_CLASSES='Linear Concat Parallel DAG gModule MapTable Weight'"
    local output = run(("%s %s timeout 900 mpirun -n 2"):format(classes, mpi.environment))
    assert.matches("^%d+ models, 0 failures\n$", output)
  end)
end)

describe("the differential test", function()
  it("covers a new layer that it has not been told of", function()
    assert.equal("4 models, 0 failures\n", run(ONLY_GAIN, NEW_LAYER:format(1)))
  end)

  it("shrinks a model with a wrong gradient to the layer at fault", function()
    local output = run(ONLY_GAIN, NEW_LAYER:format(2))
    assert.matches("finite differences: gradInput [^\n]*\n  model: nn.Gain%(%d%)\n", output)
  end)

  it("names a class that it cannot feed", function()
    local code = NEW_LAYER:format(1) .. "Gain.updateOutput = error"
    local output = run("REKINDLE_CLASSES=Gain REKINDLE_SEEDS=1", code)
    assert.matches("nn.Gain.*no arguments and input were found.*1 failures", output)
  end)
end)
