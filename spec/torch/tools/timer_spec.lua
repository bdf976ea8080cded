local torch = require("torch")

local function spin(seconds)
  local start = torch.tic()
  repeat
  until torch.toc(start) > seconds
end

describe("torch.Timer", function()
  it("counts from its creation, and adds up its runs", function()
    local timer = torch.Timer()
    spin(0.01)
    timer:stop():resume()
    spin(0.01)
    local times = timer:time()
    assert.is_true(times.real > 0.019 and times.user + times.sys > 0)
  end)

  it("stands still while stopped, also after a reset", function()
    local timer = torch.Timer():stop()
    local before = timer:time()
    spin(0.002)
    assert.same(before, timer:time())
    assert.same({ real = 0, user = 0, sys = 0 }, timer:reset():time())
  end)
end)

describe("torch.isatty", function()
  it("is false for a file on disk, open or closed", function()
    local file = io.tmpfile()
    assert.is_false(torch.isatty(file))
    file:close()
    assert.is_false(torch.isatty(file))
  end)
end)
