require("nngraph")
local files = require("spec.support.files")
local nn = require("nn")
local sorted_keys = require("torch.support.sorted_keys")
local torch = require("torch")
local values = require("nn.values")

-- A DAG of one nn.Mul for each label.
local function chain(...)
  local dag = nn.DAG()
  for i, label in ipairs({ ... }) do
    dag:setLabel(nn.Mul(), label)
    if i > 1 then dag:connect(dag:get(i - 1), dag:get(i)) end
  end
  return dag:setInput(dag:get(1)):setOutput(dag:get(dag:size()))
end

local function keys(model)
  return table.concat(sorted_keys(model:stateDict()), ", ")
end

describe("get", function()
  local encoder = chain("stem", "head")
  local net = nn.Sequential():add(nn.Tanh()):add(encoder:setName("encoder"))

  it("follows names, labels and positions", function()
    for _, path in ipairs({ "encoder.stem", "2.stem", "encoder.1", "2.1" }) do
      assert.equal(encoder:get(1), net:get(path))
      assert.equal(encoder:get(1), nn.compile(net):get(path))
    end
    local x, gate = nn.Identity()(), nn.Mul()
    assert.equal(gate, nn.gModule({ x }, { gate(x):annotate({ name = "a.gate" }) }):get("a.gate"))
  end)

  it("looks inside containers that have no name", function()
    assert.equal(encoder:get(2), nn.ConcatTable():add(net):get("encoder.head"))
  end)

  it("names the near matches of a miss", function()
    files.refuses(
      'no module "encoder.stme"; did you mean "encoder.stem"?',
      net.get,
      net,
      "encoder.stme"
    )
    files.refuses('did you mean "encoder.head"?', net.get, net, "head")
    files.refuses('there are "encoder", "encoder.head", "encoder.stem"', net.get, net, "other")
  end)

  it("refuses a label that repeats", function()
    local dag = chain("a", "b", "a")
    files.refuses('"a" names several modules: "1", "3"', dag.get, dag, "a")
  end)
end)

describe("a label", function()
  it("enters the keys, unless it repeats or is unfit for a file", function()
    assert.equal("1.weight, 3.weight, b c.weight", keys(chain("a", "b c", "a")))
    assert.equal("1.weight, 2.weight, 3.weight, 4.weight", keys(chain(2, "", "a\nb", "\255")))
  end)

  it("gives way to setName in the keys", function()
    local dag = chain("a", "b")
    dag:get(2):setName("a")
    assert.equal("1.weight, a.weight", keys(dag))
    assert.equal(dag:get(2), dag:get("b"))
  end)

  it("never takes the key of another tensor", function()
    local dag = chain("a.1")
    dag:connect(dag:get(1), nn.Sequential():add(nn.Mul()):setName("a"))
    assert.equal("1.weight, a.1.weight", keys(dag))
    assert.equal(dag:get(2):get(1).weight, dag:stateDict()["a.1.weight"])
  end)

  it("leaves the position as an alias", function()
    local dag, one = chain("a", "b"), torch.ones(1)
    assert.equal(dag:get(2).weight, dag:stateDict()["2.weight"])
    assert.equal(dag:get(2).gradWeight, select(2, dag:namedParameters())["2.weight"])
    dag:get(2).weight:fill(7)
    dag:loadStateDict({ ["1.weight"] = one, ["b.weight"] = one }, { ignore = { "^2%." } })
    assert.same({ 1, 7 }, { dag:get(1).weight[1], dag:get(2).weight[1] })
  end)

  it("leaves the state a table that can be copied", function()
    local dag = chain("a")
    dag:get(1).weight:fill(3)
    local copy = values.copy(nil, dag:stateDict())
    dag:get(1).weight:fill(4)
    assert.equal(3, copy["a.weight"][1])
  end)
end)

describe("a name", function()
  local x = torch.ones(2, 5)
  local function head()
    return nn.Linear(3, 1):setName("head")
  end

  it("is in the errors of every container, run, compiled or sized", function()
    local node, layer = nn.Identity()(), head()
    for _, model in ipairs({
      nn.Sequential():add(head()),
      nn.ConcatTable():add(head()),
      nn.Concat(2):add(head()),
      nn.Bottle(head()),
      nn.DAG():setInput(layer):setOutput(layer),
      nn.gModule({ node }, { head()(node) }),
    }) do
      local compiled = nn.compile(model)
      files.refuses('"head"', model.forward, model, x)
      files.refuses('"head"', compiled.forward, compiled, x)
      files.refuses('"head"', model.outputShape, model, { 2, 5 })
    end
  end)

  it("is printed", function()
    assert.matches('(1) "head": nn.Linear', tostring(nn.Sequential():add(head())), 1, true)
  end)
end)
