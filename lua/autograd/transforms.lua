---Derivatives of functions, in either mode. Each is itself differentiable.
local Tangents = require("autograd.core.tangents")
local Tape = require("autograd.core.tape")
local backward = require("autograd.core.backward")
local box = require("autograd.core.box")
local buffers = require("autograd.core.buffers")
local indexing = require("autograd.rules.indexing")
local native = require("autograd.native")
local nest = require("autograd.core.nest")
local shapes = require("autograd.rules.shapes")
local torch = require("torch")

local plain = box.plain

local transforms = {}

---@param value any
---@return boolean
local function is_differentiable(value)
  value = plain(value)
  return type(value) == "number" or native.is_floating(value)
end

---@param value any
---@return boolean
local function is_numeric(value)
  return type(plain(value)) == "number" or torch.isTensor(value)
end

---Refuses a derivative that does not have the type, device and shape of its value.
---@param value autograd.Value
---@param derivative any
---@param what string
function transforms.check_alike(value, derivative, what)
  local x, dx = plain(value), plain(derivative)
  if type(x) == "number" and type(dx) == "number" then return end
  if not native.same_shape(x, dx) or x:type() ~= dx:type() then
    box.refuse("%s must be %s, but is %s", what, box.describe(x), box.describe(dx))
  elseif x.getDevice and x:dim() > 0 and x:getDevice() ~= dx:getDevice() then
    box.refuse("%s must be on device %d, but is on %d", what, x:getDevice(), dx:getDevice())
  end
end

---@param f any
---@param caller string
function transforms.check_callable(f, caller)
  if type(f) == "function" or type(f) == "table" and (getmetatable(f) or {}).__call then return end
  box.refuse("%s: expected a function, got %s", caller, box.describe(f))
end

---Turns the numbers and floating-point tensors of `params` into the leaves of a tape.
---@param tape autograd.Tape
---@param params any
---@return any boxed
---@return fun(seeds: any[][]): any gradients in the form of `params`
function transforms.watch(tape, params)
  local links, count = {}, 0
  local boxed = nest.map(function(leaf)
    count = count + 1
    if not is_differentiable(leaf) then return leaf end
    leaf = tape:leaf(leaf)
    links[count] = leaf._link
    return leaf
  end, params)
  return boxed,
    function(seeds)
      local gradients, release, at = backward.run(tape, seeds), backward.releaser(seeds), 0
      return nest.map(function(leaf)
        at = at + 1
        if links[at] or is_numeric(leaf) then return release(gradients[links[at]], leaf) end
      end, params)
    end
end

---Pairs each result with its gradient. One that has none counts as zero.
---@param results any with every box current
---@param gradients any
---@return any[][]
function transforms.seeds(results, gradients)
  if gradients == nil or nest.is_branch(results) ~= nest.is_branch(gradients) then
    local message = "the gradient of the result must have its form, but is %s for %s"
    box.refuse(message, box.describe(gradients), box.describe(results))
  end
  local seeds = {}
  nest.map(function(result, g)
    if g == nil or not is_differentiable(result) then return end
    transforms.check_alike(result, g, "the gradient of a result")
    seeds[#seeds + 1] = { result, g }
  end, nest.unshare(results), gradients)
  return seeds
end

---The seed of a function whose result should be one number.
---@param loss any
---@return any[][]
function transforms.unit_seed(loss)
  local value = plain(loss)
  if type(value) == "number" then return { { loss, 1 } } end
  if not (torch.isTensor(value) and value:nElement() == 1) then
    box.refuse("the function must return a number first, but returned %s", box.describe(value))
  end
  return { { loss, buffers.like(value):fill(1) } }
end

---Removes the boxes of closed traces from a result. A table that has none is returned as it is.
---@param result any
---@return any
function transforms.unbox(result)
  if not nest.is_branch(result) then return box.snapshot(result) end
  local has_boxes = false
  local copy = nest.map(function(leaf)
    has_boxes = has_boxes or box.is(leaf)
    return box.snapshot(leaf)
  end, result)
  return has_boxes and copy or result
end

---The value of `f(x, ...)`, and the gradient of `x` given the gradient `v` of that value. Without
---`v`, a function from `v` to the gradient, which may be called many times.
---@param f function
---@param x any
---@param v? any
---@param ... any
---@return any value
---@return any gradient
function transforms.vjp(f, x, v, ...)
  transforms.check_callable(f, "vjp")
  local tape = Tape.new()
  local boxed, gradients = transforms.watch(tape, x)
  local results = nest.map(box.snapshot, (f(boxed, ...)))
  tape:close()
  local function vjp_fn(g)
    return gradients(transforms.seeds(results, g))
  end
  local value = transforms.unbox(results)
  if v == nil then return value, vjp_fn end
  local gradient = vjp_fn(v)
  tape:discard()
  return value, gradient
end

---The value of `f(x, ...)` and its derivative in the direction `v`, by forward mode.
---@param f function
---@param x any
---@param v any in the form of `x`
---@param ... any
---@return any value
---@return any derivative
function transforms.jvp(f, x, v, ...)
  transforms.check_callable(f, "jvp")
  local trace, given = Tangents.new(), {}
  local boxed = nest.map(function(leaf, tangent)
    if not is_differentiable(leaf) then return leaf end
    transforms.check_alike(leaf, tangent, "the direction")
    given[#given + 1] = { leaf, tangent }
    return box.new(box.snapshot(leaf), trace, box.snapshot(tangent))
  end, x, v)
  local results = nest.map(box.snapshot, (f(boxed, ...)))
  trace.closed = true
  local release = backward.releaser(given)
  local derivatives = nest.map(function(result)
    if not is_numeric(result) then return nil end
    return release(box.is(result) and result._trace == trace and result._link or nil, result)
  end, results)
  return transforms.unbox(results), derivatives
end

---@param value autograd.Value
---@return integer
local function count_of(value)
  return type(plain(value)) == "number" and 1 or plain(value):nElement()
end

---One block of a Jacobian.
---@param rows autograd.Value[] the gradient of one input, for each element of one output
---@param output autograd.Value
---@return autograd.Value
local function block(rows, output)
  if type(plain(rows[1])) == "number" then
    if type(plain(output)) == "number" then return rows[1] end
    return shapes.reshape(indexing.stack(rows, plain(output)), { -1, 1 })
  end
  for i, row in ipairs(rows) do
    rows[i] = shapes.reshape(row, { 1, -1 })
  end
  return shapes.join(rows, 1)
end

---The matrix of derivatives of `f(x, ...)`, with a row for each element of the output and a column
---for each of the input. Tables give a block for each output and, within that, for each input.
---@param f function
---@param x any
---@param ... any
---@return any
function transforms.jacobian(f, x, ...)
  local value, vjp_fn = transforms.vjp(f, x, nil, ...)
  local places, inputs = select(2, nest.flatten(value)), select(2, nest.flatten(x))
  return nest.map(function(place, output)
    if not is_numeric(output) or count_of(output) == 0 then return nil end
    local rows = {}
    for i = 1, count_of(output) do
      local unit = type(plain(output)) == "number" and 1 or buffers.zeros(output)
      if unit ~= 1 then unit:view(-1)[i] = 1 end
      local seed = nest.map(function(other)
        return other == place and unit or nil
      end, places)
      nest.map(function(input, g)
        rows[input] = rows[input] or {}
        rows[input][i] = g
      end, inputs, vjp_fn(seed))
    end
    return nest.map(function(input)
      return rows[input][1] and block(rows[input], output)
    end, inputs)
  end, places, value)
end

---@param f function
---@return function gradient of `f` in its first argument
local function gradient_of(f)
  return function(x, ...)
    local loss, vjp_fn = transforms.vjp(f, x, nil, ...)
    return vjp_fn(transforms.unit_seed(loss)[1][2])
  end
end

---The Jacobian of the gradient of `f`.
---@param f function
---@param x any
---@param ... any
---@return any
function transforms.hessian(f, x, ...)
  return transforms.jacobian(gradient_of(f), x, ...)
end

---The Hessian of `f` times `v`, without forming the Hessian.
---@param f function
---@param x any
---@param v any in the form of `x`
---@param ... any
---@return any product in the form of `x`
function transforms.hvp(f, x, v, ...)
  if v == nil then box.refuse("hvp: expected a direction, got nil") end
  return (select(2, transforms.vjp(gradient_of(f), x, v, ...)))
end

return transforms
