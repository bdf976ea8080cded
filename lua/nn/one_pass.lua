local nn = require("nn.package")
local overrides = require("nn.overrides")
local passes = require("nn.passes")

---Gives a class a `backward` that does the work of its two backward methods in one pass. A module
---in which a script has replaced either of those runs them in turn instead.
---@param class table with both methods
---@param fused fun(module: any, input: any, gradOutput: any, scale: number): any
return function(class, fused)
  function class:backward(input, gradOutput, scale)
    if
      overrides.one(self, "updateGradInput", class)
      or overrides.one(self, "accGradParameters", class)
    then
      return nn.Module.backward(self, input, gradOutput, scale)
    end
    passes.prepare_backward(self, input)
    return fused(self, input, gradOutput, scale or 1)
  end
end
