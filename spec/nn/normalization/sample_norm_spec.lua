-- Recorded values are those of PyTorch 2.13.0's functions of the same names, in double.
local nn = require("nn")
local sequences = require("spec.support.sequences")
local torch = require("torch")

local close, wave, with_waves = sequences.close, sequences.wave, sequences.with_waves

describe("normalisation of each sample", function()
  it("gives PyTorch's values", function()
    close(
      { 0.69321365, -0.88673922, 0.80599696, -0.15171654, 0.50119999, 0.03392617 },
      with_waves(nn.LayerNorm(3)):forward(wave(1, 2, 3))
    )
    close(
      { 1.06282771, -0.95588640, -0.05477178, -0.95114242, 1.00305304, 0.10790909 },
      with_waves(nn.RMSNorm(3)):forward(wave(1, 2, 3))
    )
    close({
      { 0.89593073, 0.98772949, -0.11872483, 0.89274574 },
      { 0.79751944, 0.55067523, 0.17728614, 0.60480467 },
    }, with_waves(nn.GroupNorm(2, 4)):forward(wave(1, 1, 4, 2)))
  end)

  it("keeps a small spread around a large mean, in float", function()
    local x = torch.FloatTensor({ 1e6 - 1, 1e6 + 1 })
    close({ -1, 1 }, nn.LayerNorm(2, 0):float():forward(x), 1e-6)
  end)

  it("treats a padded batch like its sequences", function()
    sequences.run_alone(with_waves(nn.LayerNorm(3)), 3, 3)
    sequences.run_alone(with_waves(nn.RMSNorm(3)), 3, 3)
  end)

  it("names the sizes that it expected", function()
    assert.error_matches(function()
      nn.LayerNorm(3):forward(torch.zeros(3, 4))
    end, "last sizes are 3, got 3x4")
    assert.error_matches(function()
      nn.GroupNorm(2, 4):forward(torch.zeros(4, 6))
    end, "4 channels in dimension 2, got 4x6")
    assert.error_matches(function()
      nn.GroupNorm(3, 4)
    end, "groups that divide 4, got 3")
  end)
end)
