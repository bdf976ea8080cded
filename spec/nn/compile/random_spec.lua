local compiling = require("spec.support.compiling")
local gpu = require("spec.support.gpu")

local SEEDS = tonumber(os.getenv("REKINDLE_SEEDS")) or 60

describe("nn.compile on random graphs", function()
  it("gives the ordinary results, gradients and running statistics", function()
    for seed = 1, SEEDS do
      compiling.check_random(seed, function(value)
        return value
      end)
    end
  end)
end)

gpu.describe("nn.compile on random graphs", function()
  it("gives the ordinary results, gradients and running statistics", function()
    for seed = 1, SEEDS / 10 do
      compiling.check_random(seed, function(value)
        return value:type("torch.CudaDoubleTensor")
      end)
    end
  end)
end)
