-- A method that a script replaces is what every route runs, or the route refuses.
local autograd = require("autograd")
local modules = require("spec.support.modules")
local nn = require("nn")
local onnx = require("onnx")
local torch = require("torch")

local function patch(class, name, method)
  local metatable = torch.getmetatable(class)
  local own = rawget(metatable, name)
  metatable[name] = method
  return function()
    metatable[name] = own
  end
end

local function hundredfold(self, _, gradOutput)
  self.gradInput = gradOutput * 100
  return self.gradInput
end

describe("a method that is replaced on a class", function()
  it("is what autograd and a compiled model differentiate, in its subclasses too", function()
    finally(patch("nn.Threshold", "updateGradInput", hundredfold))
    local model, x = modules.chain(nn.ReLU(), nn.MulConstant(2)), torch.ones(1)
    local f, compiled = autograd.functionalize(model), nn.compile(model:clone())
    assert.equal(
      200,
      autograd(function(y)
        return f(y):sum()
      end)(x)[1]
    )
    compiled:forward(x)
    assert.equal(200, compiled:backward(x, x)[1])
  end)

  it("is run by a backward that would otherwise take one pass", function()
    finally(patch("nn.Linear", "updateGradInput", hundredfold))
    local layer, x = nn.Linear(1, 1), torch.ones(1)
    layer:forward(x)
    assert.equal(100, layer:backward(x, x)[1])
  end)

  it("has no shape and no export", function()
    finally(patch("nn.Tanh", "updateOutput", function() end))
    modules.refuses(function()
      nn.Tanh():outputShape({ 2 })
    end, "no shape rule")
    modules.refuses(function()
      onnx.export(nn.Tanh(), { 2 }, "unwritten.onnx")
    end, "cannot convert nn.Tanh")
  end)
end)
