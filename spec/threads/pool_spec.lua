local shell = require("spec.support.shell")
local threads = require("threads")
local torch = require("torch")

describe("threads.Threads", function()
  local pool

  local function start(serialization, ...)
    threads.serialization(serialization)
    local results
    pool, results = threads.Threads(...)
    threads.serialization("threads.serialize")
    return results
  end

  local function call(job, ...)
    local results
    pool:addjob(job, function(...)
      results = { ... }
    end, ...)
    pool:synchronize()
    return unpack(results, 1, table.maxn(results))
  end

  after_each(function()
    if pool then pool:terminate() end
  end)

  it(
    "runs each initialiser in each thread, and returns the last one's results by thread",
    function()
      local results = start("threads.serialize", 3, function(thread)
        _G.base = thread * 10
      end, function()
        return _G.base + _G.__threadid
      end)
      assert.same({ { 11 }, { 22 }, { 33 } }, results)
    end
  )

  it("runs every job once, with its upvalues and arguments", function()
    start("threads.serialize", 2)
    local total = 0
    for i = 1, 100 do
      pool:addjob(function(factor)
        return i * factor
      end, function(product)
        total = total + product
      end, 2)
    end
    pool:synchronize()
    assert.equal(100 * 101, total)
    assert.is_false(pool:hasjob())
  end)

  it("keeps nils among arguments and results", function()
    start("threads.serialize", 1)
    assert.same(
      { 3, nil, 5 },
      { call(function(...)
        return select("#", ...), nil, 5
      end, nil, 1, nil) }
    )
  end)

  it("sends a job to the thread it names in specific mode", function()
    start("threads.serialize", 3)
    pool:specific(true)
    local seen = {}
    for thread = 1, 3 do
      pool:addjob(thread, function()
        return _G.__threadid
      end, function(id)
        seen[thread] = id
      end)
    end
    pool:synchronize()
    assert.same({ 1, 2, 3 }, seen)
    for _, thread in ipairs({ 0, 1.5, 4, "1" }) do
      assert.error_matches(function()
        pool:addjob(thread, print)
      end, "from 1 to 3")
    end
  end)

  it("stops accepting jobs while results go unread", function()
    start("threads.serialize", 2)
    local added = 0
    for _ = 1, 20 do
      if pool:acceptsjob() then
        pool:addjob(function() end)
        added = added + 1
      end
      require("sys").sleep(0.002)
    end
    assert.is_true(added >= 2 and added <= 2 * 3) -- queued, running and finished
  end)

  it("copies tensors by default", function()
    start("threads.serialize", 1)
    local x = torch.zeros(2)
    assert.equal(
      2,
      call(function()
        return x:fill(1):sum()
      end)
    )
    assert.equal(0, x:sum())
  end)

  it("shares tensors and storages both ways with sharedserialize", function()
    start("threads.sharedserialize", 1)
    local x, storage = torch.FloatTensor(), torch.IntStorage(1)
    local made, address = call(function()
      x:resize(3):fill(7)
      storage[1] = 9
      local fresh = torch.ones(2)
      return fresh, torch.pointer(fresh)
    end)
    assert.same({ 7, 7, 7 }, x:totable())
    assert.equal(9, storage[1])
    assert.equal(address, torch.pointer(made))
  end)

  it("shows each thread where another has pointed a shared tensor", function()
    start("threads.sharedserialize", 1)
    local x = torch.zeros(2)
    call(function()
      rawset(_G, "kept", x)
    end)
    x:set(torch.Tensor({ { 1, 2, 3 } }))
    local seen = call(function()
      local kept = rawget(_G, "kept")
      local values = kept:totable()
      kept:set()
      return values
    end)
    assert.same({ { { 1, 2, 3 } }, 0 }, { seen, x:dim() })
  end)

  it("gives each thread a stream of math.random of its own", function()
    local drawing, draws = threads.Threads(2, function()
      return math.random()
    end)
    drawing:terminate()
    assert.are_not.equal(draws[1][1], draws[2][1])
  end)

  it("has table.unpack in its threads, as Torch7's LuaJIT did", function()
    start("threads.serialize", 1)
    assert.equal(2, call(loadstring("return table.unpack({ 2 })")))
  end)

  it("lets a job hold libraries and their functions", function()
    start("threads.serialize", 1)
    local image, floor = require("image"), math.floor
    assert.equal(
      4,
      call(function()
        return floor(image.scale(torch.ones(1, 1), 2, 2):sum() + 0.5)
      end)
    )
  end)

  it("raises a job's error with its traceback, and stays usable", function()
    start("threads.serialize", 1)
    local _, message = pcall(call, function()
      local function inner()
        error("boom")
      end
      inner()
    end)
    assert.matches("^%[thread 1 callback%] .*pool_spec.lua:%d+: boom\n.*function 'inner'", message)
    assert.equal(1, call(math.abs, -1))
  end)

  it("reports what cannot cross, in either direction", function()
    start("threads.serialize", 1)
    assert.has_error(function()
      call(print, coroutine.create(print))
    end)
    assert.matches("thread 1 callback", select(2, pcall(call, coroutine.create, function() end)))
    assert.is_false(pool:hasjob())
  end)

  it("refuses to wait for no job, and to work once terminated", function()
    start("threads.serialize", 1)
    assert.error_matches(function()
      pool:dojob()
    end, "there is no job")
    pool:terminate()
    assert.error_matches(function()
      pool:addjob(print)
    end, "terminated")
  end)

  it("lets one thread at a time into a safe function", function()
    start("threads.sharedserialize", 3)
    local counter = torch.zeros(1)
    local increment = threads.safe(function()
      local before = counter[1]
      require("sys").sleep(0.001)
      counter[1] = before + 1
    end)
    for _ = 1, 30 do
      pool:addjob(increment)
    end
    pool:synchronize()
    assert.equal(30, counter[1])
  end)

  it("passes jobs through a Queue", function()
    start("threads.serialize", 1)
    local queue = threads.Queue(1)
    pool:addjob(function()
      for i = 1, 3 do
        queue:addjob(math.sqrt, i * i)
      end
    end)
    assert.same({ 1, 2, 3 }, { (queue:dojob()), (queue:dojob()), (queue:dojob()) })
  end)

  it("gives workers the script's package paths", function()
    local main = "print(select(2, require('threads')(1, function() return require('b') end))[1][1])"
    assert.equal(
      "5\n",
      (shell.run("a/main.lua", { ["a/main.lua"] = main, ["a/b.lua"] = "return 5" }))
    )
  end)

  it("collects the batches that it receives", function()
    local output = shell.script([[
      local threads = require("threads")
      threads.serialization("threads.sharedserialize")
      local pool = threads.Threads(1)
      local batches, most = setmetatable({}, { __mode = "k" }), 0
      for _ = 1, 100 do
        pool:addjob(function() return torch.ByteTensor(2 ^ 23) end, function(batch)
          batches[batch] = true
          most = math.max(most, tablex.size(batches))
        end)
      end
      pool:terminate()
      print(most)]])
    assert.is_true(tonumber(output) < 30)
  end)
end)

describe("a program with threads that ends", function()
  local function ending(job, last_line)
    return {
      shell.script(
        ("pool = require('threads')(2) pool:addjob(function() %s end) %s"):format(job, last_line)
      ),
    }
  end
  local BUSY = "local a = torch.ones(99, 99) while true do torch.mm(a, a) end"

  it("finishes the queued jobs", function()
    assert.same({ "done\n", 0 }, ending("require('sys').sleep(0.2) print('done')", ""))
  end)

  it("does not wait for a thread that can never go on", function()
    assert.same({ "", 0 }, ending("require('threads').Queue(1):dojob()", ""))
  end)

  it("ends at a thread's os.exit, even beside an abandoned thread", function()
    local abandon = "require('threads').Thread('while true do end') collectgarbage() "
    assert.same({ "", 0 }, ending(abandon .. "os.exit(0)", "pool:synchronize() print('missed')"))
  end)

  it("does not wait for a busy thread after an error or os.exit", function()
    assert.equal(1, ending(BUSY, "sys.sleep(0.1) error('boom')")[2])
    assert.same(
      { "last words\n", 0 },
      ending(BUSY, "sys.sleep(0.1) io.write('last words\\n') os.exit(0)")
    )
  end)
end)
