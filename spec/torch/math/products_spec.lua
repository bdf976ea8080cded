local torch = require("torch")

local T = torch.Tensor

describe("products", function()
  local a, v = T({ { 1, 2 }, { 3, 4 } }), T({ 1, -1 })

  it("are chosen by the dimensions of the operands of *", function()
    assert.equal(2, v * v)
    assert.same({ -1, -1 }, (a * v):totable())
    assert.same({ { 7, 10 }, { 15, 22 } }, (a * a):totable())
    assert.same({ { 1, -1 }, { -1, 1 } }, torch.ger(v, v):totable())
  end)

  it("scale the product by one number, and the addend by a second before it", function()
    assert.same({ -9, -9 }, torch.ones(2):addmv(10, a, v):totable())
    assert.same({ -8, -8 }, torch.ones(2):addmv(2, 10, a, v):totable())
    assert.same({ -8, -8 }, torch.addmv(2, torch.ones(2), 10, a, v):totable())
  end)

  it("ignore an addend that is scaled by 0", function()
    assert.same({ -1, -1 }, T(2):fill(0 / 0):addmv(0, 1, a, v):totable())
  end)

  it("broadcast an addend", function()
    assert.same({ { 8, 9 }, { 16, 21 } }, torch.addmm(v, a, a):totable())
  end)

  it("may overwrite a factor", function()
    local x = a:clone()
    assert.same({ { 8, 11 }, { 16, 23 } }, torch.addmm(x, torch.ones(2, 2), x, x):totable())
  end)

  it("multiply batches, pair by pair or summed", function()
    local batch = torch.cat(a, torch.eye(2), 1):view(2, 2, 2)
    assert.same({ { 1, 0 }, { 0, 1 } }, torch.bmm(batch, batch)[2]:totable())
    assert.same({ { 8, 10 }, { 15, 23 } }, torch.zeros(2, 2):addbmm(batch, batch):totable())
  end)

  it("name the sizes that do not fit", function()
    assert.error_matches(function()
      return T(2, 13) * T(17, 2)
    end, "2x13 by 17x2")
  end)

  it("include the cross product and squared distances", function()
    assert.same({ 0, 0, 1 }, torch.cross(T({ 1, 0, 0 }), T({ 0, 1, 0 })):totable())
    assert.same({ { 0, 8 }, { 8, 0 } }, torch.match(a, a):totable())
  end)

  it("slide a kernel, flipped for a convolution", function()
    local x, kernel = torch.IntTensor({ { 1, 2, 3 } }), torch.IntTensor({ { 1, 10 } })
    assert.same({ { 21, 32 } }, torch.xcorr2(x, kernel):totable())
    assert.same({ { 12, 23 } }, torch.conv2(x, kernel):totable())
    assert.same({ { 1, 12, 23, 30 } }, torch.conv2(x, kernel, "F"):totable())
    assert.error_matches(function()
      torch.conv2(kernel, x)
    end, "1x3 cannot slide over 1x2")
  end)
end)
