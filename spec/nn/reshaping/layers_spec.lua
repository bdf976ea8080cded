local modules = require("spec.support.modules")
local nn = require("nn")
local torch = require("torch")

local refuses = modules.refuses

local counted, result = modules.counted, modules.result

describe("the reshaping layers", function()
  it("regroup dimensions in row-major order", function()
    local x = counted(2, 6)
    assert.same({ { 1, 2, 3 }, { 4, 5, 6 } }, result(nn.SplitDimension(2, 2), x)[1])
    assert.same({ 7, 8 }, result(nn.ReshapeDimension(-1, { -1, 2 }), x)[2][1])
    assert.same({ 4, 3 }, nn.ReshapeDimension({ 1, 2 }, { 4, -1 }):outputShape({ 2, 6 }))
    assert.same({ 1, 3, 2, 4 }, result(nn.FlattenDimensions(1, 2), counted(2, 2):t()))
    assert.same({ 4, 2, 3 }, nn.Permute(3, 1, 2):outputShape({ 2, 3, 4 }))
  end)

  it("give views where the strides allow", function()
    local x = counted(4, 6, 2):transpose(1, 3)
    for _, module in ipairs({
      nn.SplitDimension(2, 3),
      nn.Permute(2, 3, 1),
      nn.Slice(2, 2, -1, 2),
      nn.Downsample(3, 2),
      nn.Unfold(2, 2, 2),
    }) do
      assert.is_true(module:forward(x):storage() == x:storage(), tostring(module))
    end
  end)

  it("never write through an earlier view", function()
    local module, x = nn.FlattenDimensions(1, 2), counted(2, 2)
    module:forward(x)
    module:forward(torch.zeros(2, 2):t())
    assert.same({ { 1, 2 }, { 3, 4 } }, x:totable())
  end)

  it("name what does not fit", function()
    for message, case in pairs({
      ["dimension 2 of 2x5 cannot become 2x-1"] = { nn.SplitDimension(2, 2), { 2, 5 } },
      ["dimension 3 is out of range"] = { nn.FlattenDimensions(2, 2), { 2, 5 } },
      ["dimension 1 is named twice"] = { nn.Permute(1, -2), { 2, 5 } },
      ["2 to 6 is out of range for a size of 5"] = { nn.Slice(1, 2, 6), { 5 } },
      ["4 to 2 is empty"] = { nn.Slice(1, 4, 2), { 5 } },
      ["a size above 3 to reflect"] = { nn.Pad(1, 3, 0, "reflect"), { 3 } },
      ["at least 4 candidates"] = { nn.TopK(4), { 3 } },
      ["input 1 is 2, but input 2 is 3"] = { nn.StackTable(1), { { 2 }, { 3 } } },
      ["input 2 is 2, but input 3 is 3"] = { nn.Where(), { { 1 }, { 2 }, { 3 } } },
      ["input 1 is 2, but input 2 is 2x3"] = { nn.CMulTable(), { { 2 }, { 2, 3 } } },
    }) do
      refuses(function()
        case[1]:outputShape(case[2])
      end, message)
    end
  end)

  it("refuse bad settings", function()
    for message, case in pairs({
      ["only one of the sizes may be -1"] = { nn.ReshapeDimension, 1, { -1, -1 } },
      ["other than 0 as the dimension"] = { nn.Reverse, 0 },
      ["a phase from 1 to 2"] = { nn.Downsample, 1, 2, 3 },
      ['got "wrap"'] = { nn.Pad, 1, 1, 1, "wrap" },
      ['got "median"'] = { nn.Reduce, "median", 1 },
    }) do
      refuses(function()
        case[1](unpack(case, 2))
      end, message)
    end
  end)
end)
