local shell = require("spec.support.shell")
local xlua = require("xlua")

describe("xlua", function()
  it("shows no progress bar when the output is not a terminal", function()
    assert.same({ "", 0 }, { shell.script("for i = 0, 5 do xlua.progress(i, 5) end") })
  end)

  it("formats a time in its two largest units", function()
    assert.equal("1h5m", xlua.formatTime(3907))
    assert.equal("2s40ms", xlua.formatTime(2.04))
    assert.equal("0ms", xlua.formatTime(0))
  end)

  describe("unpack", function()
    local function box(...)
      return select(
        2,
        xlua.unpack(
          { ... },
          "box",
          "makes a box",
          { arg = "width", type = "number", help = "across", req = true },
          { arg = "height", type = "number", defaulta = "width" },
          { arg = "filled", type = "boolean", default = true }
        )
      )
    end

    it("takes arguments in order or by name, with defaults", function()
      assert.same({ 2, 2, true }, { box(2) })
      assert.same({ 2, 3, false }, { box({ width = 2, height = 3, filled = false }) })
    end)

    it("names a missing argument and shows the usage", function()
      assert.error_matches(function()
        box({ height = 1 })
      end, "'width' is missing.*width = number +across")
    end)
  end)

  describe("OptionParser", function()
    local files = {
      ["a.lua"] = [[
        local parser = xlua.OptionParser("%prog [options]")
        parser:option({ "-s", "--max-size", dest = "size", req = true, help = "the size" })
        parser:option({ "-q", action = "store_false", dest = "loud", default = true })
        local options, others = parser:parse()
        print(options.size, options.loud, others[1], parser:tostring(true))]],
    }

    it("reads values, switches and other words", function()
      assert.equal("a/b\tfalse\tx\t-s=a|b\n", (shell.run("a.lua --max-size=a/b x -q", files)))
    end)

    it("fails without a required option, but not when asked for help", function()
      assert.equal(1, select(2, shell.run("a.lua", files)))
      local output, status = shell.run("a.lua -h", files)
      assert.matches("Usage: a.lua.*%-s SIZE, %-%-max%-size=SIZE  the size %[REQUIRED%]", output)
      assert.equal(0, status)
    end)
  end)

  it("reads parameters from the environment, by the type of their defaults", function()
    assert.same(
      { HOME = os.getenv("HOME"), UNSET_NAME = 1 },
      xlua.envparams({ HOME = "", UNSET_NAME = 1 })
    )
    assert.error_matches(function()
      xlua.envparams({ PATH = 1 })
    end, "PATH=.* is not a number")
  end)

  it("times named stretches", function()
    local profiler = xlua.Profiler()
    profiler:start("load", "fps")
    require("sys").sleep(0.01)
    assert.is_true(profiler:lap("load") >= 0.01)
    assert.matches("<load> = [%d.]+ fps", profiler:formatAll())
  end)

  it("copies what is printed to a log", function()
    assert.equal(
      "a\na\n",
      (shell.script("xlua.log('d/log') print('a') io.stdout:write(io.open('d/log'):read('*a'))"))
    )
  end)

  it("splices and prunes lists", function()
    assert.same({ { 1, 4 }, { 2, 3 } }, { rawget(table, "splice")({ 1, 2, 3, 4 }, 2, 2) })
    assert.same({ 3, 1 }, rawget(table, "prune")({ 3, 1, 3 }))
  end)
end)
