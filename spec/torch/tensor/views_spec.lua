local torch = require("torch")

describe("on a 3x4 tensor,", function()
  local x

  before_each(function()
    x = torch.Tensor({ { 1, 2, 3, 4 }, { 5, 6, 7, 8 }, { 9, 10, 11, 12 } })
  end)

  local function evaluate(code)
    return assert(loadstring("local x, torch = ... return " .. code))(x, torch)
  end

  for code, expected in pairs({
    ["x[2]"] = { 5, 6, 7, 8 },
    ["x[-1]"] = { 9, 10, 11, 12 },
    ["x[{{}, 2}]"] = { 2, 6, 10 },
    ["x[{{2}, {2, -2}}]"] = { { 6, 7 } },
    ["x:narrow(2, 4, 1)"] = { { 4 }, { 8 }, { 12 } },
    ["x:select(2, 1)"] = { 1, 5, 9 },
    ["x:sub(2, -1, 1, 2)"] = { { 5, 6 }, { 9, 10 } },
    ["x:t()[4]"] = { 4, 8, 12 },
    ["x:view(3, 2, 2):permute(3, 1, 2)[1]"] = { { 1, 3 }, { 5, 7 }, { 9, 11 } },
    ["x:view(-1, 6)[2]"] = { 7, 8, 9, 10, 11, 12 },
    ["x[{{1}, {1, 2}}]:expand(2, 2)"] = { { 1, 2 }, { 1, 2 } },
    ["x[1]:unfold(1, 3, 1)"] = { { 1, 2, 3 }, { 2, 3, 4 } },
    ["x:view(1, 12, 1):squeeze():narrow(1, 1, 2)"] = { 1, 2 },
    ["x:split(3, 2)[2]"] = { { 4 }, { 8 }, { 12 } },
    ["x:chunk(2)[2]"] = { { 9, 10, 11, 12 } },
    ["x:chunk('2')[2]"] = { { 9, 10, 11, 12 } },
  }) do
    it(code .. " is a view", function()
      local view = evaluate(code)

      assert.same(expected, view:totable())
      assert.equal(torch.pointer(x:storage()), torch.pointer(view:storage()))
    end)
  end

  it("a number in a string is an index to assign to, and a name is not", function()
    x["2"]["3"] = "0.5"
    assert.equal(0.5, x[2][3])
    assert.same({}, { x.nan, x[""], x["2nd"] })
  end)

  for _, code in ipairs({
    "x[2][3]",
    "x[{-2, 3}]",
    "x['2'][' 3']",
    "x:storage()['7']",
    "x[torch.LongStorage{2, 3}]",
    "x[2]:select(1, 3)",
    "x[{{2}, {3}}]:squeeze()",
    "x[{2, {3}}]:squeeze(1)",
  }) do
    it(code .. " is a number", function()
      assert.equal(7, evaluate(code))
    end)
  end

  for code, message in pairs({
    ["x[4]"] = "index 4 is out of range for dimension 1 of 3x4",
    ["x[{1, 0}]"] = "index 0 is out of range for dimension 2 of 3x4",
    ["x[{1, 1, 1}]"] = "dimension 3 is out of range",
    ["x[{{3, 2}}]"] = "the range 3 to 2",
    ["x[x]"] = "got a torch.DoubleTensor of 3x4",
    ["x:narrow(2, 3, 3)"] = "3 slices from position 3 are out of range",
    ["x:size(0)"] = "dimension 0 is out of range",
    ["x:view(5, -1)"] = "12 elements of 3x4 do not fit",
    ["x:t():view(-1)"] = "not contiguous",
    ["x:permute(1, 1)"] = "dimension 1 is repeated",
    ["x:expand(6, 4)"] = "cannot expand 3x4 to 6x4",
    ["x:split(0)"] = "from 1 up, got 0",
  }) do
    it(code .. " is refused", function()
      assert.error_matches(function()
        evaluate(code)
      end, message, 1, true)
    end)
  end

  it("brackets assign numbers, and tensors of any type", function()
    x[{ {}, 1 }] = 0
    x[2] = torch.ByteTensor({ 4, 3, 2, 1 })
    x[3][4] = -1

    assert.same({ { 0, 2, 3, 4 }, { 4, 3, 2, 1 }, { 0, 10, 11, -1 } }, x:totable())
  end)

  it("a copy from an overlapping view reads the old values", function()
    local square = x:narrow(2, 1, 3)

    assert.same({ { 1, 5, 9 }, { 2, 6, 10 }, { 3, 7, 11 } }, square:copy(square:t()):totable())
  end)

  it("apply visits a strided view in row-major order, and nil changes nothing", function()
    local seen = {}
    x:t():narrow(1, 1, 2):apply(function(value)
      seen[#seen + 1] = value
      if value > 5 then return 0 end
    end)

    assert.same({ 1, 5, 9, 2, 6, 10 }, seen)
    assert.same({ { 1, 2 }, { 5, 0 }, { 0, 0 } }, x:narrow(2, 1, 2):totable())
  end)

  it("map2 pairs up tensors of other shapes and types", function()
    local row = x[1]:map2(torch.IntTensor({ { 1, 0 }, { 0, 1 } }), x[3], function(a, b, c)
      return a + b * c
    end)

    assert.same({ 10, 2, 3, 16 }, row:totable())
  end)

  it("the function given to apply cannot move the memory from under it", function()
    assert.error_matches(function()
      x:apply(function()
        x:resize(1e6)
      end)
    end, "cannot resize")
    assert.equal(1e6, x:resize(1e6):nElement())
  end)
end)
