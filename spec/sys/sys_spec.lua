local sys = require("sys")

describe("sys", function()
  it("measures at least the time slept", function()
    sys.tic()
    sys.sleep(0.02)
    assert.is_true(sys.toc() >= 0.02)
    assert.near(os.time(), sys.clock(), 2)
  end)

  it("returns a command's output and errors, trimmed", function()
    assert.equal("a\nb", sys.execute("echo ' a' >&2; echo b; echo"))
    assert.equal("", sys.execute("echo"))
    assert.equal("1", sys.fexecute("seq 3", "*l"))
  end)

  it("splits at a pattern, keeping empty pieces only in the middle", function()
    assert.same({ "a", "", "b" }, sys.split(",a,,b,", ","))
    assert.same({ "a", "b" }, sys.split("a  b", "%s+"))
    assert.same({ "a", "b" }, sys.split("ab", ""))
    assert.same({}, sys.split("", ","))
  end)

  it("knows the calling file", function()
    local folder, name = sys.fpath()
    assert.matches("^/.*/spec/sys$", folder)
    assert.equal("sys_spec.lua", name)
  end)

  it("has plain, bold and background colours", function()
    assert.same(
      { "\27[0;31m", "\27[1;31m", "\27[41m" },
      { sys.COLORS.red, sys.COLORS.Red, sys.COLORS._red }
    )
  end)
end)
