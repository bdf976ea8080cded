local graph = require("graph")

-- A graph from pairs of letters, and its nodes by letter.
local function graph_of(text)
  local made, nodes = graph.Graph(), {}
  for from, to in text:gmatch("(%a)(%a)") do
    nodes[from], nodes[to] = nodes[from] or graph.Node(from), nodes[to] or graph.Node(to)
    made:add(graph.Edge(nodes[from], nodes[to]))
  end
  return made, nodes
end

local function letters(nodes)
  local text = ""
  for _, node in ipairs(nodes) do
    text = text .. node.data
  end
  return text
end

describe("graph.Graph", function()
  it("sorts each node after those that lead to it", function()
    assert.equal("acbde", letters((graph_of("ab ac cd bd de"):topsort())))
  end)

  it("finds its roots and leaves, which reversing swaps", function()
    local g = graph_of("ac bc cd")
    assert.same({ "ab", "d" }, { letters(g:roots()), letters(g:leaves()) })
    assert.equal("d", letters(g:reverse():roots()))
    assert.equal("ab", letters(g:clone():roots()))
  end)

  it("finds a cycle anywhere", function()
    local g, nodes = graph_of("ab cd de ec")
    assert.same({ true, true, false }, { g:hasCycle(), nodes.c:hasCycle(), nodes.a:hasCycle() })
    assert.error_matches(function()
      g:topsort()
    end, "cycle")
  end)

  it("is laid out by Graphviz", function()
    local positions = graph.graphvizLayout((graph_of("ab")))
    assert.is_true(positions[1][2] > positions[2][2])
  end)
end)

describe("graph.Node", function()
  it("walks depth first and breadth first", function()
    local _, nodes = graph_of("ab ac bd cd")
    for walk, expected in pairs({ dfs = "dbca", bfs = "abcd" }) do
      local met = {}
      nodes.a[walk](nodes.a, function(node)
        table.insert(met, node)
      end)
      assert.equal(expected, letters(met))
    end
  end)
end)
