local nn = require("nn")
local tablex = require("pl.tablex")
local torch = require("torch")

local function times(factor, name)
  local module = nn.MulConstant(factor)
  return name and module:setName(name) or module
end

local function at_one(model)
  return model:forward(torch.ones(1))[1]
end

-- 2 * (3 * 5 + 1) * 7 times its input.
local function residual()
  local body = nn.Sequential(times(3, "a"), times(5, "b")):setName("body")
  local stem, sum, head = times(2, "stem"), nn.CAddTable(), times(7, "head")
  local net = nn.DAG():connect(stem, body, sum, head):connect(stem, sum)
  return net:setInput(stem):setOutput(head):setLabel(sum, "sum")
end

describe("editing a DAG", function()
  -- stylua: ignore
  local EDITS = {
    ["replaces a node"] = { 2 * 16 * 11, "replace", "head", times(11) },
    ["replaces a nested module"] = { 2 * 34 * 7, "replace", "body.b", times(11) },
    ["inserts on an edge"] = { 2 * 26 * 7, "insert", times(11), "stem", "sum" },
    ["inserts before all readers"] = { 22 * 16 * 7, "insert", times(11), "stem" },
    ["inserts after the output"] = { 2 * 16 * 77, "insert", times(11), "head" },
    ["inserts in a Sequential"] = { 2 * 166 * 7, "insert", times(11), "body.a", "body.b" },
    ["removes a node"] = { 2 * 2 * 7, "remove", "body" },
    ["removes the output"] = { 2 * 16, "remove", "head" },
    ["removes a nested module"] = { 2 * 6 * 7, "remove", "body.1" },
  }
  for what, edit in pairs(EDITS) do
    it(what .. ", also under a compiled model and in copies", function()
      local net, x = residual(), torch.ones(1)
      local compiled = nn.compile(net)
      assert.same({ 224, 224 }, { at_one(compiled), at_one(net) })

      net[edit[2]](net, unpack(edit, 3))

      for _, model in ipairs({ net, compiled, net:clone(), net:toDAG() }) do
        assert.same({ edit[1], edit[1] }, { at_one(model), model:backward(x, x)[1] })
      end
    end)
  end

  it("removes an edge, and then the module that it left without a reader", function()
    local net = residual():disconnect("body", "sum"):remove("body"):remove("sum")
    assert.same({ 14, 2 }, { at_one(net), net:size() })
    assert.equal(7, at_one(net:remove("stem")))
  end)

  it("leaves no edge behind when it removes an input", function()
    local a, b, c = times(2), times(3), times(5)
    local net = nn.DAG():connect(a, b, c):setInput(a):setOutput(c):remove(a)
    assert.matches("there is no edge", select(2, pcall(net.disconnect, net, c, b)))
    assert.equal(15, at_one(net))
  end)

  it("edits a nested DAG and a nested gModule", function()
    require("nngraph")
    local old, x = times(13), nn.Identity()()
    local inner, last = residual():setName("inner"), nn.gModule({ x }, { old(x) })
    local net = nn.DAG():connect(inner, last):setInput(inner):setOutput(last)
    assert.equal(224 * 13, at_one(net))
    net:remove("inner.head"):replace(old, times(3))
    assert.equal(32 * 3, at_one(net))
  end)

  it("passes the name on, and finds one that was given since the last edit", function()
    local new = times(1)
    local net = residual():replace("head", new)
    assert.equal(new, net:get("head"))
    new:setName("tail")
    assert.equal(32 * 3, at_one(net:replace("tail", times(3))))
  end)

  it("changes nothing when it fails", function()
    local net, x = residual(), torch.ones(1)
    net:forward(x)
    local before = tostring(net)
    for message, edit in pairs({
      ['did you mean "head"'] = { "remove", "haed" },
      ["is not in the DAG"] = { "replace", times(1), times(1) },
      ["must be a module, but is nil"] = { "replace", "head" },
      ["nn.Reuse(module)"] = { "replace", "head", net:get("stem") },
      ["holds the container"] = { "insert", nn.Sequential(net), "head" },
      ['no edge from module 1 "stem"'] = { "insert", times(1), "stem", "head" },
      ["edges cannot change"] = { "disconnect", "body.a", "body.b" },
      ["no one module could take over"] = { "remove", "stem" },
      ["toDAG makes it one"] = { "connect", times(1), "body.a" },
    }) do
      assert.matches(message, select(2, pcall(net[edit[1]], net, unpack(edit, 2))), 1, true)
      assert.equal(before, tostring(net))
    end
    assert.equal(224, net:backward(x, x)[1])
  end)

  it("agrees with a list through random edits, looking at few modules in each", function()
    local names, list, net = require("nn.names"), { times(1, "m0") }, nn.DAG()
    net:setInput(list[1]):setOutput(list[1])
    local of, looks = names.of, 0
    names.of = function(module)
      looks = looks + 1
      return of(module)
    end
    finally(function()
      names.of = of
    end)
    torch.manualSeed(1)
    for i = 1, 1500 do
      local at, new = torch.random(#list), nn.AddConstant(i):setName("m" .. i)
      if i < 500 or i % 3 == 0 then
        net:insert(new, list[at]._name)
        table.insert(list, at + 1, new)
      elseif i % 3 == 1 then
        net:remove(table.remove(list, at)._name)
      else
        net:replace(list[at]._name, new)
        list[at] = new
      end
    end
    assert.is_true(looks < 1500 * 20)
    assert.same({ #list, at_one(nn.Sequential(unpack(list))) }, { net:size(), at_one(net) })
  end)
end)

describe("toDAG and cut", function()
  local function keys(model)
    local list = tablex.keys(model:stateDict())
    table.sort(list)
    return list
  end

  local function linear()
    return nn.Linear(3, 3):setName("fc")
  end

  it("opens every kind of container, and keeps results, gradients and keys", function()
    local twice, a, b = linear(), linear(), nn.Tanh()
    local named = nn.DAG():connect(a, b):setInput(a):setOutput({ p = a, q = { b } })
    local model = nn.Sequential(
      nn.Bottle(linear()),
      nn.Parallel(2, 2, linear(), nn.Linear(3, 3)),
      nn.Narrow(2, 2, 3),
      nn.Sequential(twice, nn.Tanh()),
      nn.DepthConcat(2, nn.compile(linear()), nn.Concat(2, nn.Tanh(), linear())),
      nn.Narrow(2, 3, 3),
      nn.ConcatTable(nn.Identity(), nn.Sequential(named, nn.SelectTable("p"))),
      nn.ParallelTable(twice, nn.Sigmoid()),
      nn.CMulTable()
    ):float()
    local x, gradient = torch.randn(4, 2, 3):float(), torch.randn(4, 3):float()
    local function results(net)
      net:zeroGradParameters()
      local output = net:forward(x):clone()
      return torch.cat({ output:view(-1), net:backward(x, gradient):view(-1), twice.gradBias })
    end

    local flat = model:toDAG()

    for _, module in ipairs(flat.modules) do
      assert.is_true(not module.modules or torch.type(module) == "nn.Reuse")
    end
    assert.same(keys(model), keys(flat))
    assert.equal(model:get("2.2"), flat:get("2.2"))
    assert.same({ 4, 3 }, flat:outputShape({ 4, 2, 3 }))
    local expected = results(model)
    for _, net in ipairs({ flat, nn.compile(flat), flat:toDAG() }) do
      assert.near(0, results(net):dist(expected), 1e-5)
    end
    assert.near(0, torch.deserialize(torch.serialize(flat)):forward(x):dist(model.output), 1e-5)
  end)

  it("leaves whole a container whose lower depends on the mode", function()
    local modal = nn.Sequential(times(2))
    function modal:lower(graph, input)
      return self.train and graph:call(self.modules[1], input) or input
    end
    assert.equal(modal, nn.Sequential(modal):toDAG():get(1))
  end)

  it("takes features without running what follows, and leaves the model alone", function()
    local net = residual()
    local features = net:cut(nil, { early = "body.a", late = { "body" } })
    local output = features:forward(torch.ones(1))
    assert.same({ 6, 30, 3 }, { output.early[1], output.late[1][1], features:size() })
    features:replace("body.b", times(0))
    assert.equal(224, at_one(net))
  end)

  it("gives a skip connection the input of the part, or names what is missing", function()
    local net = residual()
    assert.same({ 16, 112 }, { at_one(net:cut("body", "sum")), at_one(net:cut("body.a")) })
    assert.equal(14, net:cut("sum"):forward({ torch.ones(1), torch.ones(1) })[1])
    assert.matches('depends on nn.MulConstant "stem"', select(2, pcall(net.cut, net, "body.b")))
    assert.matches("no output depends", select(2, pcall(net.cut, net, { "stem", "head" }, "sum")))
  end)

  it("keeps inputs by name, and drops those that the part does not need", function()
    local model = require("spec.support.heads")().model
    assert.same({ shape = 1, colour = 2 }, model:toDAG().inputs)
    assert.same({ colour = 1 }, model:cut(nil, model:get(4)).inputs)
  end)
end)

describe("shared weights", function()
  it("sums the gradients of a module's two nodes", function()
    local mul, x = nn.Mul():setName("mul"), torch.ones(1)
    local second = nn.Reuse(mul)
    local net = nn.DAG():connect(mul, second):setInput(mul):setOutput(second):clone()
    local weights, gradients = net:getParameters()
    weights:fill(3)
    gradients:zero()
    assert.same({ 9, 9, { 6 } }, { at_one(net), net:backward(x, x)[1], gradients:totable() })
    assert.equal(3, at_one(net:cut(nil, "mul")))
  end)

  it("ties two layers, of which one has a bias", function()
    local words = nn.LookupTable(5, 2)
    local model = nn.Sequential(words, nn.Linear(2, 5):tie(words)):clone():float()
    local weights = model:getParameters():fill(2)
    assert.same({ 15, 10 }, { weights:size(1), model:forward(torch.LongTensor({ 1 }))[1][1] })
  end)

  it("ties nothing if one pair of sizes differs", function()
    local a, b = nn.Sequential(nn.Mul(), nn.CMul(2)), nn.Sequential(nn.Mul(), nn.CMul(3))
    assert.matches("cannot tie parameter 2", select(2, pcall(a.tie, a, b)))
    assert.is_false(a:get(1).weight:isSetTo(b:get(1).weight))
  end)
end)

describe("editing a container that is no DAG", function()
  local net

  before_each(function()
    local body = nn.Sequential(nn.Linear(3, 4), nn.Tanh()):setName("body")
    net = nn.Sequential(body, nn.Linear(4, 9):setName("head"))
  end)

  it("replaces a module by name, by position or as itself", function()
    local head, abs, stem = nn.Linear(4, 2), nn.Abs(), nn.Linear(3, 4)
    assert.equal(net, net:replace("head", head):replace("body.2", abs))
    net:get("body"):replace(1, nn.Tanh())
    net:replace(net:get("body.1"), stem)
    local x = torch.randn(5, 3)
    local expected = head:forward(stem:forward(x):abs()):clone()
    assert.is_true(expected:equal(net:forward(x)))
    assert.equal(head.weight, net:stateDict()["head.weight"])
  end)

  it("replaces a node of a gModule", function()
    require("nngraph")
    local x = nn.Identity()()
    local graph = nn.gModule({ x }, { nn.Tanh()(x):annotate({ name = "last" }) })
    graph:forward(torch.ones(1))
    assert.equal(3, graph:replace("last", nn.MulConstant(3)):forward(torch.ones(1))[1])
  end)

  it("says why it refuses an edit, and changes nothing", function()
    local before, refuses = tostring(net), require("spec.support.files").refuses
    refuses('did you mean "head"', net.replace, net, "haed", nn.Tanh())
    refuses("must be a module", net.replace, net, "head")
    refuses("cannot replace itself", net.replace, net, net, nn.Tanh())
    refuses("holds the container", net.replace, net, "body.1", net)
    refuses('expected a position, got "head"', net.remove, net, "head")
    refuses('expected a position, got "head"', net.insert, net, nn.Tanh(), "head")
    assert.equal(before, tostring(net))
  end)
end)
