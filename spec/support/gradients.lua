-- Checks modules and criteria against finite differences. A spec file lists its cases:
--
--   gradients.describe({
--     { "Linear", function() return nn.Linear(3, 2) end, { 4, 3 } },
--     { "CAddTable", nn.CAddTable, { { 2, 3 }, { 2, 3 } } },
--     { "Log", nn.Log, { 5 }, low = 0.5 },
--   })
--
-- The third entry gives the input: sizes, a tensor, any nesting of those, or a function that
-- returns one. Sizes are filled from [low, high), by default [-2, 2). Options:
--   target    makes the case a criterion's; a value, or a function that returns it
--   constant  true if the input has no gradient; integer tensors never have one
--   tolerance 1e-6 by default
--   dynamic   true if the size of the output depends on values, so that outputShape cannot give it
-- A module's outputShape is also checked against its forward. Each forward pass starts from one
-- seed, so layers may draw random numbers.
local busted = require("busted")
local modules = require("spec.support.modules")
local torch = require("torch")
local tree = require("torch.support.tree")
local values = require("nn.values")

local gradients = {}

local STEP, SCALE, HELD = 1e-6, 0.5, 3

local map = values.map_tensors

local function copy(value)
  return map(value, function(tensor)
    return tensor:clone()
  end)
end

-- The same values, with a gap after each.
local function strided(value)
  return map(value, function(tensor)
    local sizes = tensor:size():totable()
    table.insert(sizes, 2)
    return tensor.new(unpack(sizes)):zero():select(#sizes, 1):copy(tensor)
  end)
end

-- Calls `fn` on each Double tensor of `a`, with what stands at its place in `b`.
local function each_pair(a, b, fn)
  tree.map(function(leaf, match)
    if torch.type(leaf) == "torch.DoubleTensor" then fn(leaf, match) end
  end, a, b)
end

local forms = tree.with({
  is_branch = function(form)
    return tree.is_branch(form) and type(form[1]) ~= "number"
  end,
})

local function make_input(inputs, case)
  return forms.map(function(form)
    if type(form) == "function" then return form() end
    if torch.isTensor(form) then return form:clone() end
    if not tree.is_branch(form) then return form end
    return torch.Tensor(unpack(form)):uniform(case.low or -2, case.high or 2)
  end, inputs)
end

local function estimate(tensor, objective)
  local slopes, before = torch.Tensor(tensor:nElement()), tensor:clone()
  for i = 1, tensor:nElement() do
    local moved, results = before:clone(), {}
    for side = -1, 1, 2 do
      moved:view(-1)[i] = before:view(-1)[i] + side * STEP
      tensor:copy(moved)
      results[side] = objective()
    end
    slopes[i] = (results[1] - results[-1]) / (2 * STEP)
  end
  tensor:copy(before)
  return slopes:resizeAs(before)
end

local function expect_close(what, expected, actual, tolerance)
  assert(actual and actual:nElement() == expected:nElement(), what .. " has the wrong size")
  local gap = (expected - actual):abs():max()
  assert(gap <= tolerance, ("%s is off by %g"):format(what, gap))
end

local function run(case)
  torch.manualSeed(1)
  local module, input = case[2](), make_input(case[3], case)
  local tolerance, target = case.tolerance or 1e-6, case.target
  if type(target) == "function" then target = target() end

  if not (target or case.dynamic) then modules.check_shape(module, copy(input)) end

  local function forward(given)
    torch.manualSeed(2)
    return module:forward(given, target)
  end
  local weighting = not target
    and map(copy(forward(copy(input))), function(output)
      return output:uniform(-1, 1)
    end)
  local function objective()
    local output, sum = forward(copy(input)), 0
    if target then return output end
    each_pair(weighting, output, function(weights, part)
      sum = sum + weights:dot(part)
    end)
    return sum
  end

  local weights, weight_gradients = {}, {}
  if not target and module:parameters() then
    weights, weight_gradients = module:parameters()
  end
  local function slopes_of(tensor)
    return estimate(tensor, objective)
  end
  local input_slopes = not case.constant
    and map(input, function(tensor)
      return torch.type(tensor) == "torch.DoubleTensor" and slopes_of(tensor) or tensor
    end)
  local weight_slopes = map(weights, slopes_of)

  -- Once in one call, and once in two calls on strided tensors after clearState.
  for _, arrange in ipairs({ copy, strided }) do
    for _, gradient in ipairs(weight_gradients) do
      gradient:fill(HELD)
    end
    local given, third = arrange(input), target or arrange(weighting)
    forward(given)
    local split = arrange == strided and not target
    local gradInput = module[split and "updateGradInput" or "backward"](module, given, third, SCALE)
    each_pair(input_slopes, gradInput, function(expected, actual)
      expect_close("gradInput", expected, actual, tolerance)
      assert(actual:isSameSizeAs(expected), "gradInput has the wrong shape")
    end)
    if split then module:accGradParameters(given, third, SCALE) end
    for i, slopes in ipairs(weight_slopes) do
      expect_close(
        "the gradient of parameter " .. i,
        slopes * SCALE + HELD,
        weight_gradients[i],
        tolerance
      )
    end
    if not target then module:clearState() end
  end
end

function gradients.describe(cases)
  busted.describe("finite differences", function()
    for _, case in ipairs(cases) do
      busted.it("agree with the gradients of " .. case[1], function()
        run(case)
      end)
    end
  end)
end

-- The cases of a table that gives the input for each call of a constructor of nn, such as "Tanh()".
function gradients.of_calls(inputs)
  local cases = {}
  for code, input in pairs(inputs) do
    local build = assert(loadstring("local nn, torch = ... return nn." .. code))
    local function module()
      return build(require("nn"), torch)
    end
    cases[#cases + 1] = { code, module, input }
  end
  return cases
end

return gradients
