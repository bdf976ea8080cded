-- A container of the user's own that defines `lower` gets every feature that reads the graph.
local autograd = require("autograd")
local compiling = require("spec.support.compiling")
local derivatives = require("spec.support.derivatives")
local files = require("spec.support.files")
local graphs = require("spec.support.graphs")
local modules = require("spec.support.modules")
local nn = require("nn")
local onnx = require("onnx")
local torch = require("torch")

local chain, refuses = modules.chain, modules.refuses

local home = {}

-- From {x, y} it gives body(x) * settings.scale + y.
local Skip, parent = torch.class("spec.Skip", "nn.Container", home)

function Skip:__init(body)
  parent.__init(self)
  self:add(body)
  self.settings = { scale = 2 }
end

function Skip:updateOutput(input)
  self.output = self:get(1):updateOutput(input[1]) * self.settings.scale + input[2]
  return self.output
end

function Skip:updateGradInput(input, gradOutput)
  local first = self:get(1):updateGradInput(input[1], gradOutput * self.settings.scale)
  self.gradInput = { first, gradOutput }
  return self.gradInput
end

function Skip:accGradParameters(input, gradOutput, scale)
  self:get(1):accGradParameters(input[1], gradOutput * self.settings.scale, scale)
end

function Skip:lower(graph, input)
  local pair = graph:items(input, 2)
  if not pair then return nil end
  local scaled = graph:call(nn.MulConstant(self.settings.scale), graph:call(self:get(1), pair[1]))
  return graph:call(nn.CAddTable(), { scaled, pair[2] })
end

local function skip()
  return home.Skip(chain(nn.Linear(3, 2), nn.Tanh()))
end

local function pair()
  return { torch.randn(4, 3), torch.randn(4, 2) }
end

describe("a container with a lower method", function()
  local folder
  files.scratch(function(made)
    folder = made
    torch.manualSeed(1)
  end)

  it("has shapes, and names the place of a mismatch", function()
    assert.same({ 4, 2 }, skip():outputShape({ { 4, 3 }, { 4, 2 } }))
    refuses(function()
      skip():outputShape({ { 4, 5 }, { 4, 2 } })
    end, "In 1 module of spec.Skip:\nIn 1 module of nn.Sequential:", "nn.Linear")
  end)

  it("is drawn with its edges", function()
    local dot = graphs.dot_of(skip(), { shape = { { 4, 3 }, { 4, 2 } } })
    for _, text in ipairs({ "input[1]", "input[2]", "nn.MulConstant", "nn.CAddTable", "4x3" }) do
      assert.matches(text, dot, 1, true)
    end
    assert.equal(6, select(2, dot:gsub(" %-> ", "")))
  end)

  it("has second derivatives", function()
    local f, params = autograd.functionalize(skip())
    derivatives.check(function(p)
      return f(p.params, p.input)
    end, { params = params, input = pair() })
  end)

  it("compiles to one graph, which follows the fields that it read", function()
    local compiled = compiling.check(skip(), { pair(), pair(), pair() }, {
      change = function(model, step)
        if step == 2 then model.settings.scale = 5 end
        if step == 3 then model.modules[1] = nn.Linear(3, 2) end
      end,
    })
    assert.same({ 1, 0 }, { compiled:statistics().graphs, compiled:statistics().opaque })
  end)

  it("compiles after an opaque module, and is opaque if it guessed wrong about that", function()
    local x = torch.randn(2, 3)
    local compiled = compiling.check(chain(nn.SplitTable(1), home.Skip(nn.Tanh())), { x })
    assert.equal(1, compiled:statistics().opaque)
    local model = chain(nn.SpecCube(), home.Skip(nn.Tanh())) -- The rows of a tensor are its items.
    compiled = nn.compile(model:clone())
    assert.same(model:forward(x):totable(), compiled:forward(x):totable())
    assert.equal(2, compiled:statistics().opaque)
  end)

  it("exports as the built-in containers that compute the same", function()
    local model = skip()
    local first = chain(model:get(1), nn.MulConstant(2))
    local same = chain(nn.ParallelTable():add(first):add(nn.Identity()), nn.CAddTable())
    for name, each in pairs({ own = model, same = same }) do
      onnx.export(each, { { "N", 3 }, { "N", 2 } }, folder .. "/" .. name)
    end
    assert.equal(files.read(folder .. "/same"), files.read(folder .. "/own"))
  end)

  it("is opaque once a script replaces one of its passes", function()
    local model = skip()
    model.accGradParameters = function() end
    assert.equal(1, compiling.check(model, { pair() }):statistics().opaque)
  end)

  it("is told of a result or an argument that is no part of the graph", function()
    local model = skip()
    for text, lower in pairs({
      ["must return a value of the graph, but gave nil"] = function(self, graph, input)
        graph:call(self:get(1), input[1])
      end,
      ["expected a value of the graph, got torch.DoubleTensor"] = function(self, graph)
        return graph:call(self:get(1), torch.ones(3))
      end,
      ["expected a module, got nil"] = function(self, graph, input)
        return graph:call(self:get(2), input)
      end,
    }) do
      model.lower = lower
      refuses(function()
        nn.compile(model):forward(pair())
      end, "spec.Skip", text)
    end
  end)
end)
