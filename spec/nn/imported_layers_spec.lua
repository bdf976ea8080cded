-- The layers that importers need. spec/differential checks their gradients.
local files = require("spec.support.files")
local nn = require("nn")
local torch = require("torch")

local T = torch.DoubleTensor

describe("the layers of imported graphs", function()
  local matrix = T({ { 1, 2, 3 }, { 4, 5, 6 } })
  local half = { last = { "//", { "size", 2, 1 }, 2 } }

  -- stylua: ignore
  for _, case in ipairs({
    { nn.Compare("lt", 3), matrix, { { 1, 1, 0 }, { 0, 0, 0 } } },
    { nn.Compare("eq"), { T({ 1, 2 }), T({ 1, 3 }) }, { 1, 0 } },
    { nn.CPowTable(), { T({ 2, 9 }), T({ 3, 0.5 }) }, { 8, 3 } },
    { nn.CModTable(), { T({ -7, 7 }), T({ 3, -3 }) }, { 2, -2 } },
    { nn.CModTable(true), { T({ -7, 7 }), T({ 3, -3 }) }, { -1, 1 } },
    { nn.CumSum(-1), matrix, { { 1, 3, 6 }, { 4, 9, 15 } } },
    { nn.Expand({ 2, 1 }), T({ 1, 2 }), { { 1, 2 }, { 1, 2 } } },
    { nn.FromZeroBased({ 3 }), T({ 0, 2, -1, 3, -4 }), { 1, 3, 3, 0, 0 } },
    { nn.FromZeroBased({ 2, 3 }), T({ { 1, 0 }, { 0, -1 }, { 0, 3 } }), { { 4 }, { 3 }, { 0 } } },
    { nn.Integers(), torch.LongTensor({ 3, -4 }), { 3, -4 } },
    { nn.Interpolate(1, 4), T({ 0, 4 }), { 0, 1, 3, 4 } },
    { nn.Interpolate(1, 3, { coordinates = "align_corners" }), T({ 0, 4 }), { 0, 2, 4 } },
    { nn.MM(), { T(1, 2, 1, 2):fill(2), T(1, 2, 2, 1):fill(3) }, { { { { 12 } }, { { 12 } } } } },
    { nn.NonZero(), T({ { 0, 5 }, { 7, 0 } }), { { 1, 2 }, { 2, 1 } } },
    { nn.Range(1, 3, 0.5), matrix, { 1, 1.5, 2 } },
    { nn.Scan(nn.CMulTable()), { T({ { 2 }, { 3 } }), T({ 5 }) }, { { 10 }, { 30 } } },
    { nn.Scatter(1), { T({ 1, 2, 3 }), T({ 3 }), T({ 9 }) }, { 1, 2, 9 } },
    { nn.Scatter(1, true), { T({ 1, 2, 3 }), T({ 3, 3 }), T({ 9, 1 }) }, { 1, 2, 13 } },
    { nn.SizedBy(nn.Slice(2, 1), half), { matrix, T(5) }, { { 1, 2 }, { 4, 5 } } },
  }) do
    it(tostring(case[1]):match("[^\n]*") .. " gives its result", function()
      assert.same(case[3], case[1]:forward(case[2]):totable())
    end)
  end

  it("nn.BroadcastTable lets a column and a row make a matrix", function()
    local sum = nn.Sequential(nn.BroadcastTable(), nn.CAddTable())
    local input = { T({ { 10 }, { 20 } }), T({ 1, 2 }) }

    assert.same({ { 11, 12 }, { 21, 22 } }, sum:forward(input):totable())
    assert.same({ 4, 6 }, sum:backward(input, T({ { 1, 2 }, { 3, 4 } }))[2]:totable())
  end)

  it("nn.Parameter learns in a DAG without a predecessor", function()
    local x, token, product = nn.Identity(), nn.Parameter(T({ 2, 3 })), nn.CMulTable()
    local dag = nn.DAG():connect(x, product):connect(token, product):setInput(x):setOutput(product)
    local input = T({ 5, 7 })

    assert.same({ 10, 21 }, dag:forward(input):totable())
    dag:backward(input, T({ 1, 1 }))
    assert.same({ 5, 7 }, token.gradWeight:totable())
  end)

  it("nn.RandomLike draws in evaluation too", function()
    local noise = nn.RandomLike("uniform")
    noise:evaluate()

    assert.near(0.5, noise:forward(T(10000)):mean(), 0.02)
  end)

  it("nn.Integers and nn.CheckShape name what is wrong", function()
    local bytes, square = nn.Integers(0, 255), nn.CheckShape({ "N", "N" })

    files.refuses("256 is not from 0 to 255", bytes.forward, bytes, T({ 256 }))
    files.refuses("whole numbers", bytes.forward, bytes, T({ 1.5 }))
    files.refuses("expected N x N=2 as the input, got 2x3", square.forward, square, matrix)
  end)
end)
