require("nngraph")
local autograd = require("autograd")
local files = require("spec.support.files")
local nn = require("nn")
local torch = require("torch")

local function scaling(factor)
  local layer = nn.Mul()
  layer.weight:fill(factor)
  return layer
end

-- Notes the first elements that a module's hooks are given.
local function watch(module)
  local log = {}
  local function note(direction)
    return function(owner, a, b)
      assert.equal(module, owner)
      table.insert(log, ("%s %g %g"):format(direction, a:sum(), b:sum()))
    end
  end
  return log,
    module:registerForwardHook(note("forward")),
    module:registerBackwardHook(note("backward"))
end

local function step(model)
  local x = torch.ones(1, 1)
  model:forward(x)
  return model:backward(x, torch.ones(1, 1) * 5)
end

local function fields_of(module)
  local fields = {}
  for key, value in pairs(module) do
    fields[key] = type(value) == "function" and value or nil
  end
  return fields
end

local AROUND = {
  nothing = function(layer)
    return layer
  end,
  Sequential = function(layer)
    return nn.Sequential():add(nn.Identity()):add(layer)
  end,
  Concat = function(layer)
    return nn.Concat(2):add(layer)
  end,
  Bottle = nn.Bottle,
  DAG = function(layer)
    return nn.DAG():setInput(layer):setOutput(layer)
  end,
  gModule = function(layer)
    local x = nn.Identity()()
    return nn.gModule({ x }, { layer(x) })
  end,
}

describe("hooks", function()
  for name, around in pairs(AROUND) do
    for _, compile in ipairs({ AROUND.nothing, nn.compile }) do
      it(
        ("run once a pass inside %s%s"):format(name, compile == nn.compile and ", compiled" or ""),
        function()
          local layer = scaling(2)
          local model = compile(around(layer))
          step(model)
          layer:zeroGradParameters()
          local log, forward, backward = watch(layer)
          assert.equal(10, step(model):sum())
          assert.equal(5, layer.gradWeight[1])
          forward:remove()
          backward:remove()
          backward:remove()
          step(model)
          assert.same({ "forward 1 2", "backward 10 5" }, log)
          assert.same({}, fields_of(layer))
        end
      )
    end
  end

  it("see each place of a module", function()
    for _, compile in ipairs({ AROUND.nothing, nn.compile }) do
      local layer = scaling(2)
      local log = watch(layer)
      step(compile(nn.Sequential():add(layer):add(scaling(3)):add(layer)))
      assert.same({ "forward 1 2", "forward 6 12", "backward 10 5", "backward 60 30" }, log)
    end
  end)

  it("see a container, compiled or not", function()
    local inner = nn.Sequential():add(scaling(2)):add(scaling(3))
    local compiled = nn.compile(nn.Sequential():add(inner):add(scaling(1)))
    local outer_log = watch(compiled)
    step(compiled)
    assert.equal(0, compiled:statistics().opaque)
    local log = watch(inner)
    step(compiled)
    assert.same({ "forward 1 6", "backward 30 5" }, log)
    assert.equal(4, #outer_log)
  end)

  it("get the operands of an in-place layer as they were", function()
    local layer = nn.MulConstant(2, true)
    local log = watch(layer)
    step(nn.Sequential():add(scaling(3)):add(layer):add(scaling(1)))
    assert.same({ "forward 3 6", "backward 10 5" }, log)
  end)

  it("may clip a gradient, and remove themselves", function()
    local layer, hook = scaling(2), nil
    local model = nn.Sequential():add(scaling(3)):add(layer)
    hook = layer:registerBackwardHook(function(_, gradInput)
      gradInput:clamp(-1, 1)
      hook:remove()
    end)
    assert.equal(3, step(model):sum())
    assert.equal(30, step(model):sum())
  end)

  it("are left out of files and clones, which keep the module's own methods", function()
    local layer = scaling(2)
    layer.updateGradInput = function(_, _, gradOutput)
      return gradOutput
    end
    local model = nn.Sequential():add(layer)
    local before = torch.serialize(model)
    local log, outer_log = watch(layer), watch(model)
    assert.equal(before, torch.serialize(model))
    step(model:clone())
    assert.same({}, log)
    step(model)
    assert.same({ 2, 2 }, { #log, #outer_log })
  end)

  it("do not undo a freezing when they go", function()
    local layer, frozen = scaling(2), function() end
    local _, _, hook = watch(layer)
    layer.updateGradInput = frozen
    hook:remove()
    assert.equal(frozen, layer.updateGradInput)
  end)

  it("leave shapes alone, and let backward repeat a forward pass", function()
    local layer = nn.Tanh()
    local model, log = nn.Sequential():add(layer), watch(layer)
    assert.same({ 3, 2 }, model:outputShape({ 3, 2 }))
    assert.same({}, log)
    model:forward(torch.ones(1))
    assert.equal(1, model:backward(torch.zeros(1), torch.ones(1))[1])
  end)

  it("run under autograd", function()
    local layer = nn.Linear(1, 1)
    local log, apply, params = watch(layer), autograd.functionalize(nn.Sequential():add(layer))
    autograd(function(p)
      return torch.sum(apply(p, torch.ones(1, 1)))
    end)(params)
    assert.equal(2, #log)
  end)

  it("pass on an error, and run again after it", function()
    local layer, count = scaling(2), 0
    layer:registerForwardHook(function()
      count = count + 1
      if count == 1 then error("from the hook") end
    end)
    files.refuses("from the hook", step, layer)
    step(layer)
    assert.equal(2, count)
    files.refuses("a function as the hook", layer.registerForwardHook, layer, "name")
  end)

  it("let their module be collected", function()
    local alive = setmetatable({}, { __mode = "k" })
    local function make()
      local layer = scaling(2)
      alive[layer] = watch(layer)
    end
    make()
    collectgarbage()
    collectgarbage()
    assert.is_nil(next(alive))
  end)
end)
