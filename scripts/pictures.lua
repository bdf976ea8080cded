-- Draws the models in docs/images. Run it from the root of the repository.
package.path = "./?.lua;" .. package.path
local architectures = require("spec.support.architectures")
local nn = require("nn")
local torch = require("torch")

torch.setdefaulttensortype("torch.FloatTensor")
torch.manualSeed(1)

local function save(name, model, options)
  model:saveDot(("docs/images/%s.svg"):format(name), options)
end

save("resnet", architectures.resnet50(64), { 1, 3, 224, 224 })
save("hourglass", architectures.hourglass(64), { 1, 3, 256, 256 })
save("transformer", architectures.transformer(768, 50257), {
  shape = { tokens = { 128 }, positions = { 128 } },
})

do -- The README's program.
  local stem = nn.SpatialConvolution(1, 8, 3, 3, 1, 1, 1, 1)
  local join, head = nn.JoinTable(2), nn.Linear(16 * 8 * 8, 2)
  local net = nn.DAG():connect(stem, nn.ReLU(), join)
  net:connect(stem, nn.SpatialConvolution(8, 8, 1, 1), nn.Tanh(), join)
  net:connect(join, nn.View(16 * 8 * 8), head):setInput(stem):setOutput(head)
  save("dag", net:setLabel(stem, "stem"):setLabel(head, "classifier"), { 32, 1, 8, 8 })
end

do -- The bias of the gate keeps its ReLU shut.
  local stem, sum = nn.Linear(16, 32):setName("stem"), nn.CAddTable()
  local gate, head = nn.Linear(32, 32):setName("gate"), nn.Linear(32, 10):setName("head")
  gate.bias:fill(-100)
  local net = nn.DAG():connect(stem, nn.Linear(32, 32), nn.Tanh(), sum, head)
  net:connect(stem, gate, nn.ReLU(), sum):setInput(stem):setOutput(head)
  save("gradient", net, { profile = nn.profile(net, torch.randn(8, 16)), color = "gradient" })
end
