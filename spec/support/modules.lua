-- Small tools for the specs of modules.
local assert = require("luassert")
local nn = require("nn")
local torch = require("torch")
local values = require("nn.values")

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

-- A tensor of these sizes that holds 1, 2, 3 and so on.
function modules.counted(...)
  local tensor = torch.Tensor(...)
  return tensor:copy(torch.range(1, tensor:nElement()))
end

-- A module's output, as nested lists.
function modules.result(module, input)
  return module:forward(input):totable()
end

-- Asserts that two tensors have the same sizes, and elements within 1e-6.
function modules.close(expected, actual)
  assert.same(expected:size():totable(), actual:size():totable())
  assert.near(0, (expected - actual):abs():max(), 1e-6)
end

-- Asserts that `action` raises an error in which each of the texts occurs.
function modules.refuses(action, ...)
  local ok, message = pcall(action)
  assert.is_false(ok)
  for _, text in ipairs({ ... }) do
    assert.matches(text, message, 1, true)
  end
end

-- The lines that `action` prints.
function modules.printed(action)
  local lines, usual = {}, print
  rawset(_G, "print", function(line)
    table.insert(lines, line)
  end)
  local ok, message = pcall(action)
  rawset(_G, "print", usual)
  assert(ok, message)
  return table.concat(lines, "\n")
end

local function sizes_of(value)
  return values.map_tensors(value, function(tensor)
    return tensor:size():totable()
  end)
end

-- Asserts that outputShape foretells the sizes that forward gives, both before and after it.
function modules.check_shape(module, input)
  local shape = sizes_of(input)
  local rule = type(module.outputShape) == "function" and module.outputShape
    or nn.Module.outputShape
  local foretold = rule(module, shape)
  assert.same(sizes_of(module:forward(input)), foretold)
  assert.same(foretold, rule(module, shape))
end

return modules
