local files = require("spec.support.files")
local nn = require("nn")
local torch = require("torch")

local function names(tensors)
  local list = {}
  for name in pairs(tensors) do
    list[#list + 1] = name
  end
  table.sort(list)
  return table.concat(list, " ")
end

local function network()
  local body = nn.Sequential():add(nn.Linear(2, 3, false)):add(nn.BatchNormalization(3))
  return nn.Sequential():add(body):add(nn.ReLU()):add(nn.Linear(3, 1):setName("head"))
end

local function tied()
  local first = nn.Linear(2, 2, false)
  return nn.Sequential():add(first):add(first:clone("weight", "gradWeight"))
end

describe("the names of tensors", function()
  local BUFFERS = "1.2.running_mean 1.2.running_var"
  local ALL = "1.1.weight 1.2.bias " .. BUFFERS .. " 1.2.weight head.bias head.weight"

  it("are paths of positions and given names", function()
    local model = network()
    assert.equal(ALL, names(model:stateDict()))
    assert.equal(BUFFERS, names(model:namedBuffers()))
    local weights, gradients = model:namedParameters()
    assert.equal("1.1.weight 1.2.bias 1.2.weight head.bias head.weight", names(weights))
    assert.equal(model:get(3).weight, weights["head.weight"])
    assert.equal(model:get(3).gradBias, gradients["head.bias"])
  end)

  it("outlast passes, flattening, conversion and cloning", function()
    local model, x = network(), torch.randn(4, 2)
    model:backward(x, model:forward(x))
    model:getParameters()
    assert.equal(ALL, names(model:stateDict()))
    assert.equal(ALL, names(model:float():clone():clearState():stateDict()))
  end)

  it("reach into graphs and decorators", function()
    require("nngraph")
    local x = nn.Identity()()
    local cell = nn.gModule({ x }, { nn.Mul():setName("gain")(x) }):setName("a.cell")
    local bottle = nn.Bottle(nn.Add(2))
    local dag = nn.DAG():connect(cell, bottle):setInput(cell):setOutput(bottle)
    assert.equal("2.1.bias a.cell.gain.weight", names(dag:stateDict()))
  end)

  it("are the same after nn.compile, of the whole or of a part", function()
    local model = network()
    assert.equal(ALL, names(nn.compile(model):stateDict()))
    model.modules[3] = nn.compile(model:get(3))
    assert.equal(ALL, names(model:stateDict()))
  end)

  it("follow the fields of layers with other parameters", function()
    assert.equal("diagCov weight", names(nn.WeightedEuclidean(2, 3):stateDict()))
    assert.equal("bias g v", names(nn.LinearWeightNorm(2, 3):stateDict()))
    assert.equal("bias network.1.2.weight", names(nn.PartialLinear(2, 3):stateDict()))
  end)

  it("cover a script's own modules, lists and buffers", function()
    local own = nn.Module()
    own.inner, own.taps, own.counts = nn.Mul(), { torch.ones(1) }, torch.zeros(2)
    own.inner.owner, own.steps = own, { own.inner:clone("weight") }
    function own:parameters()
      return { self.inner.weight, self.taps[1] }, { self.inner.gradWeight, torch.zeros(1) }
    end
    assert.equal("counts inner.weight taps.1", names(own:registerBuffer("counts"):stateDict()))
    files.refuses("a field that holds a tensor", own.registerBuffer, own, "nothing")
  end)

  it("keep a frozen layer, as buffers", function()
    local model = network()
    model:get(3).parameters = function() end
    assert.equal(ALL, names(model:stateDict()))
    assert.equal(BUFFERS .. " head.bias head.weight", names(model:namedBuffers()))
  end)

  it("must differ", function()
    local model = nn.Sequential():add(nn.Mul():setName("a")):add(nn.Mul():setName("a"))
    files.refuses("two tensors are named 'a.weight'", model.stateDict, model)
  end)
end)

describe("loadStateDict", function()
  it("copies into the model's own tensors, in their type", function()
    local source, target, x = network(), network():float(), torch.randn(4, 2)
    source:forward(x)
    local flat = target:getParameters()
    target:loadStateDict(source:stateDict())
    source:evaluate()
    target:evaluate()
    assert.near(0, (target:forward(x:float()):double() - source:forward(x)):norm(), 1e-5)
    assert.near(0, (flat:double() - source:getParameters()):norm(), 1e-6)
  end)

  it("reaches a compiled model that has already run", function()
    local source, target, x = network(), nn.compile(network()), torch.randn(4, 2)
    source:forward(x)
    source:evaluate()
    target:evaluate()
    target:forward(x)
    target:loadStateDict(source:stateDict())
    assert.near(0, (target:forward(x) - source:forward(x)):norm(), 1e-12)
  end)

  local function faulty()
    local given = network():stateDict()
    given["1.1.weight"], given["head.bias"] = torch.ones(2, 3), nil
    given["1.2.running_var"], given.extra = nil, torch.ones(5)
    given["1.2.num_batches_tracked"] = torch.LongTensor({ 9 })
    return given
  end

  it("lists every fault and changes nothing", function()
    local model = network()
    local before = model:getParameters():clone()
    assert.error(
      function()
        model:loadStateDict(faulty())
      end,
      "nn.Sequential: the tensors do not fit the model:\n"
        .. "  misshapen: 1.1.weight (the model's is 3x2, the given one 2x3)\n"
        .. "  missing: 1.2.running_var (3)\n"
        .. "  missing: head.bias (1)\n"
        .. "  unexpected: extra (5)"
    )
    assert.is_true(before:equal((model:getParameters())))
  end)

  it("loads what fits if asked, and reports the rest", function()
    local model, given = network(), faulty()
    assert.same({
      missing = { "1.2.running_var", "head.bias" },
      misshapen = { "1.1.weight" },
      unexpected = { "extra" },
      conflicting = {},
    }, model:loadStateDict(given, { partial = true }))
    assert.is_true(model:get(3).weight:equal(given["head.weight"]))
  end)

  it("leaves out the names that it is told to ignore", function()
    local model, given = network(), network():stateDict()
    local head = model:get(3).weight:clone()
    given["head.bias"], given["head.other"] = torch.ones(7), torch.ones(1)
    model:loadStateDict(given, { ignore = { "^head%." } })
    assert.is_true(head:equal(model:get(3).weight))
    assert.is_true(given["1.1.weight"]:equal(model:get(1):get(1).weight))
  end)

  it("needs a shared tensor once, and refuses two values for it", function()
    local model = tied()
    model:loadStateDict({ ["2.weight"] = torch.eye(2) })
    assert.same({ { 1, 0 }, { 0, 1 } }, model:get(1).weight:totable())
    local given = { ["1.weight"] = torch.eye(2), ["2.weight"] = torch.ones(2, 2) }
    files.refuses("conflicting: 2.weight (shared with 1.weight", model.loadStateDict, model, given)
  end)

  it("can swap a model's own tensors", function()
    local model = nn.Sequential():add(nn.Mul()):add(nn.Mul())
    local first, second = model:get(1).weight:fill(1), model:get(2).weight:fill(2)
    model:loadStateDict({ ["1.weight"] = second, ["2.weight"] = first })
    assert.same({ 2, 1 }, { first[1], second[1] })
  end)

  it("refuses other arguments", function()
    local model = nn.Mul()
    files.refuses("tensors by name", model.loadStateDict, model, "model.safetensors")
    files.refuses("the given one a number", model.loadStateDict, model, { weight = 1 })
    files.refuses("there are ignore, partial", model.loadStateDict, model, {}, { strict = false })
  end)
end)
