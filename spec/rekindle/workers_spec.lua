-- Workers must give what the script's own thread gives, whatever the dataset's functions depend on.
local data = require("rekindle.data")
local nn = require("nn")
local shell = require("spec.support.shell")
local sys = require("sys")
local torch = require("torch")

-- Two epochs of `make()`'s samples. Its second result, if any, is called after each batch.
local function read(make, workers)
  local get, after_batch = make()
  local loader = data
    .generate(12, function(index)
      return get(index), rawget(_G, "__thread" .. "id") or 0
    end)
    :batches({ size = 2, workers = workers, type = "torch.DoubleTensor" })
  local batches, all_by_workers = {}, true
  for epoch = 1, 2 do
    for input, threads in loader:epoch(epoch) do
      batches[#batches + 1], all_by_workers = input:totable(), all_by_workers and threads:min() > 0
      if after_batch then after_batch(#batches) end
    end
  end
  loader:close()
  return batches, all_by_workers
end

local function check(make)
  assert.same({ read(make, 0), true }, { read(make, 3) })
end

describe("rekindle.data's workers", function()
  it("each have their own scratch tensor, which they may resize", function()
    local scratch = torch.zeros(2)
    check(function()
      return function(index)
        scratch:resize(1000 * index):fill(index)
        sys.usleep(200)
        return scratch:sum()
      end
    end)
  end)

  it("leave the script's tensors alone, however they write to them", function()
    local a, b, c = torch.zeros(3), torch.zeros(3), torch.zeros(3)
    read(function()
      return function()
        a[1], b:data()[0] = 1, 1
        return c:apply(function()
          return 1
        end):sum()
      end
    end, 2)
    assert.equal(0, a:sum() + b:sum() + c:sum())
  end)

  it("copy no tensor that they only read", function()
    local samples = torch.zeros(4)
    local memory = samples:data()
    local loader = data.tensors(samples):batches({ size = 4, workers = 1 })
    loader:epoch(1)()
    memory[3] = 7 -- which the loader cannot notice
    assert.equal(7, loader:epoch(2)()[4])
    loader:close()
  end)

  it("never repeat a number of math.random, and leave the script's stream alone", function()
    local function make()
      return function()
        return math.random()
      end
    end
    math.randomseed(1)
    local expected = math.random()
    math.randomseed(1)
    check(make)
    assert.equal(expected, math.random())
    local draws = torch.Tensor((read(make, 2))):view(24):sort()
    assert.is_true(draws:sub(2, 24):gt(draws:sub(1, 23)):all())
  end)

  it("see a change to a field, an upvalue, a global or a tensor in the next batch", function()
    check(function()
      local settings, level, table_of_values = { deep = { gain = 1 } }, 0, torch.zeros(2)
      rawset(_G, "workers_spec_offset", nil)
      local offset = loadstring("return workers_spec_offset or 0") --[[@as function]]
      return function(index)
        return index * settings.deep.gain + level + table_of_values:sum() + offset()
      end, function(step)
        if step == 2 then settings.deep.gain = 2 end
        if step == 3 then level = 100 end
        if step == 5 then rawset(_G, "workers_spec_offset", 1000) end
        if step == 6 then table_of_values:fill(0.25) end
        if step == 8 then table_of_values:resize(500):fill(1) end
        if step == 10 then rawset(_G, "workers_spec_offset", nil) end
      end
    end)
  end)

  it("see a change to a long list in the next epoch", function()
    check(function()
      local list = torch.range(1, 2000):totable()
      return function(index)
        return list[index]
      end, function(step)
        if step == 6 then list[5] = -1 end
      end
    end)
  end)

  it("can use metatables, caches, other datasets and networks", function()
    local net = nn.Sequential():add(nn.Linear(2, 3)):add(nn.Tanh())
    local inner = data.tensors(torch.randn(12, 2))
    check(function()
      local defaults, cache = setmetatable({}, { __index = { gain = 3 } }), {}
      return function(index)
        cache[index] = cache[index] or net:forward((inner:get(index))):sum()
        return cache[index] * defaults.gain
      end
    end)
  end)

  it("leave to the script's thread what has state or cannot be copied, and say so", function()
    local program = [[
      local data = require("rekindle.data")
      local count, total, generator, file = 0, torch.zeros(1), torch.Generator(), io.tmpfile()
      local gets = {
        function(index) if index > 4 then count = count + 1 end return count end,
        function() return torch.random(generator) end,
        function(index) return total:add(index):sum() end,
        function(index) return file:seek("set", index) end,
      }
      for _, get in ipairs(gets) do
        local seen = {}
        for workers = 0, 2, 2 do
          count, seen[workers] = 0, ""
          torch.manualSeed(generator, 1)
          total:zero()
          for batch in data.generate(12, get):batches({ size = 2, workers = workers }):epoch() do
            seen[workers] = seen[workers] .. tostring(batch)
          end
        end
        io.stderr:write(seen[0] == seen[2] and "same\n" or "different\n")
      end
    ]]
    local output = shell.run("main.lua 2>&1", { ["main.lua"] = program })
    local causes = { "'count'", "torch.Generator", "functions write", "cannot copy" }
    assert.matches("^[^\n]*" .. table.concat(causes, "\nsame\n[^\n]*") .. ".*\nsame\n$", output)
  end)
end)
