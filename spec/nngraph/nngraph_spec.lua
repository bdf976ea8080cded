local files = require("spec.support.files")
local graph = require("graph")
local graphs = require("spec.support.graphs")
local nn = require("nn")
local nngraph = require("nngraph")
local torch = require("torch")

local T, plain = torch.Tensor, graphs.plain

-- {x, {h, c}} -> {x * h, 2 (x * h + c)}
local function cell()
  local x, state = nn.Identity()(), nn.Identity()()
  local h, c = state:split(2)
  local product = nn.CMulTable()({ x, h }):annotate({ name = "product" })
  return nn.gModule({ x, state }, { product, nn.MulConstant(2)(nn.CAddTable()({ product, c })) })
end

local function cell_input()
  return { T({ 2 }), { T({ 3 }), T({ 5 }) } }
end

local function types_of(modules)
  local types = {}
  for i, module in ipairs(modules) do
    types[i] = torch.type(module):sub(4)
  end
  return table.concat(types, " ")
end

describe("nn.gModule", function()
  it("routes tables through split, both ways", function()
    local net, input = cell(), cell_input()
    assert.same({ { 6 }, { 22 } }, plain(net:forward(input)))
    assert.same({ { 63 }, { { 42 }, { 20 } } }, plain(net:backward(input, { T({ 1 }), T({ 10 }) })))
  end)

  it("is built with minus signs too", function()
    local x = -nn.Identity()
    local net = nn.gModule({ x }, { { x, x - nn.MulConstant(3) } - nn.CSubTable() - nn.Abs() })
    assert.same({ 4 }, plain(net:forward(T({ 2 }))))
  end)

  it("lists its modules as a search from the outputs finds them", function()
    local a, b = nn.Exp()(), nn.Log()()
    local early, late = nn.Tanh()(a), nn.Abs()(b)
    local net = nn.gModule({ a, b }, { nn.CAddTable()({ late, early }), nn.Sigmoid()(a) })
    assert.equal("Log Abs Exp Tanh CAddTable Sigmoid", types_of(net.modules))
  end)

  it("shows scripts its nodes and what they received", function()
    local net, input, found = cell(), cell_input(), nil
    net:forward(input)
    net:backward(input, { T({ 1 }), T({ 10 }) })
    for _, node in ipairs(net.forwardnodes) do
      if node.data.annotations.name == "product" then found = node.data end
    end
    assert.same({ { 2 }, { 3 } }, plain(found.input))
    assert.same({ { 21 } }, plain(found.gradOutput))
    assert.equal(2, found.mapindex[found.mapindex[2]])
    assert.equal(net.innode, net.fg:roots()[1])
    assert.equal(net.outnode, net.backwardnodes[1])
  end)

  it("runs the module that a script has put in a node", function()
    local x = nn.Identity()()
    local y = nn.MulConstant(2)(x)
    local net = nn.gModule({ x }, { y })
    net:forward(T({ 1 }))
    y.data.module = nn.MulConstant(5)
    assert.same({ 5 }, plain(net:forward(T({ 1 }))))
  end)

  it("honours a backward method that a script has replaced", function()
    local x = nn.Linear(1, 1)()
    local net = nn.gModule({ x }, { x })
    net.accGradParameters = function() end
    net:zeroGradParameters()
    net:forward(T({ 1 }))
    net:backward(T({ 1 }), T({ 1 }))
    assert.equal(0, x.data.module.gradWeight:norm())
  end)

  it("takes its own output as its next state", function()
    local state = nn.Identity()()
    local first = nn.MulConstant(2)(nn.SelectTable(2)(state))
    local net = nn.gModule({ state }, { first, nn.MulConstant(3)(nn.SelectTable(1)(state)) })
    assert.same({ { 6 }, { 60 } }, plain(net:forward(net:forward({ T({ 1 }), T({ 10 }) }))))
  end)

  it("takes a criterion for a node", function()
    local guess, target = nn.Identity()(), nn.Identity()()
    local net = nn.gModule({ guess, target }, { nn.ClassNLLCriterion()({ guess, target }) })
    local input = { T({ { -1, -3 } }), torch.LongTensor({ 2 }) }
    assert.same({ 3 }, plain(net:forward(input)))
    assert.same({ { { 0, -10 } }, { 0 } }, plain(net:backward(input, T({ 10 }))))
    assert.same({ 3 }, plain(net:clearState():forward(input)))
  end)

  it("nests nodes", function()
    local a, b = nn.Identity()(), nn.Identity()()
    local net = nn.gModule({ a, b }, { nngraph.nest({ a, { { b, a } } }):split(2) })
    assert.same({ { 1 }, { { { 2 }, { 1 } } } }, plain(net:forward({ T({ 1 }), T({ 2 }) })))
  end)

  it("runs backward in a converted copy", function()
    local net, one = cell(), torch.FloatTensor({ 1 })
    net:forward(cell_input())
    local gradient = net:clone():float():backward(nil, { one, one })
    assert.same({ { 9 }, { { 6 }, { 2 } } }, plain(gradient))
    assert.equal("torch.FloatTensor", gradient[1]:type())
  end)

  it("clones and converts a chain of 3,000 nodes", function()
    local first = nn.Identity()()
    local last = first
    for _ = 1, 3000 do
      last = nn.AddConstant(1)(last)
    end
    local net = nn.Sequential():add(nn.gModule({ first }, { last })):clone():float()
    assert.same({ 3000 }, plain(net:forward(torch.FloatTensor({ 0 }))))
  end)

  it("allocates nothing once warm", function()
    local net, input, gradient = cell(), cell_input(), { T({ 1 }), T({ 10 }) }
    local count, bytes = graphs.allocated_by(function()
      net:forward(input)
      net:backward(input, gradient)
    end)
    assert.same({ 0, 0 }, { count, bytes })
  end)

  it("says where the node was made whose module fails", function()
    local x, line = nn.Linear(2, 2)(), debug.getinfo(1, "l").currentline
    nngraph.annotateNodes()
    local net = nn.gModule({ x }, { x })
    local _, message = pcall(net.forward, net, T({ 1, 2, 3 }))
    assert.matches('module 1 "x" %(nn.Linear%) of %[.*nngraph_spec.lua%]:' .. line, message)
  end)

  it("refuses a table of another length than it splits", function()
    assert.error_matches(function()
      cell():forward({ T({ 1 }), { T({ 1 }) } })
    end, "must be a table of 2 items, but is {1}")
  end)

  it("refuses loose ends, and leaves the nodes usable", function()
    local x, y = nn.Identity()(), nn.Identity()()
    local a, b = x:split(2)
    local function refuses(pattern, inputs, outputs)
      assert.matches(pattern, select(2, pcall(nn.gModule, inputs, outputs)))
    end
    refuses("item 2 of split%(2%) is unused", { x }, { a })
    refuses("inputs%[2%].* is unused", { x, y }, { a, b })
    refuses("is not among the inputs", { x }, { a, b, y })
    refuses("outputs%[2%] is nn.Tanh, not an nngraph.Node", { x }, { a, nn.Tanh() })
    local dangling = nn.Tanh()(y)
    refuses("nn.Tanh node made at .* does not lead to any output", { x, y }, { a, b, y })
    assert.equal(3, nn.gModule({ x, y }, { a, b, dangling }):size())
  end)
end)

describe("a picture of a gModule", function()
  local stem
  files.scratch(function(folder)
    stem = folder .. "/cell"
  end)

  it("keeps any name text in its picture, and cuts a long one", function()
    local x = nn.Identity()()
    local name = 'a\\N"]; <b>&lt;' .. ("x"):rep(20000)
    local text = nn.gModule({ x }, { nn.Tanh()(x):annotate({ name = name }) }).fg:todot(name)
    assert.is_true(#text < 5000)
    local svg = files.shell("printf %%s %s | dot -Tsvg", text)
    assert.matches("a\\N&quot;]; &lt;b&gt;&amp;lt;xxx", svg, 1, true)
  end)

  it("is drawn by saveDot and by graph.dot", function()
    local net = cell()
    assert.matches("product", graphs.dot_of(net))
    graph.dot(net.fg, 'a "cell"', stem)
    assert.matches("product", files.read(stem .. ".dot"))
    assert.matches("a &quot;cell&quot;", files.read(stem .. ".svg"))
    assert.is_nil(nngraph.simple_print.todot(net.fg):find("Identity"))
  end)

  it("shows its failure in debug mode", function()
    local printed = files.run(([[
      require("nngraph").setDebug(true)
      local x = nn.Linear(2, 2)():annotate({ name = "first" })
      local net = nn.gModule({ x }, { x })
      net.name = %q
      assert(not pcall(net.forward, net, torch.ones(3)))
    ]]):format(stem))
    assert.equal(("nngraph: the failure is drawn in %s.svg\n[0]"):format(stem), printed)
    assert.matches('(n%d+) %[fillcolor=red%];%s+%1 %[label="first', files.read(stem .. ".dot"))
  end)
end)

describe("nngraph.utils", function()
  it("tells plain tables from objects", function()
    local utils = require("nngraph.utils")
    assert.same({ true, false }, { utils.istable({}), utils.istable(nn.Tanh()) })
    assert.same({ false, true }, { utils.istorchclass({}), utils.istorchclass(nn.Tanh()) })
  end)
end)
