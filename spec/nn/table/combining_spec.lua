local modules = require("spec.support.modules")
local nn = require("nn")
local torch = require("torch")

local counted, result = modules.counted, modules.result

describe("the layers over lists", function()
  it("combine tensors", function()
    local a, b = counted(2), torch.Tensor({ 0 / 0, 20 })
    assert.same({ { 1, 2 }, { 2, 4 } }, result(nn.StackTable(2), { a, a * 2 }))
    assert.same({ 1, 20 }, result(nn.Where(), { torch.ByteTensor({ 1, 0 }), a, b }))
    assert.same({ 2, 2, 1 }, result(nn.Gather(1), { a, torch.LongTensor({ 2, 2, 1 }) }))
    assert.same({ { 2, 4 }, { 4, 6 } }, result(nn.CAddTable(), { a, counted(2, 2) }))
  end)
end)
