local torch = require("torch")

describe("temporaries", function()
  it("of any size never share memory while they live", function()
    local kept = {}
    for round = 1, 3 do
      for i = 1, 60 do
        local size = math.floor(1.2 ^ i) + round
        kept[i + 60 * (round % 2)] = { torch.ByteTensor(size):fill(i), i * size }
      end
      collectgarbage()
      for _, pair in pairs(kept) do
        assert.equal(pair[2], pair[1]:sum())
      end
    end
  end)
end)
