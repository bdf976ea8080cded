local files = require("spec.support.files")
local graphs = require("spec.support.graphs")
local nn = require("nn")
local torch = require("torch")

local RED = "#fc8a80"

-- The line of DOT that declares the box with this name.
local function box_of(dot, name)
  return dot:match("<td>" .. name .. "</td>[^\n]*")
end

describe("saveDot with a profile", function()
  local net, profile

  before_each(function()
    local stem, sum = nn.Linear(4, 4):setName("stem"), nn.CAddTable()
    local gate, wide = nn.Linear(4, 4):setName("gate"), nn.Linear(4, 1000):setName("wide")
    gate.bias:fill(-100)
    net = nn.DAG():connect(stem, gate, nn.ReLU(), sum)
    net:connect(stem, wide, nn.Linear(1000, 4), sum):setInput(stem):setOutput(sum)
    profile = nn.profile(net, torch.randn(8, 4))
  end)

  it("colours by time unless it is told otherwise", function()
    for _, module in ipairs(net.modules) do
      profile:of(module).time = module == net:get("gate") and 0.012 or 0.0005
    end
    local dot = graphs.dot_of(net, { profile = profile })
    assert.matches("12 ms.*" .. RED, box_of(dot, "gate"))
    assert.matches("500 µs", box_of(dot, "stem"))
    assert.is_nil(box_of(dot, "stem"):find(RED))
  end)

  it("shows the sizes of the profiled step, or the last pass's without a shape rule", function()
    net:forward(torch.randn(3, 4))
    local dot = graphs.dot_of(net, { profile = profile })
    assert.matches("8x1000", dot)
    assert.is_nil(dot:find("3x1000"))

    net:get("stem").updateOutput = function(self, x)
      return nn.Linear.updateOutput(self, x)
    end
    assert.matches("3x1000", graphs.dot_of(net, { profile = profile }))
  end)

  it("says where shapes by name belong", function()
    files.refuses("inside the option shape", graphs.dot_of, net, { left = { 8, 4 } })
  end)

  it("colours by memory, also with a shape", function()
    local dot = graphs.dot_of(net, { profile = profile, color = "memory", shape = { 8, 4 } })
    assert.matches("KiB.*" .. RED, box_of(dot, "wide"))
  end)

  it("shows a branch that gets no gradient", function()
    local dot = graphs.dot_of(net, { profile = profile, color = "gradient" })
    assert.matches("no gradient.*" .. RED, box_of(dot, "gate"))
    assert.matches(
      ("gradient %.2g"):format(profile:of(net:get("stem")).gradNorm),
      box_of(dot, "stem"),
      1,
      true
    )
  end)

  it("adds up the copies of a repeat, and folds no dead module among live ones", function()
    local chain = nn.Sequential()
    for _ = 1, 40 do
      chain:add(nn.Add(2))
    end
    profile = nn.profile(chain, torch.randn(3, 2))
    for i, module in ipairs(chain.modules) do
      profile:of(module).time, profile:of(module).gradNorm = 0.001, i <= 15 and 0 or 1
    end
    assert.matches("x40.-40 ms", graphs.dot_of(chain, { profile = profile }))
    local dot = graphs.dot_of(chain, { profile = profile, color = "gradient" })
    assert.matches("x15.-no gradient.-x25.-gradient 1", dot)
  end)

  it("refuses a colour without a profile, and the profile of another model", function()
    files.refuses("color needs the option profile", graphs.dot_of, net, { color = "time" })
    files.refuses("none of this model's modules", graphs.dot_of, net:clone(), { profile = profile })
  end)
end)
