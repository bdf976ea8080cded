-- Small tools for the specs of modules.
local assert = require("luassert")
local nn = require("nn")

local modules = {}

-- A container with the given modules added.
function modules.fill(container, ...)
  for _, module in ipairs({ ... }) do
    container:add(module)
  end
  return container
end

function modules.chain(...)
  return modules.fill(nn.Sequential(), ...)
end

-- A Linear with the given weight, and a bias of zeros.
function modules.linear(rows)
  local layer = nn.Linear(#rows[1], #rows)
  layer.weight:copy(layer.weight.new(rows))
  layer.bias:zero()
  return layer
end

-- Asserts that `action` raises an error in which each of the texts occurs.
function modules.refuses(action, ...)
  local ok, message = pcall(action)
  assert.is_false(ok)
  for _, text in ipairs({ ... }) do
    assert.matches(text, message, 1, true)
  end
end

return modules
