local torch = require("torch")
local tree = require("torch.support.tree")

local function plus(a, b)
  return a + (b or 0)
end

local function same(a, b)
  return a == b
end

describe("a tree", function()
  it("is mapped leaf by leaf, beside another that may lack parts", function()
    assert.same({ 11, { 2, x = 33 } }, tree.map(plus, { 1, { 2, x = 3 } }, { 10, { x = 30 } }))
    assert.equal(3, tree.map(plus, 1, 2))
  end)

  it("has tensors and other objects for leaves, and keeps its metatables", function()
    local metatable = {}
    local mapped =
      tree.map(torch.type, setmetatable({ torch.IntTensor(), torch.Timer() }, metatable))
    assert.same({ "torch.IntTensor", "torch.Timer" }, mapped)
    assert.equal(metatable, getmetatable(mapped))
  end)

  it("flattens to its positions and then its sorted keys, and back", function()
    local value = { "a", { "b", false }, [0] = "d", z = "f", y = { "e" } }
    local leaves, structure = tree.flatten(value)
    assert.same({ "a", "b", false, "d", "e", "f" }, leaves)
    assert.same(leaves, tree.leaves(value))
    assert.same(value, tree.unflatten(structure, leaves))
  end)

  it("gives the path to each leaf", function()
    local named = tree.map_with_path(function(path)
      return table.concat(path, ".")
    end, { { 0, w = 0 }, 0 })
    assert.same({ { "1.1", w = "1.w" }, "2" }, named)
  end)

  it("zips with any number of others", function()
    local zipped = tree.zip(function(a, b, c)
      return ("%s %s %s"):format(a, b, c)
    end, { 1, { 2 } }, nil, { 3, { 4 } })
    assert.same({ "1 nil 3", { "2 nil 4" } }, zipped)
  end)

  it("is searched and compared", function()
    assert.is_true(tree.any(same, { 1, { 2 } }, { 0, { 2 } }))
    assert.is_nil((tree.any(same, { 1, { 2 } }, { 0, 2 })))
    assert.is_true(tree.alike(same, { 1, x = { 2 } }, { 1, x = { 2 } }))
    assert.is_false(tree.alike(same, { 1 }, { 1, x = 2 }))
    assert.is_false(tree.alike(same, { 1, {} }, { 1 }))
  end)

  it("is merged into another in place", function()
    local target = { 1, { 2 }, stale = 0 }
    local inner = target[2]
    tree.merger(plus, tree.prune)(target, { 10, { 20 } })
    assert.same({ 11, { 22 } }, target)
    assert.equal(inner, target[2])
  end)

  it("is refused if it holds itself", function()
    local loop = {}
    loop[1], loop[2] = loop, loop
    for _, walk in ipairs({ tree.map, tree.zip, tree.any, tree.alike }) do
      assert.error_matches(function()
        walk(same, loop, loop)
      end, "nested 1000 deep, and not in a cycle")
    end
  end)

  it("follows other rules on request", function()
    local loop = { 1 }
    loop.self = loop
    local copy = tree.with({ keeps_sharing = true }).map(tostring, loop)
    assert.equal("1", copy[1])
    assert.equal(copy, copy.self)
    assert.same({ 1 }, (tree.with({ only_lists = true }).flatten(loop)))
  end)
end)
