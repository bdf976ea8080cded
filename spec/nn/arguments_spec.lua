local nn = require("nn")
local torch = require("torch")

local function refuses(message, constructor, ...)
  local ok, raised = pcall(constructor, ...)
  assert.is_false(ok)
  assert.matches(message, raised, 1, true)
end

describe("a constructor", function()
  it("refuses an argument too many", function()
    refuses("nn.Tanh: an argument too many, 4: it takes none", nn.Tanh, 4)
    refuses("it takes inputSize, outputSize, bias", nn.Linear, 4, 4, true, 1)
    refuses("too many, false", nn.Mean, 2, nil, false)
    refuses("too many, false", nn.L1Cost, false)
    refuses("nothing after padH", nn.SpatialMaxPooling, 2, 2, 2, 2, 0, 0, true)
    refuses("nothing after groups", nn.SpatialConvolution, 2, 2, 3, 3, 1, 1, 0, 0, 1, 5)
    refuses("too many, false", nn.SpatialConvolution, 2, 2, 3, 3, 1, 1, 0, 0, false)
    refuses("nothing after the list", nn.Permute, { 2, 1 }, 3)
    refuses("a number as a size", nn.View, torch.LongStorage({ 2 }), 3)
  end)

  it("refuses an argument of the wrong kind", function()
    refuses("expected true or false as bias, got 0", nn.Linear, 4, 4, 0)
    refuses('true or false as sizeAverage, got "sum"', nn.MSECriterion, "sum")
    refuses("a number as nInputDims, got true", nn.Sum, 2, true)
    refuses("a number as momentum, got true", nn.BatchNormalization, 4, 1e-5, true)
    refuses("a number as eps, got false", nn.LayerNorm, 4, false)
    refuses("a table with the key bias", nn.SpatialConvolution, 2, 2, 3, 3, { bias = false })
    refuses("true or false as sizeAverage", nn.MSECriterion, torch.ones(3))
  end)

  it("refuses a number that cannot be the setting in its place", function()
    refuses("true or false as sizeAverage, got 0.5", nn.SmoothL1Criterion, 0.5)
    refuses("an eps of at least 0", nn.BatchNormalization, 4, -1)
    refuses("a momentum from 0 to 1", nn.BatchNormalization, 4, 1e-5, 2)
    refuses("a dimension from 1", nn.SoftMax, 0)
  end)

  it("takes arguments by name in a last table", function()
    assert.is_nil(nn.Linear(4, 4, { bias = false }).bias)
    assert.equal(0.25, nn.Dropout({ p = 0.25 }).p)
    local norm = nn.BatchNormalization(4, { affine = false, momentum = 0.5 })
    assert.same({ 1e-5, 0.5, false }, { norm.eps, norm.momentum, norm.affine })
    assert.equal(0, nn.ClassNLLCriterion({ ignoreIndex = 0 }).ignoreIndex)
    local unsized = nn.Linear(nil, 2, { bias = false })
    assert.equal(0, unsized:forward(torch.zeros(3)):norm())
  end)

  it("takes them by name in the place of a word too", function()
    assert.equal("linear", nn.UpSampling(2, { mode = "linear" }).mode)
    local x = torch.Tensor({ 1, 2 })
    assert.same({ 1, 1, 2, 2 }, nn.Pad(1, 1, 1, { mode = "edge" }):forward(x):totable())
    assert.is_true(nn.GELU({ approximate = "tanh" }):forward(x):equal(nn.GELU("tanh"):forward(x)))
    assert.equal(5, nn.Probe({ every = 5 }).every)
  end)

  it("shows the keys of a table that it refuses", function()
    refuses("a table with the keys a, b", nn.Tanh, { a = 1, b = 2 })
  end)

  it("refuses a name that it lacks", function()
    refuses("no option 'bais'; there are bias", nn.Linear, 4, 4, { bais = false })
    refuses("no option 'reduction'", nn.MSECriterion, { reduction = "sum" })
    refuses("no option 'width'", nn.SpatialUpSamplingBilinear, { oheight = 2, width = 2 })
  end)

  it("accepts what Torch7's programs pass to no effect", function()
    local x = torch.Tensor({ 1, 2 })
    assert.same(torch.tanh(x):totable(), nn.Tanh(true):forward(x):totable())
    assert.equal(x, nn.Identity(64, 1e-5):forward(x))
    assert.equal(1, nn.SoftPlus(true).beta)
    assert.equal(0, #nn.ConcatTable(2).modules)
    assert.equal(10, nn.OneHot(10, 2).outputSize)
    assert.equal(1, nn.Mul(10).weight:nElement())
    assert.equal(4, nn.Linear("2", 2, 1, nil).weight:nElement())
  end)

  it("takes the sizes of a sample for nn.Add", function()
    assert.same({ 3, 1, 5 }, nn.Add(3, 1, 5).bias:size():totable())
    assert.same({ 3, 4 }, nn.Add(3, 4).bias:size():totable())
    assert.same({ 1 }, nn.Add(3, true).bias:size():totable())
  end)

  it("adds modules to a container", function()
    local model = nn.Sequential(nn.MulConstant(2), nn.Concat(1, nn.Identity(), nn.AddConstant(1)))
    assert.same({ 2, 3 }, model:forward(torch.ones(1)):totable())
  end)

  it("takes sizeAverage after a criterion's own arguments", function()
    local input, target = torch.zeros(4), torch.ones(4)
    assert.equal(1, nn.MarginCriterion(1):forward(input, target))
    assert.equal(4, nn.MarginCriterion(1, false):forward(input, target))
    assert.equal(8, nn.HingeEmbeddingCriterion({ sizeAverage = false }):forward(input + 2, target))
    assert.near(4 * math.log(2), nn.SoftMarginCriterion(false):forward(input, target), 1e-12)
  end)

  it("leaves a script's own classes alone", function()
    local own = {}
    torch.class("Plain", "nn.Module", own)
    local Passing, parent = torch.class("Passing", "nn.SpatialMaxPooling", own)
    function Passing:__init(...)
      parent.__init(self, ...)
      self.label = select(7, ...)
    end
    assert.equal("Plain", torch.type(own.Plain(1, 2)))
    assert.equal("mine", own.Passing(2, 2, 2, 2, 0, 0, "mine").label)
  end)

  it("leaves a patched __init alone", function()
    local original = nn.Linear.__init
    finally(function()
      nn.Linear.__init = original
    end)
    function nn.Linear:__init(inputSize, outputSize, bias)
      original(self, inputSize, outputSize)
      self.bias:fill(bias)
    end
    assert.equal(0, nn.Linear(2, 2, 0).bias:norm())
  end)

  -- A new layer fails here until its `__arguments` gives the kind of each unusual name.
  it("refuses a function for each parameter that is declared a number or a boolean", function()
    local count = 0
    for name, class in pairs(nn) do
      local init = type(class) == "table" and class.__construct and class.__init
      local info = init and debug.getinfo(init, "Su")
      if info and require("nn.overrides").is_built_in(init) then
        local lines, line = require("pl.utils").readlines(info.source:sub(2)), info.linedefined - 1
        local declared = {}
        while lines[line]:find("^%s*%-%-%-") do
          local parameter, kind = lines[line]:match("@param ([%w_]+)%?? ([^%s?]+)")
          declared[parameter or ""], line = kind, line - 1
        end
        for i = 1, info.nparams - 1 do
          local parameter = debug.getlocal(init, i + 1)
          if ({ number = true, integer = true, boolean = true })[declared[parameter]] then
            local _, raised = pcall(class, unpack({ [i] = print }, 1, i))
            assert.matches("got function", tostring(raised), 1, true, name .. "'s " .. parameter)
            count = count + 1
          end
        end
      end
    end
    assert.is_true(count > 200)
  end)
end)

describe("a softmax with a dimension", function()
  local x = torch.range(1, 48):sin():view(2, 3, 2, 2, 2)
  for _, case in ipairs({ { 2, 2 }, { -1, 5 }, { { dim = 1 }, 1 } }) do
    local given, dim = unpack(case)
    it("works along dimension " .. dim, function()
      local expected = torch.exp(x):cdiv(torch.exp(x):sum(dim):expandAs(x))
      assert.near(0, nn.SoftMax(given):forward(x):dist(expected), 1e-12)
      assert.near(0, nn.SoftMin(given):forward(-x):dist(expected), 1e-12)
      assert.near(0, nn.LogSoftMax(given):forward(x):dist(torch.log(expected)), 1e-12)
      assert.near(0, nn.Jacobian.testJacobian(nn.LogSoftMax(given), x:clone()), 1e-6)
    end)
  end

  it("agrees with autograd and with its compiled form", function()
    local layer = nn.SoftMax(-2)
    local output, gradient = layer:forward(x):clone(), layer:backward(x, x):clone()
    assert.near(0, nn.compile(layer:clone()):forward(x):dist(output), 1e-12)
    local autograd = require("autograd")
    local softmax = autograd.functionalize(layer:clone())
    local derived = autograd(function(input)
      return torch.sum(torch.cmul(softmax(input), x))
    end)(x)
    assert.near(0, derived:dist(gradient), 1e-12)
  end)

  it("refuses one that the input lacks", function()
    refuses("dimension", nn.SoftMax(10).forward, nn.SoftMax(10), torch.ones(2, 10))
  end)
end)
