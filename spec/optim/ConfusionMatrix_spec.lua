local optim = require("optim")
local torch = require("torch")

describe("optim.ConfusionMatrix", function()
  local confusion
  before_each(function()
    confusion = optim.ConfusionMatrix({ "cat", "dog", "eel" })
  end)

  ---Three cats, of which one is taken for a dog, and one dog.
  local function count_pets()
    confusion:batchAdd(torch.Tensor({ 1, 1, 2, 2 }), torch.ByteTensor({ 1, 1, 1, 2 }))
  end

  it("counts classes and scores, singly or in batches, by target and prediction", function()
    confusion:add(2, 1)
    confusion:add(torch.Tensor({ 0, 1, 5 }), torch.Tensor({ 0, 1, 0 }))
    confusion:add(torch.FloatTensor({ { 9, 1, 5 } }), torch.LongTensor({ 3 }))
    confusion:batchAdd(torch.FloatTensor({ { 0, 1, 0 }, { 0, 1, 0 } }), torch.ones(2, 1))
    assert.same({ { 0, 3, 0 }, { 0, 0, 1 }, { 1, 0, 0 } }, confusion.mat:totable())
  end)

  it("skips samples whose target is 0", function()
    confusion:add(1, 0)
    confusion:batchAdd(torch.Tensor({ 1, 2 }), torch.zeros(2))
    confusion:batchAdd(torch.Tensor({ 1, 2 }), torch.Tensor({ 0, 3 }))
    assert.same({ { 0, 0, 0 }, { 0, 0, 0 }, { 0, 1, 0 } }, confusion.mat:totable())
  end)

  it("refuses what is no class, and counts nothing of that batch", function()
    for _, class in ipairs({ 4, 1.5, 0 / 0 }) do
      assert.error_matches(function()
        confusion:add(1, class)
      end, "the target is " .. class .. ", but the classes are 1 to 3", nil, true)
      assert.error_matches(function()
        confusion:batchAdd(torch.Tensor({ 1, class }), torch.ones(2))
      end, "the prediction is " .. class, nil, true)
    end
    assert.error_matches(function()
      confusion:batchAdd(torch.ones(3), torch.ones(2))
    end, "3 predictions for 2 targets")
    assert.equal(0, confusion.mat:sum())
  end)

  it("averages over the classes that occurred", function()
    count_pets()
    confusion:updateValids()
    assert.equal(3 / 4, confusion.totalValid)
    assert.near((2 / 3 + 1) / 2, confusion.averageValid, 1e-7)
    assert.near((2 / 3 + 1 / 2) / 2, confusion.averageUnionValid, 1e-7)
  end)

  it("gives the rates of false rejection and acceptance", function()
    count_pets()
    local rejected, accepted, occurring = confusion:farFrr()
    assert.near(0, rejected:dist(torch.Tensor({ 1 / 3, 0, -1 })), 1e-12)
    assert.near(0, accepted:dist(torch.Tensor({ 0, 1 / 3, -1 })), 1e-12)
    assert.equal(2, occurring:size(1))
  end)

  it("prints a row for each class", function()
    count_pets()
    local text = tostring(confusion)
    assert.matches("[[       2       1       0]   66.667% \t[class: cat]\n", text, nil, true)
    assert.matches("global correct: 75%%$", text)
  end)

  it("renders the best class first", function()
    count_pets()
    local picture = confusion:render("score", false, 2)
    assert.same({ 3, 6, 6 }, picture:size():totable())
    assert.same({ 1 / 3, 0.1, 2 / 3, 0.1, 0, 0.1 }, picture[1][3]:totable())
  end)
end)
