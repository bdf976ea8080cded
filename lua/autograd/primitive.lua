---Primitives that users define.
local box = require("autograd.core.box")
local nest = require("autograd.core.nest")
local transforms = require("autograd.transforms")

local primitive = {}

---Makes a function whose derivative is given by rules instead of by its body, which sees only plain
---values. Rule k is called as `rule(g, y, ...)` and returns the gradient of argument k, or nil for
---zero. Rules written in differentiable operations also serve forward mode and higher orders.
---@param name string
---@param compute function returns a number or a tensor
---@param rules function|table<integer, function> a lone rule is that of the first argument
---@return function
function primitive.define(name, compute, rules)
  if type(name) ~= "string" then
    box.refuse("primitive: expected a name, got %s", box.describe(name))
  end
  transforms.check_callable(compute, "primitive")
  if type(rules) == "function" then rules = { rules } end
  if type(rules) ~= "table" then box.refuse("primitive: %s has no rules", name) end

  -- Operands are the arguments that are numbers, tensors or boxes; `call` holds the others.
  local function arguments(args, call)
    local all = {}
    for i = 1, call.count do
      all[i] = args[call.operands[i]] or call.others[i]
    end
    return unpack(all, 1, call.count)
  end

  local op = { name = name }
  function op.compute(args, call)
    return compute(arguments(args, call))
  end
  function op.vjp(g, k, args, call, y)
    local place = call.places[k]
    local rule = rules[place] or box.refuse("%s has no rule for argument %d", name, place)
    -- The rule may change its gradient in place, or return a tensor that it keeps.
    g = type(g) == "userdata" and g:clone() or box.snapshot(g)
    local grad = rule(g, y, arguments(args, call))
    if grad == nil then return nil end
    transforms.check_alike(args[k], grad, ("the gradient of argument %d of %s"):format(place, name))
    return type(grad) == "userdata" and grad:clone() or box.current(grad)
  end

  return function(...)
    local args, call = {}, { count = select("#", ...), operands = {}, places = {}, others = {} }
    local given = { ... }
    for i = 1, call.count do
      local arg = given[i]
      if box.is(arg) or type(arg) == "number" or type(arg) == "userdata" then
        args[#args + 1] = arg
        call.operands[i], call.places[#args] = #args, i
      else
        call.others[i] = arg
        nest.map(function(leaf)
          if box.varies(leaf) then box.refuse("%s cannot be differentiated in a table", name) end
        end, arg)
      end
    end
    return box.apply(op, args, call)
  end
end

---@param value any
---@return any plain the same numbers and tensors, as constants
function primitive.stop_gradient(value)
  return nest.map(box.plain, value)
end

---Makes a function that sees only plain values, and whose results count as constants.
---@param fn function
---@return function
function primitive.zero_gradient(fn)
  transforms.check_callable(fn, "zeroGradient")
  return function(...)
    return fn(unpack(primitive.stop_gradient({ ... }), 1, select("#", ...)))
  end
end

return primitive
