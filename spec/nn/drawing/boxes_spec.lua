local files = require("spec.support.files")
local graphs = require("spec.support.graphs")
local nn = require("nn")
local torch = require("torch")

local dot_of = graphs.dot_of

local function svg_of(container)
  local svg = files.shell("printf %%s %s | dot -Tsvg", dot_of(container, { clusters = true }))
  assert.matches("^<%?xml", svg)
  return svg
end

-- The edges as "from -> to label", without markup.
local function edges_of(dot)
  local function text(label)
    local bare = label:gsub("</td>.*", ""):gsub("%b<>", ""):gsub("&nbsp;", " ")
    return (bare:gsub(" +", " "):match("^ ?(.-) ?$"))
  end
  local titles, edges = {}, {}
  for name, label in dot:gmatch("\n *(%a%d+) %[label=(%b<>)") do
    titles[name] = text(label:sub(2, -2))
  end
  for from, to, rest in dot:gmatch("(%a%d+) %-> (%a%d+)([^\n]*)") do
    local label = rest:match("label=<(.*)>")
    table.insert(
      edges,
      titles[from] .. " -> " .. titles[to] .. (label and " " .. text(label) or "")
    )
  end
  return edges
end

local function block()
  local paths =
    nn.ConcatTable():add(nn.Sequential():add(nn.Tanh()):add(nn.Abs())):add(nn.Identity())
  return nn.Sequential():add(paths):add(nn.CAddTable())
end

describe("saveDot", function()
  it("marks inputs and outputs, numbers merging edges, and shows sizes once known", function()
    local a, b, join = nn.Linear(2, 3), nn.Tanh(), nn.JoinTable(2)
    local dag = nn.DAG():connect(b, join):connect(a, join):setLabel(a, "stem")
    dag:setInput({ a, mask = b }):setOutput({ join })
    assert.same("nn.Tanh -> nn.JoinTable 1", edges_of(dot_of(dag))[3])
    dag:forward({ torch.ones(5, 2), mask = torch.ones(5, 4) })
    assert.same({
      "input.mask -> nn.Tanh 5x4",
      "input[1] -> stem 5x2",
      "nn.Tanh -> nn.JoinTable 1 5x4",
      "stem -> nn.JoinTable 2 5x3",
      "nn.JoinTable -> output[1] 5x7",
    }, edges_of(dot_of(dag)))
  end)

  it("draws a nested container as one box if clusters is false", function()
    assert.same(
      { "input -> nn.ConcatTable", "nn.ConcatTable -> nn.CAddTable", "nn.CAddTable -> output" },
      edges_of(dot_of(block(), { clusters = false }))
    )
  end)

  it("opens containers by default, with frames only around those that have names", function()
    local net = block()
    assert.same(edges_of(dot_of(net, { clusters = true })), edges_of(dot_of(net)))
    assert.is_nil(dot_of(net):find("subgraph"))
    net:get(1):setName("paths")
    assert.matches("subgraph[^\n]*paths", dot_of(net))
  end)

  it("opens nested containers as clusters, to any depth", function()
    local dot = dot_of(block(), { clusters = true })
    assert.same({
      "input -> nn.Tanh",
      "nn.Tanh -> nn.Abs",
      "input -> nn.Identity",
      "nn.Abs -> nn.CAddTable 1",
      "nn.Identity -> nn.CAddTable 2",
      "nn.CAddTable -> output",
    }, edges_of(dot))
    assert.equal(2, select(2, dot:gsub("subgraph", "")))
    assert.equal(1, select(2, dot_of(block(), { clusters = 1 }):gsub("subgraph", "")))
  end)

  it("joins a table's items straight to the modules that read them", function()
    local net = nn.Sequential():add(nn.ConcatTable():add(nn.Tanh()):add(nn.Abs()))
    net:add(nn.ParallelTable():add(nn.Exp()):add(nn.Log()))
    local edges = edges_of(dot_of(net, { clusters = true }))
    assert.same({ "nn.Tanh -> nn.Exp", "nn.Abs -> nn.Log" }, { edges[3], edges[4] })
  end)

  it("draws what a container does itself as one box, after its modules", function()
    local net = nn.Parallel(1, 1):add(nn.Bottle(nn.Tanh())):add(nn.Abs())
    assert.same({
      "input -> nn.Tanh",
      "nn.Tanh -> nn.Bottle",
      "input -> nn.Abs",
      "nn.Bottle -> nn.Parallel 1",
      "nn.Abs -> nn.Parallel 2",
      "nn.Parallel -> output",
    }, edges_of(dot_of(net, { clusters = true })))
  end)

  it("keeps any label text", function()
    local module = block()
    local dag = nn.DAG():setInput(module):setOutput(module)
    local shown = {
      ["<b>&amp;</b>"] = "&lt;b&gt;&amp;amp;&lt;/b&gt;",
      ["a\\N\\G\\lb\\"] = "a\\N\\G\\lb\\",
      ['"]; x -> y'] = "&quot;]; x",
      ["caf\xe9\1 größe"] = "caf\u{FFFD}\u{FFFD} größe",
      ["\n"] = "",
      [("&"):rep(50000)] = "&amp;...",
    }
    for label, text in pairs(shown) do
      local leaf = nn.Tanh()
      assert.matches(
        text,
        svg_of(nn.DAG():setInput(leaf):setOutput(leaf):setLabel(leaf, label)),
        1,
        true
      )
      assert.matches(text, svg_of(dag:setLabel(module, label)), 1, true)
    end
  end)

  it("shows settings and parameter counts, unless they are turned off", function()
    local net = nn.Sequential():add(nn.Linear(100, 25)):add(nn.MulConstant(0.5))
    assert.matches("100 → 25 · 2.52K params", dot_of(net), 1, true)
    assert.matches("= 0.5", dot_of(net), 1, true)
    assert.matches(">2.52K params<", dot_of(net, { settings = false }), 1, true)
    assert.matches(">100 → 25<", dot_of(net, { parameters = false }), 1, true)
  end)

  it("ties the modules that share weights, and counts those once", function()
    local first = nn.Linear(3, 3)
    local inner = nn.Sequential()
      :add(first)
      :add(nn.Tanh())
      :add(first:clone("weight", "bias", "gradWeight", "gradBias"))
    local net = nn.Sequential():add(inner):add(nn.Linear(3, 3))
    net:getParameters() -- All now lie in one storage.
    for _, dot in ipairs({ dot_of(net), dot_of(net, { 2, 3 }) }) do
      assert.equal(2, select(2, dot:gsub("shared weights #1", "")))
      assert.equal(1, select(2, dot:gsub("style=dashed", "")))
    end
    assert.equal(2, select(2, dot_of(net, { clusters = 0 }):gsub("12 params", "")))
  end)

  it("marks what is frozen, in either way, and explains it in a legend", function()
    local idle = nn.Linear(2, 2)
    idle.accGradParameters = function() end
    local net = nn.Sequential():add(idle):add(nn.LearningRateFactor(nn.Linear(2, 2), 0))
    net:add(nn.Linear(2, 2))
    for _, options in ipairs({ {}, { clusters = false } }) do
      assert.equal(2, select(2, dot_of(net, options):gsub("filled,dashed", "")))
    end
    assert.matches("has parameters", dot_of(net))
    assert.is_nil(dot_of(net, { legend = false }):find("has parameters"))
    assert.is_nil(dot_of(block()):find("merges values"))
    assert.matches("merges values", dot_of(block(), { legend = true }))
  end)

  it("gives each place of a module its own size", function()
    local tanh = nn.Tanh()
    local net = nn.Sequential():add(tanh):add(nn.Linear(2, 3)):add(tanh)
    local foretold = edges_of(dot_of(net, { 5, 2 }))
    assert.same(
      { "nn.Tanh -> nn.Linear 5x2", "nn.Tanh -> output 5x3" },
      { foretold[2], foretold[4] }
    )
    net:forward(torch.ones(5, 2))
    assert.same(foretold, edges_of(dot_of(net)))
  end)

  it("draws a layer that does not know its input size yet", function()
    assert.matches("? → 3", dot_of(nn.Sequential():add(nn.Linear(nil, 3))), 1, true)
  end)

  it("runs in the direction that is asked for", function()
    assert.matches('rankdir="LR"', dot_of(block(), { direction = "LR" }))
    assert.error_matches(function()
      dot_of(block(), { direction = "left" })
    end, 'direction must be "TB", "LR"')
  end)

  it("names a file that it cannot write, and an option that it does not know", function()
    assert.error_matches(function()
      block():saveDot("/no/such/folder/net.dot")
    end, "cannot write /no/such/folder/net.dot")
    assert.error_matches(function()
      block():saveDot("net.dot", { cluster = true })
    end, "no option cluster")
  end)
end)

describe("saveDot with a shape", function()
  it("shows the sizes of modules that lower makes on the spot", function()
    local net = nn.Sequential(nn.Linear(4, 6))
    function net.lower(self, graph, input)
      local doubled = graph:call(nn.Repeat(2, 2), graph:call(self.modules[1], input))
      return graph:call(nn.Sum(1), doubled)
    end
    assert.matches("3x12", dot_of(net, { 3, 4 }))
  end)
end)

describe("the box of a layer with a formula", function()
  local function drawn(formula)
    return dot_of(nn.Sequential(nn.SizedBy(nn.Slice(1, 1), { last = formula })):toDAG())
  end

  it("keeps its parentheses, and cuts a long one short", function()
    local formula = { "*", 2, { "+", { "size", 1, 2 }, 1 } }
    assert.matches("last = (2 * (x1:size(2) + 1))", drawn(formula), 1, true)
    for _ = 1, 4 do
      formula = { "max", formula, formula }
    end
    assert.matches(" …", drawn(formula), 1, true)
  end)
end)
