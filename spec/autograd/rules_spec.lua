local derivatives = require("spec.support.derivatives")
local expressions = require("spec.support.expressions")
local torch = require("torch")

describe(
  "autograd's rules agree with differences, in both modes and to the second order:",
  function()
    for _, source in ipairs(expressions.sources) do
      it(source, function()
        torch.manualSeed(1)
        derivatives.check(expressions.compile(source), expressions.point())
      end)
    end
  end
)
