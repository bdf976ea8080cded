-- The model and the run behind the samples labelled.safetensors and labelled_checkpoint.t7.
require("nngraph")
local data = require("rekindle.data")
local nn = require("nn")
local torch = require("torch")

local labelled = {}

function labelled.model()
  local x = nn.Identity()()
  local cell = nn.gModule({ x }, { nn.Linear(2, 2)(x):annotate({ name = "gate" }) })
  local stem, norm, head = nn.Linear(1, 2), nn.BatchNormalization(2), nn.Linear(2, 1)
  local left, right = nn.CMul(2), nn.CMul(2)
  local net = nn.DAG():connect(stem, norm, left, right, cell, head:setName("fc"))
  net:setInput(stem):setOutput(head):setLabel(stem, "stem"):setLabel(norm, 1)
  net:setLabel(left, "a gain"):setLabel(right, "a gain"):setLabel(cell, "cell")
  return net:setLabel(head, "the classifier"):double()
end

function labelled.options(folder)
  local model = labelled.model()
  local weights = model:getParameters()
  weights:range(1, weights:nElement()):sin()
  torch.manualSeed(1)
  local x = torch.range(torch.DoubleTensor(), 1, 12):view(12, 1)
  return {
    model = model,
    criterion = nn.MSECriterion():double(),
    train = data.tensors(x, torch.sqrt(x)),
    batchSize = 4,
    epochs = 3,
    patience = 3,
    folder = folder,
    quiet = true,
  }
end

return labelled
