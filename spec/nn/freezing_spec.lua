local nn = require("nn")
local optim = require("optim")
local refuses = require("spec.support.files").refuses
local torch = require("torch")
require("nngraph")

local function block(name, inputs, outputs)
  return nn.Sequential(nn.Linear(inputs, outputs):setName("dense"), nn.Tanh()):setName(name)
end

local function chain()
  local head = nn.Linear(5, 2):setName("head")
  return nn.Sequential(block("low", 3, 4), block("high", 4, 5), head)
end

local MODELS = {
  Sequential = chain,
  DAG = function()
    return chain():toDAG()
  end,
  gModule = function()
    local parts, x = chain().modules, nn.Identity()()
    return nn.gModule({ x }, { parts[3](parts[2](parts[1](x))) })
  end,
  ConcatTable = function()
    return nn.Sequential(nn.ConcatTable(chain(), nn.Linear(3, 2)), nn.CAddTable())
  end,
  compiled = function()
    return nn.compile(chain(), { gradInput = false })
  end,
}

local function frozen_names(model)
  local found = {}
  for name, gradient in pairs(select(2, model:namedParameters())) do
    if gradient:dim() == 0 then found[#found + 1] = name end
  end
  table.sort(found)
  return table.concat(found, " ")
end

local function step(model, weights, gradients, config)
  local input = torch.ones(2, 3):typeAs(weights)
  optim.adamw(function()
    gradients:zero()
    model:backward(input, model:forward(input):clone())
    return 0, gradients
  end, weights, config or { weightDecay = 1 })
end

describe("freeze", function()
  it("chooses parameters by name, position, pattern or module", function()
    assert.equal("low.dense.bias low.dense.weight", frozen_names(chain():freeze("low")))
    assert.equal("head.bias high.dense.bias low.dense.bias", frozen_names(chain():freeze("bias")))
    assert.equal("head.weight high.dense.weight", frozen_names(chain():freeze("^h.*weight")))
    assert.equal("head.bias head.weight", frozen_names(chain():freeze():unfreeze("dense")))
    assert.equal("head.bias head.weight", frozen_names(chain():freeze("3")))
    local model = chain()
    assert.equal("head.bias head.weight", frozen_names(model:freeze({ model:get(3) })))
  end)

  it("refuses a name that matches nothing, and changes nothing", function()
    local model = chain()
    refuses('did you mean "head"', model.freeze, model, "low", "haed")
    refuses("matches none", model.freeze, model, "^dense")
    refuses("matches none", model.freeze, model, nn.Linear(1, 1))
    refuses("expected a name", model.freeze, model, nil)
    assert.equal("", frozen_names(model))
  end)

  for kind, make in pairs(MODELS) do
    for _, name in ipairs({ "low", "high", "weight", "low.dense.bias" }) do
      it(
        ("leaves the other gradients of a %s as they were without %s"):format(kind, name),
        function()
          local model, input, gradient = make(), torch.randn(6, 3), torch.randn(6, 2)
          local plain = model:clone()
          plain:forward(input)
          local expected_input = plain:backward(input, gradient, 0.5)
          model:freeze(name)
          for _, method in ipairs({ "backwardParameters", "backward" }) do
            model:zeroGradParameters()
            model:forward(input)
            local grad_input = model[method](model, input, gradient, 0.5)
            if grad_input then assert.near(0, grad_input:dist(expected_input), 1e-12) end
            local expected = select(2, plain:namedParameters())
            for key, found in pairs(select(2, model:namedParameters())) do
              assert.equal(key:find(name) ~= nil, found:dim() == 0)
              if found:dim() > 0 then assert.near(0, found:dist(expected[key]), 1e-12) end
            end
          end
        end
      )
    end

    it(("runs no backward through the frozen start of a %s"):format(kind), function()
      local model, input, calls = make():freeze("low"), torch.randn(6, 3), 0
      model:get("low.2"):registerBackwardHook(function()
        calls = calls + 1
      end)
      model:backwardParameters(input, model:forward(input):clone())
      assert.equal(0, calls)
      model:unfreeze():backwardParameters(input, model:forward(input):clone())
      assert.equal(1, calls)
    end)
  end

  it("compiles frozen layers, with no backward step for a frozen start", function()
    local model, input = MODELS.compiled(), torch.randn(6, 3)
    model:backward(input, model:forward(input):clone())
    local steps = model:statistics().steps
    model:freeze("low", "high"):backward(input, model:forward(input):clone())
    assert.equal(0, model:statistics().opaque)
    assert.is_true(model:statistics().steps <= steps - 4)
  end)

  it("keeps frozen weights out of the vector and the optimiser's state", function()
    local model, config = chain():freeze("low", "high.dense.weight"), {}
    local before = model:clone():stateDict()
    local weights, gradients = model:getParameters()
    step(model, weights, gradients, config)
    assert.equal(5 + 5 * 2 + 2, config.m:nElement())
    for name, tensor in pairs(model:stateDict()) do
      assert.equal(
        name:find("^low") ~= nil or name == "high.dense.weight",
        tensor:equal(before[name])
      )
    end
  end)

  it("holds and releases weights that are in a vector already", function()
    local model = chain()
    local weights, gradients = model:getParameters()
    local low = model:get("low.dense").weight
    local before = low:clone()
    step(model:freeze("low.dense.weight", "head"), weights, gradients)
    assert.is_true(low:equal(before))
    step(model:unfreeze(), weights, gradients, { weightDecay = 0 })
    assert.is_false(low:equal(before))
  end)

  it("refuses to step a vector that lacks a weight which was unfrozen since", function()
    local model = chain():freeze("low")
    local weights, gradients = model:getParameters()
    refuses("call getParameters", step, model:unfreeze(), weights, gradients)
    step(model, model:getParameters())
  end)

  it("survives files and conversion without storing a function", function()
    local bytes = torch.serialize(chain():freeze("low", "head.bias"))
    local model = torch.deserialize(bytes, "binary", { safe = true }):float()
    local input = torch.FloatTensor(2, 3):fill(1)
    model:backward(input, model:forward(input):clone())
    assert.equal("head.bias low.dense.bias low.dense.weight", frozen_names(model))
    assert.equal("", frozen_names(model:unfreeze()))
  end)

  it("passes the gradient check", function()
    assert.is_true((nn.checkGradients(chain():freeze("high", "head.bias"), torch.randn(2, 3))))
  end)

  it("treats tied weights as one, and ties their gradients again", function()
    local words = nn.LookupTable(7, 3, 1):setName("words")
    local model = nn.Sequential(words, nn.Linear(3, 7):tie(words):setName("head"))
    assert.equal("head.weight words.weight", frozen_names(model:freeze("words")))
    assert.equal(7, model:getParameters():nElement())
    assert.equal(7 * 3 + 7, model:unfreeze():getParameters():nElement())
  end)

  it("trains above weights in 16 bits, and widens those that are unfrozen", function()
    local model = chain():storeParametersAs("torch.BFloat16Tensor"):freeze():unfreeze("low")
    local weights, gradients = model:getParameters()
    step(model, weights, gradients)
    assert.equal("torch.FloatTensor", weights:type())
    assert.equal("torch.BFloat16Tensor", model:get("head").weight:type())
    assert.is_true(gradients:norm() > 0)
  end)

  it("freezes layers written in Lua, and keeps a script's method and hooks", function()
    local layer, calls, seen = nn.Euclidean(3, 2), 0, 0
    function layer.accGradParameters()
      calls = calls + 1
    end
    layer:registerBackwardHook(function()
      seen = seen + 1
    end)
    local model, input = nn.Sequential(layer, nn.WeightNorm(nn.Linear(2, 2))), torch.randn(4, 3)
    model:freeze():backward(input, model:forward(input):clone())
    assert.equal(0, model:getParameters():nElement())
    model:unfreeze():backward(input, model:forward(input):clone())
    assert.same({ 1, 2 }, { calls, seen })
  end)
end)

describe("parameterGroups", function()
  local GROUPS = { { "bias", weightDecay = 0 }, { "head", learningRate = 0.5 } }

  for _, name in ipairs({ "sgd", "adam", "adamw", "adamax", "adagrad", "rmsprop" }) do
    it("gives each parameter the steps of " .. name .. " with its own settings", function()
      local model = chain():freeze("low.dense.weight")
      local apart, states = model:clone(), {}
      local weights, gradients = model:getParameters()
      local config = { learningRate = 0.1, weightDecay = 0.2, parameterGroups = GROUPS }
      for _ = 1, 3 do
        optim[name](function()
          return 0, gradients:sin(weights)
        end, weights, config)
        for key, weight in pairs(apart:namedParameters()) do
          states[key] = states[key]
            or {
              learningRate = key:find("head") and 0.5 or 0.1,
              weightDecay = key:find("bias") and 0 or 0.2,
            }
          if key ~= "low.dense.weight" then
            optim[name](function()
              return 0, torch.sin(weight)
            end, weight, states[key])
          end
        end
      end
      for key, weight in pairs(apart:namedParameters()) do
        assert.near(0, weight:dist(model:namedParameters()[key]), 1e-12)
      end
    end)
  end

  it("refuses groups that would have no effect, or would lose the state", function()
    local model = chain()
    local weights, gradients = model:getParameters()
    local function fails(text, config)
      refuses(text, step, model, weights, gradients, config)
    end
    fails("cannot set 'lr'", { parameterGroups = { { "head", lr = 1 } } })
    fails("must start with names", { parameterGroups = { { learningRate = 1 } } })
    fails("there is no module", { parameterGroups = { { "tail", learningRate = 1 } } })
    refuses(
      "no setting 'parameterGroups'",
      optim.lbfgs,
      print,
      weights,
      { parameterGroups = GROUPS }
    )
    refuses("getParameters", optim.sgd, print, weights:clone(), { parameterGroups = GROUPS })
    local config = {}
    step(model, weights, gradients, config)
    config.parameterGroups = GROUPS
    fails("start a new one", config)
  end)
end)
