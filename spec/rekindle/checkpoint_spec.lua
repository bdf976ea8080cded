local data = require("rekindle.data")
local files = require("spec.support.files")
local nn = require("nn")
local optim = require("optim")
local shell = require("spec.support.shell")
local sys = require("sys")
local torch = require("torch")
local trainer = require("rekindle.trainer")
local training = require("spec.support.training")

describe("a trainer's checkpoint", function()
  local folder, path

  files.scratch(function(scratch)
    folder = scratch
    path = folder .. "/checkpoint.t7"
  end)

  local function fit(changes)
    changes.folder = folder
    return training.outcome(training.options(changes))
  end

  -- Starts a run in another process, and returns its output, whose first line is its id.
  local function start(changes)
    local code = "local t = require('spec.support.training') io.stdout:setvbuf('no') "
      .. ("t.outcome(t.options({ folder = %q, %s }))"):format(folder, changes)
    local quote = require("pl.utils").quote_arg
    return assert(io.popen(("echo $$; exec %s -e %s"):format(quote(shell.th), quote(code))))
  end

  it("resumes to the same bits after kills within and between epochs", function()
    for _, hook in ipairs({
      "onStep = function(at) if at.step == 5 then t.kill_self() end end",
      "onEpoch = t.kill_self",
      "onStep = function(at) if at.step == 20 then t.kill_self() end end, workers = 2",
    }) do
      local process = start("patience = 9, checkpointSteps = 2, " .. hook)
      process:read("*a")
      process:close()
    end
    assert.equal(18, torch.load(path).position.step)
    assert.same(training.outcome(training.options({ patience = 9 })), fit({ patience = 9 }))
    assert.equal(4, select(2, files.read(folder .. "/log.csv"):gsub("\n", "")))
  end)

  it("resumes to the same bits after kills from outside, while it is being written", function()
    for round = 1, 5 do
      -- The last step waits, so that no kill comes too late.
      local hook = "function(at) print(at.step) while at.step == at.steps do sys.sleep(1) end end"
      local process = start("epochs = 12, checkpointSeconds = 0, onStep = " .. hook)
      local id = process:read("*l")
      assert.truthy(tonumber(process:read("*l")))
      if round == 1 then assert.equal("2", process:read("*l")) end -- Step 1 has been saved.
      sys.sleep(0.002 * round)
      files.shell("kill -KILL %s", id)
      process:close()
    end
    assert.is_true(torch.load(path).position.step > 0)
    assert.same(training.outcome(training.options({ epochs = 12 })), fit({ epochs = 12 }))
  end)

  it("keeps the state of any method, and the caller's own", function()
    local function remembering(objective, x, config)
      config.calls = (config.calls or 0) + 1
      config.rate = config.rate * 0.9
      x:add(-config.rate / config.calls, select(2, objective(x)))
    end
    for _, method in ipairs({ optim.rprop, optim.lbfgs, remembering }) do
      local function options(epochs, place, extra)
        local changes = { method = method, epochs = epochs, folder = place, extra = extra }
        local result = training.options(changes, true)
        result.schedule, result.config = nil, method == optim.lbfgs and { maxIter = 2 } or {}
        if method == remembering then result.config.rate = 0.1 end
        return result
      end
      os.remove(path)
      local extra = {}
      trainer.fit(options(1, folder, { seen = 5 }))
      assert.same(training.outcome(options(2)), training.outcome(options(2, folder, extra)))
      assert.same({ seen = 5 }, extra)
    end
  end)

  it("is refused, and kept, if it belongs to another run or cannot be read", function()
    fit({ epochs = 1 })
    local bytes = files.read(path)
    files.refuses("its totalBatchSize is 8, but this run's is 4", fit, { batchSize = 4 })
    files.refuses("its method is adam, but this run's is sgd", fit, { method = optim.sgd })
    files.refuses(
      "its model is nn.Sequential, but this run's is nn.Linear",
      fit,
      { model = nn.Linear(4, 3) }
    )
    local weighted = nn.CrossEntropyCriterion(torch.Tensor({ 1, 2, 3 }))
    files.refuses("criterion.nll.weights is nil", fit, { criterion = weighted })
    assert.equal(bytes, files.read(path))
    files.write(path, bytes:sub(1, 999))
    files.refuses("cannot resume from " .. path, fit, {})
    torch.save(path, { format = "rekindle.checkpoint", version = 99 })
    files.refuses("version 99", fit, {})
    assert.equal(3, #fit({ resume = false }).history)
  end)

  -- Fits a line of modules, from 2 features to 2, and returns the outcome.
  local function fit_around(middle, changes)
    torch.manualSeed(1)
    math.randomseed(1)
    local model = nn.Sequential():add(nn.Linear(2, 2)):add(middle())
    local options = { model = model, criterion = nn.MSECriterion(), batchSize = 2, quiet = true }
    options.train = data.tensors(torch.randn(8, 2), torch.randn(8, 2))
    return training.outcome(require("pl.tablex").update(options, changes))
  end

  it("is refused if a class, a setting, the wiring or the criterion differs", function()
    local function leaky(slope)
      return function()
        return nn.LeakyReLU(slope)
      end
    end
    local function dag(is_swapped)
      return function()
        local net, first, tanh, minus = nn.DAG(), nn.Identity(), nn.Tanh(), nn.CSubTable()
        net:connect(first, tanh)
        net:connect(is_swapped and tanh or first, minus)
        net:connect(is_swapped and first or tanh, minus)
        return net:setInput(first):setOutput(minus)
      end
    end
    local function graph(is_skipping)
      return function()
        require("nngraph")
        local x = nn.Identity()()
        local y = nn.Tanh()(x)
        return nn.gModule({ x }, { nn.CAddTable()({ nn.Abs()(y), is_skipping and x or y }) })
      end
    end
    for _, case in ipairs({
      { nn.Tanh, nn.ReLU, "model.2 is nn.Tanh, but this run's is nn.ReLU" },
      { leaky(0.1), leaky(0.2), "model.2.negval is 0.1, but this run's is 0.2" },
      { dag(false), dag(true), "model.2.predecessors" },
      { graph(false), graph(true), "model.2.wiring" },
    }) do
      fit_around(case[1], { folder = folder, resume = false })
      files.refuses(case[3], fit_around, case[2], { folder = folder })
      assert.equal(2, #fit_around(case[1], { folder = folder, epochs = 2 }).history)
    end
    local summed = { folder = folder, criterion = nn.MSECriterion(false) }
    files.refuses("criterion.sizeAverage is true", fit_around, graph(false), summed)
  end)

  it("serves the very model that wrote it, also compiled", function()
    local options = training.options({ folder = folder, epochs = 1 })
    options.model:add(nn.L1Penalty(1e-3))
    trainer.fit(options)
    options.model, options.epochs = nn.compile(options.model), 2
    assert.equal(2, #trainer.fit(options))
  end)

  it("holds math.random, annealed settings and what a layer remembers", function()
    local function run(place, last_step)
      local scale
      local function middle()
        scale = nn.MulConstant(1)
        return nn.Sequential():add(scale):add(nn.View(1, -1, 2)):add(nn.SeqLSTM(2, 2):remember())
      end
      local function on_step(at)
        if at.step == last_step then error("interrupted") end
        scale.constant_scalar = scale.constant_scalar + math.random()
      end
      return fit_around(
        middle,
        { folder = place, checkpointSteps = 1, onStep = on_step, epochs = 2 }
      )
    end
    files.refuses("interrupted", run, folder, 3)
    assert.same(run(), run(folder))
  end)

  it("is written ever more rarely in a long run of quick epochs, and the log is whole", function()
    local saves = spy.on(torch, "save")
    finally(function()
      saves:revert()
    end)
    fit_around(nn.Tanh, { folder = folder, epochs = 200, batchSize = 8, checkpointSeconds = 1e9 })
    assert.is_true(#saves.calls < 100)
    assert.equal(200, #torch.load(path).history)
    assert.equal(201, select(2, files.read(folder .. "/log.csv"):gsub("\n", "")))
  end)

  it("refuses at once what it could not read back", function()
    files.refuses("checkpoint.extra.hook is a function", fit, { extra = { hook = print } })
  end)
end)
