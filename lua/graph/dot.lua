---DOT for graphs other than models, from the writer in core/graph.
local native = require("graph.native")
local sorted_keys = require("torch.support.sorted_keys")

---@param value any
---@return string
local function text_of(value)
  return (tostring(value):gsub("%z", " "))
end

---@param nodes table<string, any>[] the attributes of each
---@param edges integer[][] pairs of positions in `nodes`
---@param title? string
---@return string
return function(nodes, edges, title)
  local statements = {}
  for node, attributes in ipairs(nodes) do
    for _, name in ipairs(sorted_keys(attributes)) do
      if not tostring(name):find("^[%a_][%w_]*$") then
        error(("graph: %q is not the name of an attribute"):format(tostring(name)), 0)
      end
      statements[#statements + 1] = { "attribute", node, name, text_of(attributes[name]) }
    end
  end
  for _, edge in ipairs(edges) do
    statements[#statements + 1] = { "edge", edge[1], edge[2] }
  end
  return native.to_dot(statements, title and text_of(title))
end
