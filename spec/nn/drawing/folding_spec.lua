local architectures = require("spec.support.architectures")
local files = require("spec.support.files")
local graphs = require("spec.support.graphs")
local nn = require("nn")

local dot_of = graphs.dot_of

local function count(text, pattern)
  return select(2, text:gsub(pattern, ""))
end

local function badges_of(dot)
  local badges = {}
  for badge in dot:gmatch("&nbsp;(x%d+[%a ]*)</b>") do
    table.insert(badges, badge)
  end
  return badges
end

-- Asserts that Graphviz's layout fits 1920 x 1080 pixels with its text at four fifths or more.
local function assert_fits(dot)
  local width, height =
    files.shell("printf %%s %s | dot -Tplain", dot):match("^graph 1 (%S+) (%S+)")
  assert.is_true(96 * width * 0.8 <= 1920 and 96 * height * 0.8 <= 1080, width .. "x" .. height)
end

local function stack(times, make)
  local net = nn.Sequential()
  for i = 1, times do
    net:add(make(i)):add(nn.Tanh())
  end
  return net
end

local function linear()
  return nn.Linear(2, 2)
end

describe("folding", function()
  it("draws the blocks of a flat transformer once, with both skip connections", function()
    local net = architectures.transformer(12, 10)
    local dot = dot_of(net, { shape = { tokens = { 5 }, positions = { 5 } } })
    assert.same({ "x12" }, badges_of(dot))
    assert.equal(1, count(dot, "h%.%*%.attn"))
    assert.equal(3, count(dot, "nn.CAddTable"))
    assert.equal(3, count(dot, "&nbsp;2</b>"))
    assert_fits(dot)
    assert.equal(12, count(dot_of(net, { fold = false }), "nn.MultiHeadAttention"))
  end)

  it("draws ResNet-50 as its stages, with a panel for each form of block", function()
    local dot = dot_of(architectures.resnet50(1), { 1, 3, 224, 224 })
    assert.same({ "x2", "x3", "x5", "x2" }, badges_of(dot))
    assert.same(
      { 4 + 1, 4 + 1, 0 },
      { count(dot, "Block A"), count(dot, "Block B"), count(dot, "Block C") }
    )
    assert.equal(2, count(dot, "nn.CAddTable"))
    assert_fits(dot)
  end)

  it("draws a stacked hourglass with its four levels, and the same bytes for a clone", function()
    local net = architectures.hourglass(1)
    local dot = dot_of(net, { 1, 3, 256, 256 })
    assert.same({ "x7", "x3" }, badges_of(dot))
    assert.equal(4, count(dot, "nn.SpatialUpSamplingNearest"))
    assert.matches("output[1] … output[7]", dot, 1, true)
    assert_fits(dot)
    assert.equal(dot, dot_of(net:clone(), { 1, 3, 256, 256 }))
  end)

  it("draws a gModule as it draws nested containers with the same edges", function()
    require("nngraph")
    local input, nested = nn.Identity()(), nn.Sequential()
    local x = input
    for _ = 1, 20 do
      x = nn.CAddTable()({ nn.Tanh()(linear()(x)), x })
      nested:add(nn.ConcatTable():add(stack(1, linear)):add(nn.Identity())):add(nn.CAddTable())
    end
    assert.same({ "x20" }, badges_of(dot_of(nested)))
    assert.equal(dot_of(nested), dot_of(nn.gModule({ input }, { x })))
  end)

  it("leaves a small model whole, unless it is asked", function()
    assert.same({}, badges_of(dot_of(stack(3, linear))))
    assert.same({ "x3" }, badges_of(dot_of(stack(3, linear), { fold = true })))
    assert.same({}, badges_of(dot_of(stack(30, linear), { clusters = true })))
  end)

  it("ends a repeat at a module with other settings, another name or frozen weights", function()
    local odd_ones = {
      nn.Linear(2, 2, false),
      linear():setName("probe"),
      nn.LearningRateFactor(linear(), 0),
    }
    for _, odd in ipairs(odd_ones) do
      local net = stack(30, function(i)
        return i == 11 and odd or linear()
      end)
      assert.same({ "x10", "x19" }, badges_of(dot_of(net)))
    end
  end)

  it("folds layers that all read one side input, as a transformer's read its mask", function()
    local net, first, mask, last = nn.DAG(), linear(), nn.Identity(), nn.CAddTable()
    net:connect(first, last):connect(mask, linear(), last) -- as positions are counted from a mask
    for i = 1, 24 do
      local layer = nn.Sequential(nn.CMulTable(), nn.Linear(2, 2, false), nn.Tanh())
        :setName("layer" .. i)
      net:connect(last, layer):connect(mask, layer)
      last = layer
    end
    local dot = dot_of(net:setInput({ x = first, mask = mask }):setOutput(last))
    assert.same({ "x24" }, badges_of(dot))
    assert.equal(1, count(dot, "[^(]2 → 2, without bias"))
    assert_fits(dot)
  end)

  it("tells apart settings that a module does not print", function()
    local net = stack(30, function(i)
      return nn.MulConstant(i <= 12 and 2 or 3)
    end)
    assert.same({ "x12", "x18" }, badges_of(dot_of(net)))
  end)

  it("folds branches that stand side by side", function()
    local branches = nn.Concat(2)
    for _ = 1, 40 do
      branches:add(stack(1, linear))
    end
    local dot = dot_of(branches)
    assert.same({ "x40 in parallel" }, badges_of(dot))
    assert.matches("1 … 40", dot, 1, true)
  end)

  it("finds blocks that all read one more input", function()
    local first, mask, net = nn.Tanh(), nn.Abs(), nn.DAG()
    local last = first
    for _ = 1, 16 do
      local gate, sum = nn.CMulTable(), nn.CAddTable()
      net:connect(last, linear(), gate, sum):connect(mask, gate):connect(last, sum)
      last = sum
    end
    local dot = dot_of(net:setInput({ first, mask }):setOutput(last))
    assert.same({ "x16" }, badges_of(dot))
    assert.equal(1, count(dot, "nn.CMulTable"))
  end)

  it("folds the steps of an unrolled recurrent network, with their inputs and outputs", function()
    local net, cell, inputs, outputs = nn.DAG(), linear(), { nn.Tanh() }, {}
    for step = 1, 30 do
      local sum, recurrence = nn.CAddTable(), cell:clone("weight", "bias")
      inputs[step + 1], outputs[step] = linear(), nn.Tanh()
      net:connect(inputs[step + 1], sum, outputs[step])
      net:connect(outputs[step - 1] or inputs[1], recurrence, sum)
    end
    local dot = dot_of(net:setInput(inputs):setOutput(outputs))
    assert.same({ "x30" }, badges_of(dot))
    assert.matches("input[2] … input[31]", dot, 1, true)
    assert.matches("shared weights #1", dot, 1, true)
  end)

  it("shows the ends of a long chain that does not repeat", function()
    local dot = dot_of(stack(100, function(i)
      return nn.Linear(i, i + 1)
    end))
    for _, text in ipairs({ ">&nbsp;&nbsp;1 → 2 ", "… 164 more …", "100 → 101" }) do
      assert.matches(text, dot, 1, true)
    end
    assert_fits(dot)
  end)

  it("writes edges only between boxes that it has written, for any wiring", function()
    for seed = 1, 20 do
      math.randomseed(seed)
      local net, nodes = nn.DAG(), { nn.Identity() }
      for i = 2, 80 do
        local sources = math.random(4) == 1 and 2 or 1
        nodes[i] = sources == 2 and nn.CAddTable() or math.random(2) == 1 and nn.Tanh() or linear()
        for k = 1, sources do
          net:connect(nodes[math.max(1, i - math.random(k == 1 and seed % 2 + 1 or 4))], nodes[i])
        end
      end
      local dot = dot_of(net:setInput(nodes[1]):setOutput({ nodes[40], nodes[80] }))
      for node, declared in dot:gmatch("(n%d+) ?(%[?)") do
        assert.is_true(declared == "[" or dot:find("\n  " .. node .. " [label=<<", 1, true) ~= nil)
      end
    end
  end)
end)
