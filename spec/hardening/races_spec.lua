-- Programs that race on purpose. They may compute anything, but must not crash. They are kept out
-- of spec/threads, which runs under ThreadSanitizer.
local threads = require("threads")
local torch = require("torch")

-- Calls `change(x, round)` many times, while another thread keeps using x.
local function race(change)
  local x, passes = torch.ones(300, 300), torch.zeros(2)
  threads.serialization("threads.sharedserialize")
  local pool = threads.Threads(1)
  threads.serialization("threads.serialize")
  local function use()
    x:fill(1):add(x:t():clone()):sum()
  end
  pool:addjob(function()
    while passes[2] == 0 do
      pcall(use)
      passes[1] = passes[1] + 1
    end
  end)
  local round = 0
  while round < 200 or passes[1] < 20 do
    round = round + 1
    change(x, round % 200)
  end
  passes[2] = 1
  pool:terminate()
  return x
end

describe("a shared tensor that another thread is using", function()
  it("can be resized", function()
    local x = race(function(x, round)
      x:resize(300 + 2 * round, 300):resize(7, 3)
    end)
    assert.same({ 7, 3 }, x:size():totable())
  end)

  it("can be emptied and pointed elsewhere", function()
    local x = race(function(x, round)
      x:set():set(torch.Tensor(200 + round, 300)):resize(200, 300)
    end)
    assert.same({ 200, 300 }, x:size():totable())
  end)

  it("can have its storage shrunk and grown", function()
    local x = race(function(x, round)
      x:storage():resize(1):resize(90000 + 1000 * round)
    end)
    assert.equal(90000, x:fill(1):sum())
  end)
end)
