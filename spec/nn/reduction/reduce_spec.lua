local nn = require("nn")
local torch = require("torch")

local function result(module, input)
  return module:forward(input):totable()
end

describe("the reductions", function()
  it("reduce over several dimensions", function()
    local x = torch.Tensor({ { { 0, 7 }, { 0, 0 } }, { { 7, 2 }, { 1, 3 } } })
    for operation, expected in pairs({
      sum = { 16, 4 },
      mean = { 4, 1 },
      max = { 7, 3 },
      min = { 0, 0 },
      argmax = { 2, 4 },
      argmin = { 1, 1 },
      any = { 1, 1 },
      all = { 0, 0 },
    }) do
      assert.same(expected, result(nn.Reduce(operation, { 3, 1 }), x), operation)
    end
    assert.same({ 1, 2, 1 }, nn.Reduce("sum", { 1, 3 }, true):outputShape({ 2, 2, 2 }))
    local top = nn.TopK(2, { 1, 3 }):forward(x)
    assert.same({ { 7, 3 }, { 7, 1 } }, top[1]:totable())
    assert.same({ { 2, 4 }, { 3, 3 } }, top[2]:totable())
  end)
end)
