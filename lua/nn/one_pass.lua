local nn = require("nn.package")
local overrides = require("nn.overrides")
local passes = require("nn.passes")

local HALVES = { "updateGradInput", "accGradParameters" }

---Gives a class a `backward` that does the work of its two backward methods in one pass. A module
---in which a script has replaced either of those runs them in turn instead.
---@param class table with both methods
---@param fused fun(module: any, input: any, gradOutput: any, scale: number): any
return function(class, fused)
  function class:backward(input, gradOutput, scale)
    passes.prepare_backward(self, input)
    local pass = overrides.any(self, HALVES, class) and nn.Module.backward or fused
    return pass(self, input, gradOutput, scale or 1)
  end
end
