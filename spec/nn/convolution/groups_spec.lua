local nn = require("nn")
local sequences = require("spec.support.sequences")
local torch = require("torch")

describe("a convolution in groups", function()
  for name, arguments in pairs({
    SpatialConvolution = { 3, 3, 1, 1, 1, 1 },
    SpatialDilatedConvolution = { 2, 2, 1, 1, 0, 0, 2, 2 },
    SpatialFullConvolution = { 3, 3, 2, 2, 1, 1, 0, 0 },
    VolumetricConvolution = { 2, 2, 2, 1, 1, 1, 0, 0, 0 },
  }) do
    it("is one " .. name .. " for each group", function()
      local alone = nn[name](2, 3, unpack(arguments))
      table.insert(arguments, 2)
      local grouped = nn[name](4, 6, unpack(arguments))
      local x = name:find("^Vol") and torch.randn(2, 4, 3, 3, 3) or torch.randn(2, 4, 5, 5)
      for group, y in ipairs(grouped:forward(x):chunk(2, 2)) do
        alone.weight:copy(grouped.weight:chunk(2, 1)[group])
        alone.bias:copy(grouped.bias:chunk(2, 1)[group])
        sequences.close(alone:forward(x:chunk(2, 2)[group]), y)
      end
    end)
  end

  it("needs groups that divide both counts of planes", function()
    assert.error_matches(function()
      nn.SpatialConvolution(4, 6, 3, 3, 1, 1, 0, 0, 4)
    end, "groups that divide both counts of planes, got 4")
  end)
end)
