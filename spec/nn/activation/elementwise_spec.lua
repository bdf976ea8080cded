-- What follows from a layer's being one op. Every such class is found, with no list.
local autograd = require("autograd")
local chain = require("spec.support.modules").chain
local compiling = require("spec.support.compiling")
local files = require("spec.support.files")
local nn = require("nn")
local onnx = require("onnx")
local torch = require("torch")

for name, class in require("pl.tablex").sort(nn) do
  local function build()
    return select(2, pcall(class))
  end
  if type(class) == "table" and class.__formula and torch.isTypeOf(build(), "nn.Module") then
    describe("nn." .. name, function()
      it("fuses with the activation before it", function()
        local model = chain(nn.Sigmoid(), build())
        local plan = compiling.check(model, { torch.randn(130, 130) }):plan()
        assert.matches("| forward +nn." .. name .. " %[", plan)
      end)

      it("has a second derivative", function()
        local layer, x, step = build(), torch.Tensor({ 0.3, 0.8, 2.5 }), 1e-5
        local y = layer:forward(x)
        if y:ne(y):any() then x:div(4) end -- into the domain of asin and acos
        local apply, ones = autograd.functionalize(build()), torch.ones(3)
        local gradient = autograd(function(input)
          return torch.sum(apply(input))
        end)
        local second = autograd(function(input)
          return torch.sum(torch.cmul(gradient(input), input))
        end)(x)
        local function objective(at)
          layer:forward(at)
          return torch.cmul(layer:backward(at, ones), at)
        end
        assert.near(0, second:dist((objective(x + step) - objective(x - step)) / (2 * step)), 1e-6)
      end)

      it("is exported and drawn", function()
        local model, path = chain(build()), os.tmpname()
        finally(function()
          os.remove(path)
        end)
        onnx.export(model, { "N", 3 }, path)
        assert.is_true(#files.read(path) > 0)
        model:saveDot(path, { 2, 3 })
        assert.matches(name, files.read(path))
      end)
    end)
  end
end
