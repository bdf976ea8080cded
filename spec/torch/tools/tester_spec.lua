local files = require("spec.support.files")
local torch = require("torch")

describe("the assertions of torch.Tester", function()
  local tester
  before_each(function()
    tester = torch.Tester()
  end)

  it("compare nested contents, and say where they differ", function()
    local a, b = { x = { torch.Tensor({ 1, 2 }) } }, { x = { torch.Tensor({ 1, 2.5 }) } }
    assert.is_true(tester:eq(a, b, "close", 0.5))
    assert.is_false(tester:eq(a, b, 0.25, "far"))
    assert.matches("far\n.*at %[x%]%[1%]: max diff=0.5, tolerance=0.25", tester.errors[1])
    assert.is_true(tester:ne({ 1 }, { 1, 2 }))
  end)

  it("finish on cycles", function()
    local a, b = {}, {}
    a.next, b.next = a, b
    assert.is_true(tester:eq(a, b))
  end)

  it("let NaN equal nothing, and an infinity itself", function()
    local nan, infinite = torch.Tensor({ 1, 0 / 0 }), torch.Tensor({ math.huge })
    assert.is_false(tester:assertTensorEq(nan, nan, 1))
    assert.is_false(tester:assertalmosteq(0 / 0, 0 / 0, 1))
    assert.is_true(tester:assertTensorEq(infinite, infinite, 0))
  end)

  it("do not let a difference of bytes wrap around", function()
    assert.is_true(tester:eq(torch.ByteTensor({ 1 }), torch.ByteTensor({ 2 }), 1))
    assert.is_false(tester:eq(torch.ByteStorage({ 0 }), torch.ByteStorage({ 255 }), 1))
  end)

  it("examine errors", function()
    local function fail()
      error("no luck", 0)
    end
    assert.is_true(tester:assertErrorMsg(fail, "no luck"))
    assert.is_false(tester:assertErrorPattern(fail, "^luck"))
    assert.is_false(tester:assertError(os.time))
    assert.is_false(tester:assertNoError(fail))
  end)
end)

describe("a run of torch.Tester", function()
  local SUITE = [[
    local tester, tests = torch.Tester(), torch.TestSuite()
    function tests.good() tester:assertlt(1, 2) end
    function tests.bad() tester:asserteq(1, 2, "not one") end
    function tests.broken() error("oops") end
    function tests.off() error("ran") end
    function tests._tearDown(name) io.write("<", name, ">") end
    tester:add(tests):disable("off")
  ]]

  it("reports every verdict in order, and fails if a test did", function()
    local output = files.run(SUITE .. "tester:run()")
    assert.matches("<bad> %[FAIL%].*<broken> %[ERROR%].*<good> %[PASS%].*off %.* %[SKIP%]", output)
    assert.matches("2 asserts in 4 tests with 1 failure and 1 error and 1 disabled", output)
    assert.matches("not one.*oops.*%[1%]$", output)
  end)

  it("takes only the tests that match", function()
    assert.matches("^Running 1 test\n.*%[0%]$", files.run(SUITE .. "tester:run('^go')"))
    assert.matches("no test matches 'nope'", files.run(SUITE .. "tester:run({ 'nope' })"))
  end)

  it("cannot be given two tests of one name", function()
    local suite = torch.TestSuite()
    suite.twice = print
    files.refuses("Test twice is already defined.", function()
      suite.twice = print
    end)
  end)
end)
