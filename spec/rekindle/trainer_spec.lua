local data = require("rekindle.data")
local files = require("spec.support.files")
local gpu = require("spec.support.gpu")
local nn = require("nn")
local optim = require("optim")
local shell = require("spec.support.shell")
local tablex = require("pl.tablex")
local terminal = require("spec.support.terminal")
local torch = require("torch")
local trainer = require("rekindle.trainer")
local training = require("spec.support.training")

-- Options to fit y = w x to the one point (1, 2), from w = 0, where the gradient is -4.
local function line(changes)
  local model = nn.Mul()
  model.weight:zero()
  return tablex.update({
    model = model,
    criterion = nn.MSECriterion(),
    train = data.tensors(torch.Tensor({ { 1 } }), torch.Tensor({ { 2 } })),
    method = optim.sgd,
    config = { learningRate = 0.25 },
    quiet = true,
  }, changes or {})
end

local function fitted(changes)
  local options = line(changes)
  local history = trainer.fit(options)
  return options.model.weight[1], history
end

describe("trainer.fit", function()
  it("takes the method's steps, and records each epoch's loss", function()
    local weight, history = fitted({ epochs = 2 })
    assert.same({ 1.5, 4, 1 }, { weight, history[1].loss, history[2].loss })
  end)

  it("records the method's own rate if the config has none", function()
    local weight, history = fitted({ config = {} })
    assert.same({ 0.004, 0.001 }, { weight, history[1].rate })
  end)

  it("evaluates a model with 16-bit parameters on float batches", function()
    local model = nn.Linear(1, 1, false):storeParametersAs("torch.BFloat16Tensor")
    model.weight:fill(0.5)
    local given = { model = model, criterion = nn.MSECriterion():float(), data = line().train }
    assert.equal(2.25, trainer.evaluate(given).loss)
  end)

  it("says that 16-bit parameters cannot learn", function()
    local model = nn.Linear(1, 1):storeParametersAs("torch.BFloat16Tensor")
    files.refuses("torch.BFloat16Tensor cannot learn", fitted, { model = model })
  end)

  it("trains in training mode after onStep has evaluated the model", function()
    local dropout, modes = nn.Dropout(), {}
    local model = nn.Sequential(nn.Mul(), dropout)
    local train = data.tensors(torch.ones(3, 1), torch.ones(3, 1))
    local function measure()
      table.insert(modes, dropout.train)
      trainer.evaluate({ model = model, criterion = nn.MSECriterion(), data = train })
    end
    trainer.fit(line({ model = model, train = train, batchSize = 1, onStep = measure }))
    assert.same({ true, true, true }, modes)
  end)

  it("refuses before the first step to save the model as a folder or as the checkpoint", function()
    local folder = shell.folder()
    finally(function()
      require("paths").rmall(folder, "yes")
    end)
    for _, save in ipairs({ folder, folder .. "/new/", folder .. "/checkpoint.t7" }) do
      local options = line({ folder = folder, save = save, onStep = error })
      files.refuses("save must name a file of its own", trainer.fit, options)
    end
  end)

  it("numbers the classes of validation and test sets as in training", function()
    local train = data.tensors(torch.eye(3), torch.range(1, 3))
    local test = data.tensors(torch.eye(3):sub(2, 3), torch.range(1, 2))
    train.classes, test.classes = { "a", "b", "c" }, { "b", "c" }
    local model = nn.Linear(3, 3):noBias()
    model.weight:eye(3)
    local common = {
      model = model,
      criterion = nn.CrossEntropyCriterion(),
      metrics = { accuracy = trainer.accuracy },
    }
    local history =
      trainer.fit(tablex.union(common, { train = train, validation = test, quiet = true }))
    common.model, common.data = torch.deserialize(torch.serialize(model)), test
    assert.same({ 1, 1 }, { history[1].accuracy, trainer.evaluate(common).accuracy })
  end)

  it("clips the gradient by its norm or by its values", function()
    assert.equal(0.25 * 2, (fitted({ clipNorm = 2 })))
    assert.equal(0.25 * 3, (fitted({ clipValue = 3 })))
  end)

  it("works with methods that evaluate many times, or return another point", function()
    torch.manualSeed(1)
    assert.near(2, fitted({ method = optim.lbfgs, config = {} }), 1e-6)
    assert.near(2, fitted({ method = optim.de, config = { maxFEs = 500 } }), 1e-2)
    local config = { sigma = 1e-9, maxEval = 1 }
    assert.near(0, fitted({ method = optim.cmaes, config = config }), 1e-6)
  end)

  it("leaves a frozen weight alone, whatever the method", function()
    local function decaying(objective, x)
      x:mul(0.9):add(-0.1, select(2, objective(x)))
    end
    for method, config in pairs({
      [optim.adamw] = {},
      [optim.sgd] = { weightDecay = 1 },
      [decaying] = {},
    }) do
      local frozen, free = nn.Mul(), nn.Mul()
      local before = { frozen.weight[1], free.weight[1] }
      local model = nn.Sequential():add(nn.LearningRateFactor(frozen, 0)):add(free)
      trainer.fit(line({ model = model, method = method, config = config, epochs = 2 }))
      assert.equal(before[1], frozen.weight[1])
      assert.not_equal(before[2], free.weight[1])
    end
  end)

  it("learns to classify, and measures what trainer.evaluate does", function()
    local options = training.options({ epochs = 8, workers = 1 })
    local last = trainer.fit(options)[8]
    assert.is_true(last.accuracy > 0.75)
    local results = trainer.evaluate({
      model = options.model,
      criterion = nn.CrossEntropyCriterion(nil, false),
      data = options.validation,
      metrics = options.metrics,
      batchSize = 5,
    })
    assert.near(last.accuracy, results.accuracy, 1e-12)
    assert.near(last.validation, results.loss, 1e-12)
  end)

  it("follows a schedule, and leaves the caller's config alone", function()
    local function rates(schedule, epochs)
      local config = { learningRate = 1 } -- so the loss stays at 4
      local _, history = fitted({ schedule = schedule, epochs = epochs, config = config })
      assert.same({ learningRate = 1 }, config)
      return tablex.imap(function(record)
        return tonumber(("%.3f"):format(record.rate))
      end, history)
    end
    local schedules = trainer.schedules
    assert.same({ 0.25, 0.75, 0.75, 0.25 }, rates(schedules.linear(0.5), 4))
    assert.same({ 0.854, 0.146 }, rates(schedules.cosine(), 2))
    assert.same({ 1, 1, 0.5, 0.5, 0.25 }, rates(schedules.steps(2, 0.5), 5))
    assert.same({ 1, 0.1, 0.1, 0.01 }, rates(schedules.steps({ 1, 3 }), 4))
    assert.same({ 1, 1, 1, 0.5 }, rates(schedules.plateau(2, 0.5), 4))
  end)

  it("stops early, and keeps the best epoch's weights", function()
    local validation = data.tensors(torch.Tensor({ { 1 } }), torch.Tensor({ { 1.4 } }))
    local weight, history = fitted({ validation = validation, epochs = 50, patience = 3 })
    assert.same({ 1.5, 5 }, { weight, #history })
  end)

  it("writes a log, plots and the model", function()
    local folder = files.new_folder()
    local metrics = {
      ['=a,"<b>'] = function()
        return 0.5
      end,
    }
    local validation = line().train
    fitted({
      folder = folder,
      save = folder .. "/new/net.t7",
      validation = validation,
      metrics = metrics,
    })
    local log = files.read(folder .. "/log.csv"):gsub("\n1,1,[^,]*", "\n1,1,T")
    assert.equal('epoch,step,seconds,rate,loss,validation,"\'=a,""<b>"\n1,1,T,0.25,4,1,0.5\n', log)
    assert.matches(">validation<", files.read(folder .. "/loss.svg"))
    assert.matches("&lt;b&gt;", files.read(folder .. "/metrics.svg"))
    assert.equal(1, torch.load(folder .. "/new/net.t7").weight[1])
    files.remove_folder(folder)
  end)

  it("shows a bar with the loss and the rate on a terminal", function()
    local script = "package.path = %q require('rekindle.trainer').fit(%s.options({quiet = false}))"
    script = script:format(
      require("paths").cwd() .. "/?.lua;" .. package.path,
      "require('spec.support.training')"
    )
    local folder = shell.folder({ ["main.lua"] = script })
    local session = terminal(folder, "main.lua")
    assert.truthy(session:expect("8/8 [^\n]*loss %d%.%d+  rate %d.*epoch 1/3: [^\n]* left%)"))
    session:close()
    files.remove_folder(folder)
  end)

  it("refuses options that it could only ignore", function()
    files.refuses("no option 'epoch'", fitted, { epoch = 2 })
    files.refuses(
      "model must be an nn.Module, got nil",
      trainer.fit,
      { criterion = nn.MSECriterion() }
    )
    files.refuses("config.learningRate", fitted, { config = {}, schedule = math.abs })
    files.refuses("config: there is no option 'lr'", fitted, { config = { lr = 1 } })
    files.refuses("measures no 'accuracy'", fitted, { maximize = "accuracy" })
    files.refuses("cannot make the folder", fitted, { folder = "/dev/null/run" })
  end)
end)

describe("trainer.evaluate", function()
  local T = torch.Tensor

  -- The results, which must be the same with every size of batch.
  local function evaluate(criterion, outputs, targets, metric)
    local first
    for size = 1, 4 do
      local results = trainer.evaluate({
        model = nn.Identity(),
        criterion = criterion,
        data = data.tensors(outputs, targets),
        metrics = { accuracy = metric or trainer.accuracy },
        batchSize = size,
      })
      first = first or results
      assert.near(0, training.gap(first, results), 1e-12)
    end
    return first
  end

  local scores = T({ { -1, -2 }, { -4, -3 }, { -5, -6 }, { -7, -8 } })

  it("leaves out ignored targets, and weighs classes over the whole set", function()
    local results = evaluate(nn.ClassNLLCriterion(T({ 1, 3 }), true, 0), scores, T({ 1, 0, 2, 0 }))
    assert.same({ loss = (1 + 3 * 6) / 4, accuracy = 0.5 }, results)
    results = evaluate(nn.ClassNLLCriterion(T({ 1, 0 })), scores, T({ 1, 1, 2, 1 }))
    assert.near(2 / 3, results.accuracy, 1e-12)
  end)

  it("normalises each part of a compound criterion in its own way", function()
    local criterion =
      nn.ParallelCriterion():add(nn.ClassNLLCriterion()):add(nn.AbsCriterion(false), 2)
    local targets = { T({ 1, -100, -100, 2 }), torch.zeros(4, 2) }
    local results = evaluate(criterion, { scores, scores }, targets, function(output, target)
      return trainer.accuracy(output[1], target[1], criterion.criterions[1])
    end)
    assert.same({ loss = (1 + 8) / 2 + 2 * 36 / 4, accuracy = 0.5 }, results)
  end)

  it("takes a criterion of one's own for a mean over samples, unless it has a divisor", function()
    local criterion, classes = nn.Criterion(), T({ 1, 1, 1, 1 })
    function criterion.updateOutput(_, input)
      return input:mean()
    end
    assert.near(-4.5, evaluate(criterion, scores, classes).loss, 1e-12)
    function criterion.updateOutput(_, input)
      return input:sum()
    end
    function criterion.divisor() end
    assert.near(-9, evaluate(criterion, scores, classes).loss, 1e-12)
  end)

  it("judges accuracy by the criterion's rule", function()
    local logits, marks = T({ 0.2, 0.3, -1, 2 }), T({ 1, 1, 0, 0 })
    local squashed = nn.ModuleCriterion(nn.BCECriterion(), nn.Sigmoid())
    assert.equal(0.75, evaluate(nn.MultiLabelSoftMarginCriterion(), logits, marks).accuracy)
    assert.equal(0.75, evaluate(squashed, logits, marks).accuracy)
    assert.equal(0.75, evaluate(nn.MarginCriterion(), logits, marks * 2 - 1).accuracy)
    assert.equal(0.5, evaluate(nn.ClassSimplexCriterion(2), scores, T({ 1, 1, 2, 2 })).accuracy)
    local pixels = T({ 1, 2, 2, -100 }):view(4, 1, 1)
    local results = evaluate(nn.SpatialCrossEntropyCriterion(), scores:view(4, 2, 1, 1), pixels)
    assert.near(2 / 3, results.accuracy, 1e-12)
    files.refuses("no rule for accuracy", evaluate, nn.HingeEmbeddingCriterion(), logits, marks)
  end)
end)

describe("trainer.accuracy", function()
  local T = torch.Tensor
  local scores = T({ { 2, 1 }, { -2, -1 }, { 3, 4 }, { 0, -1 } })

  it("takes classes, or one-hot rows", function()
    assert.equal(0.75, trainer.accuracy(scores, T({ 1, 2, 1, 1 })))
    assert.equal(0.75, trainer.accuracy(scores, T({ { 1, 0 }, { 0, 1 }, { 1, 0 }, { 1, 0 } })))
  end)

  it("takes a probability for each sample", function()
    assert.equal(0.5, trainer.accuracy(T({ { 0.9 }, { 0.6 } }), T({ 1, 0 })))
  end)

  it("refuses targets that it would misread", function()
    files.refuses("must be 0 and 1", trainer.accuracy, T({ 0.9, -0.9 }), T({ 1, -1 }))
    files.refuses("must mark one class", trainer.accuracy, scores, torch.ones(4, 2))
    files.refuses("4 predictions for 3 targets", trainer.accuracy, scores, torch.ones(3))
    files.refuses("expected two tensors", trainer.accuracy, { scores }, torch.ones(4))
  end)
end)

describe("trainer.fit at a NaN", function()
  local function around(layer)
    local model = nn.Sequential():add(nn.Mul()):add(nn.Sequential():add(nn.Identity()):add(layer))
    model:get(1).weight:fill(-1)
    return { model = model:add(nn.Tanh()) }
  end

  it("names the layer whose output has it, before it spoils the weights", function()
    local options = around(nn.Log())
    files.refuses("step 1 (epoch 1): NaN in the output of module 2.2 (nn.Log)", fitted, options)
    assert.equal(-1, options.model:get(1).weight[1])
    assert.is_nil(rawget(options.model:get(1), "updateOutput"))
  end)

  it("names the layer whose gradient has it", function()
    local layer = nn.Identity()
    layer.updateGradInput = function(self, _, gradient)
      self.gradInput = gradient * (0 / 0)
      return self.gradInput
    end
    files.refuses("NaN in the gradInput of module 2.2 (nn.Identity)", fitted, around(layer))
  end)

  it("gives a DAG's label", function()
    local net, first, root = nn.DAG(), around(nn.Identity()).model, nn.Log()
    net:connect(first, root)
    net:setInput(first):setOutput(root):setLabel(root, "log")
    files.refuses('module 2 "log" (nn.Log)', fitted, { model = net })
  end)

  it("blames the data, or an update", function()
    local train = data.tensors(torch.Tensor({ { 0 / 0 } }), torch.ones(1, 1))
    files.refuses("NaN in the input", fitted, { train = train })
    local config = { learningRate = 1e308 }
    files.refuses(
      "an infinity in the parameters of the model (nn.Mul)",
      fitted,
      { config = config }
    )
  end)
end)

gpu.describe("trainer.fit", function()
  it("trains and resumes with the GPU's random numbers", function()
    local folder = files.new_folder()
    local function outcome(changes)
      local options = training.options(changes)
      require("cutorch").manualSeed(3)
      options.model:cuda()
      options.criterion:cuda()
      return training.outcome(options)
    end
    local function interrupt(at)
      if at.step == 12 then error("interrupted") end
    end
    files.refuses(
      "interrupted",
      outcome,
      { folder = folder, checkpointSteps = 5, onStep = interrupt }
    )
    assert.same(outcome({}), outcome({ folder = folder }))
    files.remove_folder(folder)
  end)
end)
