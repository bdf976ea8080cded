local compiling = require("spec.support.compiling")
local files = require("spec.support.files")
local gpu = require("spec.support.gpu")
local modules = require("spec.support.modules")
local nn = require("nn")
local torch = require("torch")

local chain, fill, check, refuses = modules.chain, modules.fill, compiling.check, modules.refuses

local function mlp()
  return chain(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3), nn.LogSoftMax())
end

local function batches(count, ...)
  local list = {}
  for i = 1, count do
    list[i] = torch.randn(...)
  end
  return list
end

describe("nn.compile", function()
  local folder
  files.scratch(function(made)
    folder = made
  end)

  before_each(function()
    torch.manualSeed(1)
  end)

  it("makes one graph of nested containers", function()
    local branches = fill(nn.ConcatTable(), mlp(), chain(nn.Identity(), mlp()))
    local counts = check(chain(branches, nn.JoinTable(2)), batches(2, 5, 4)):statistics()
    assert.same({ 1, 0, 1 }, { counts.graphs, counts.opaque, counts.plans })
  end)

  it("lowers a gModule, with its split", function()
    require("nngraph")
    local x, h = nn.Identity()(), nn.Identity()()
    local gates = nn.Reshape(2, 4)(nn.CAddTable()({ nn.Linear(4, 8)(x), nn.Linear(4, 8)(h) }))
    local a, b = nn.SplitTable(2)(gates):split(2)
    local state = nn.CMulTable()({ nn.Sigmoid()(a), nn.Tanh()(b) })
    local cell = nn.gModule({ x, h }, { state, nn.Dropout(0.5)(state) })
    local counts = check(cell, { batches(2, 3, 4), batches(2, 3, 4) }):statistics()
    assert.same({ 1, 0 }, { counts.graphs, counts.opaque })
  end)

  it("agrees with graphs in which a layer works in place after one in Lua", function()
    require("nngraph")
    local cube, leak, x = nn.SpecCube(), nn.LeakyReLU(0.1, true), nn.Identity()()
    check(nn.DAG():connect(cube, leak):setInput(cube):setOutput(leak), batches(1, 20))
    check(nn.gModule({ x }, { leak:clone()(cube:clone()(x)) }), batches(1, 20))
  end)

  it("runs each layer as the ordinary path does", function()
    local images, rows, frames = { 2, 4, 6, 6 }, { 3, 4 }, { 5, 2, 4 }
    local pooling = nn.SpatialMaxPooling(2, 2)
    -- stylua: ignore
    for _, case in ipairs({
      { rows, nn.Add(4), nn.CMul(4), nn.Mul(), nn.AddConstant(2, true), nn.MulConstant(3, true),
        nn.AddConstant(torch.randn(4)), nn.RReLU(0.1, 0.3, true), nn.SoftMax(), nn.SoftMin(),
        nn.GatedLinearUnit(), nn.Sum(2), nn.Max(2), nn.Select(2, 1), nn.Padding(2, 1), nn.GELU(),
        nn.SiLU(), nn.LayerNorm(4), nn.RMSNorm(4), nn.Threshold(0.2, 1), nn.ReLU6(true), nn.Abs(),
        nn.SoftPlus(), nn.BatchNormalization(4, 1e-5, 0.1, false), nn.CReLU(1), nn.ZeroGrad(),
        nn.Normalize(2), fill(nn.Parallel(1, 1), nn.Tanh(), nn.Abs(), nn.Linear(4, 2)) },
      { images, nn.SpatialFullConvolution(4, 2, 3, 3, 2, 2), nn.SpatialAveragePooling(2, 2),
        nn.SpatialAdaptiveMaxPooling(2, 3), nn.SpatialUpSamplingBilinear(2), nn.GroupNorm(2, 4),
        nn.SpatialUpSamplingNearest(2), nn.SpatialReflectionPadding(1, 1, 2, 0),
        nn.SpatialZeroPadding(1, 0, -1, 2), nn.SpatialDropout(0.5), nn.PixelShuffle(2),
        chain(pooling, nn.SpatialMaxUnpooling(pooling)), nn.PReLU(4) },
      { frames, nn.SeqLSTM(4, 3), nn.SeqGRU(4, 3), nn.TemporalConvolution(4, 3, 2),
        nn.MultiHeadAttention(4, 2), nn.Bottle(nn.Linear(4, 2)) },
    }) do
      for i = 2, #case do
        local model = chain(nn.Tanh(), case[i], nn.Sigmoid())
        check(model, batches(2, unpack(case[1])), { label = torch.type(case[i]) })
      end
    end
  end)

  it("broadcasts in a forward pass that follows a backward one", function()
    for _, layer in ipairs({ nn.CAddTable(), nn.CMulTable(), nn.CMaxTable() }) do
      local both = fill(nn.ConcatTable(), nn.Identity(), nn.Mean(1))
      check(chain(both, layer, nn.AddConstant(1)), batches(3, 3, 3, 5, 2))
    end
  end)

  it("takes indices, strided inputs and tables with names", function()
    check(chain(nn.LookupTable(9, 4), nn.Sum(2), mlp()), { torch.LongTensor(5, 3):random(9) })
    local model, strided = mlp(), torch.randn(4, 5):t()
    gpu.agree(model:forward(strided), nn.compile(model):forward(strided), 1e-12)
    check(chain(nn.SelectTable("x"), mlp()), { { x = torch.randn(2, 4), y = torch.randn(1) } })
  end)

  it("follows a module in Lua whose output changes size", function()
    local model = chain(nn.MaskedSelect(), nn.Tanh())
    local compiled, x = nn.compile(model:clone()), torch.randn(4)
    for _, mask in ipairs({ { 1, 0, 1, 0 }, { 1, 1, 1, 0 } }) do
      local input = { x, torch.ByteTensor(mask) }
      gpu.agree(model:forward(input), compiled:forward(input), 1e-12)
    end
  end)

  it("takes its last output as the next input", function()
    for _, last in ipairs({ nn.Tanh(), nn.SpecCube() }) do
      local model = chain(nn.Linear(4, 4), last)
      local compiled, x = nn.compile(model:clone()), torch.randn(2, 4)
      local first, gradient = model:forward(x):clone(), torch.randn(2, 4)
      local fed = compiled:forward(x)
      gpu.agree(model:forward(first), compiled:forward(fed), 1e-12)
      model:zeroGradParameters()
      compiled:zeroGradParameters()
      gpu.agree(model:backward(first, gradient), compiled:backward(fed, gradient), 1e-12)
      gpu.agree({ model:parameters() }, { compiled:parameters() }, 1e-12)
    end
  end)

  it("passes on a last output that it does not read", function()
    local compiled = nn.compile(fill(nn.ParallelTable(), nn.Tanh(), nn.Identity()))
    local last = compiled:forward(batches(2, 3))[1]
    local expected = last:clone()
    gpu.agree(expected, compiled:forward({ torch.randn(3), last })[2], 0)
  end)

  it("lets the caller change its output before backward", function()
    check(mlp(), batches(1, 2, 4), {
      pass = function(model, input, gradient)
        if torch.type(model) == "nn.Compiled" then model.output:fill(7) end
        model:backward(input, gradient)
      end,
    })
  end)

  it("runs the backward methods one by one", function()
    for _, method in ipairs({ "accGradParameters", "accUpdateGradParameters" }) do
      check(chain(nn.Linear(4, 4), nn.Cosine(4, 4), mlp()), batches(2, 5, 4), {
        pass = function(model, input, gradient)
          model:updateGradInput(input, gradient)
          model[method](model, input, gradient, 0.25)
        end,
      })
    end
  end)

  it("keeps the gradient that a layer before it has changed in place", function()
    local model, x = chain(nn.MulConstant(3, true), nn.compile(nn.AddConstant(1))), torch.ones(1)
    model:forward(x)
    assert.equal(3, model:backwardUpdate(x, torch.ones(1), 0.1)[1])
  end)

  it("accumulates for the gradOutput that it is given", function()
    check(nn.Linear(4, 3), batches(1, 5, 4), {
      pass = function(model, input, gradient)
        model:backward(input, gradient)
        model:accGradParameters(input, gradient * 3)
        model:updateGradInput(input, gradient)
      end,
    })
  end)

  describe("notices", function()
    local changes = {
      ["a setting"] = function(model)
        model:get(2).p = 0.8
      end,
      ["a list of sizes"] = function(model)
        model:get(3).size[1], model:get(3).size[2] = 2, -1
      end,
      ["one module's mode"] = function(model)
        model:get(2):evaluate()
      end,
      ["a new weight"] = function(model)
        model:get(1).weight = torch.randn(6, 4)
      end,
      ["a resized weight"] = function(model)
        for _, field in ipairs({ "weight", "gradWeight" }) do
          model:get(1)[field]:resize(12, 4):fill(0.5)
        end
        model:get(1).bias:resize(12):fill(1)
        model:get(1).gradBias:resize(12)
      end,
      ["getParameters"] = function(model)
        model:getParameters():mul(2)
      end,
      ["a new module"] = function(model)
        model:add(nn.Sigmoid())
      end,
      ["a frozen layer"] = function(model)
        model:get(1).accGradParameters = function() end
      end,
      ["a gradInput of nil"] = function(model)
        model:get(1).gradInput = nil
      end,
    }
    for name, change in pairs(changes) do
      it(name, function()
        check(chain(nn.Linear(4, 6), nn.Dropout(0.2), nn.View(-1, 3)), batches(3, 2, 4), {
          change = function(model, step)
            if step == 2 then change(model) end
          end,
        })
      end)
    end
  end)

  it("keeps the plans of a full batch and a short one", function()
    local full, short = torch.randn(8, 4), torch.randn(3, 4)
    assert.equal(2, check(mlp(), { full, short, full, short, full }):statistics().plans)
  end)

  it("shares the model's parameters, through a change of type too", function()
    local model = mlp()
    local compiled = nn.compile(model)
    compiled:forward(torch.randn(2, 4))
    compiled:float():getParameters():fill(0.5)
    assert.equal(0.5, model:get(3).bias[2])
    assert.near(-math.log(3), compiled:forward(torch.FloatTensor(4):fill(1))[1], 1e-6)
  end)

  it("calls an accUpdateGradParameters that a layer was given after the first pass", function()
    local layer, x, calls = nn.Linear(2, 2), torch.ones(2), 0
    local compiled = nn.compile(nn.Sequential():add(layer))
    compiled:forward(x)
    function layer.accUpdateGradParameters()
      calls = calls + 1
    end
    for step = 1, 2 do
      compiled:forward(x)
      compiled:backwardUpdate(x, x, 0.1)
      assert.equal(step, calls)
    end
  end)

  it("is cloned and saved like any module", function()
    local model, x = mlp(), torch.randn(2, 4)
    local compiled = nn.compile(model, { recompute = { model } })
    local expected = compiled:forward(x)
    gpu.agree(expected, torch.deserialize(torch.serialize(compiled)):forward(x), 0)
  end)

  it("is collected, with its plans", function()
    local held = { nn.compile(mlp()) }
    held[1]:forward(torch.randn(2, 4))
    setmetatable(held, { __mode = "v" })
    collectgarbage()
    assert.is_nil(held[1])
  end)

  it("is collected when its model holds it in a field", function()
    local held = { mlp() }
    held[1].fast = nn.compile(held[1])
    held[1].fast:forward(torch.randn(2, 4))
    setmetatable(held, { __mode = "v" })
    require("jit").flush()
    collectgarbage()
    assert.is_nil(held[1])
  end)

  it("leaves no result of an ordinary pass in the modules inside", function()
    local model, a, g = mlp(), torch.randn(2, 4), torch.randn(2, 3)
    local compiled = nn.compile(model)
    for _ = 1, 2 do
      model:forward(a)
      local expected = model:backward(a, g):clone()
      compiled:forward(torch.randn(2, 4))
      for _, module in ipairs(model:listModules()) do
        assert.same({ 0, 0 }, { module.output:nElement(), module.gradInput:nElement() })
      end
      gpu.agree(expected, model:backward(a, g), 1e-12)
    end
  end)

  it("differentiates the input that backward is given", function()
    check(mlp(), batches(2, 5, 4), {
      pass = function(model, input, gradient)
        model:forward(input * 2)
        model:backward(input, gradient)
      end,
    })
  end)

  it("gives a lone module of a script's own the input that backward is given", function()
    check(nn.SpecCube(), batches(1, 5, 4), {
      pass = function(model, input, gradient)
        model:forward(input * 2)
        model:backward(input, gradient)
      end,
    })
  end)

  it("gives the right gradient for an opaque module with two places", function()
    local cube = nn.SpecCube()
    check(chain(cube, nn.Linear(4, 4), cube, nn.Linear(4, 4), cube), batches(2, 5, 4))
  end)

  it("follows a layer that is frozen between forward and backward, or refuses", function()
    local function frozen_late(...)
      local layer, x = nn.Linear(2, 2), torch.ones(3, 2)
      local compiled = nn.compile(chain(layer, ...))
      compiled:zeroGradParameters()
      compiled:forward(x)
      layer.accGradParameters = function() end
      compiled:backward(x, x)
      return layer.gradWeight:norm()
    end
    assert.equal(0, frozen_late())
    refuses(function()
      frozen_late(nn.Dropout())
    end, "methods have changed since the forward pass")
  end)

  it("runs a model's own forward method", function()
    local model = chain(nn.Abs())
    function model:forward(input)
      return self:updateOutput(input * 2)
    end
    assert.equal(6, nn.compile(model):forward(torch.Tensor({ -3 }))[1])
  end)

  it("skips the gradient of the input on request", function()
    local compiled, x =
      nn.compile(chain(nn.Tanh(), mlp()), { gradInput = false }), torch.randn(2, 4)
    assert.is_nil(compiled:backward(x, compiled:forward(x):clone()))
    assert.equal(1, select(2, compiled:plan():gsub("tanh_grad", "")))
  end)

  it("draws its plan", function()
    local branches =
      fill(nn.ParallelTable(), chain(nn.BatchNormalization(4), nn.ReLU()), nn.SpecCube())
    check(chain(branches, nn.CAddTable()), { batches(2, 3, 4) }):savePlan(folder .. "/plan.dot")
    local text = files.read(folder .. "/plan.dot")
    assert.matches("nn.BatchNormalization + nn.ReLU", text, 1, true)
    assert.matches("nn.SpecCube", text, 1, true)
  end)

  it("refuses bad use, and then works on", function()
    local compiled, x = nn.compile(chain(nn.Tanh(), mlp())), torch.randn(2, 4)
    local function calling(method, ...)
      local arguments = { ... }
      return function()
        compiled[method](compiled, unpack(arguments))
      end
    end
    refuses(calling("backward", x, x), "backward needs a forward pass first")
    refuses(calling("forward", torch.randn(2, 5)), "In 2.1 module", "nn.Linear: size mismatch")
    refuses(calling("forward", x:float()), "the input is Float, but weight is Double")
    refuses(calling("forward", torch.Tensor()), "the input is empty")
    refuses(calling("forward", { x }), "expected a tensor as the input")
    refuses(calling("forward", 3), "expected a tensor as the input")
    compiled:forward(x)
    refuses(calling("backward", x, torch.randn(3, 2)), "a gradOutput of size 2x3, got 3x2")
    refuses(calling("backward", x, torch.randn(2, 3):float()), "gradOutput is Float")
    refuses(calling("backward", x), "expected a gradOutput, got nil")
    assert.same({ 2, 4 }, compiled:backward(x, torch.randn(2, 3)):size():totable())
  end)

  it("refuses bad options", function()
    for text, options in pairs({
      ["there is no option fast"] = { fast = true },
      ["recompute[1] is not a part of the model"] = { recompute = { nn.Tanh() } },
      ["a list of modules as recompute"] = { recompute = true },
    }) do
      refuses(function()
        nn.compile(mlp(), options)
      end, text)
    end
    refuses(nn.compile, "expected a module")
  end)
end)
