---A box wraps a tensor or a number that is being differentiated, as a tracer does in JAX. `apply`
---runs a primitive on boxes, and has their trace record it.
---
---A trace is one differentiation in progress: a tape for reverse mode, or tangents for forward
---mode. Each new trace has a higher level, and its boxes may hold boxes of lower levels. `apply`
---unwraps the highest level first, so nested derivatives are not confused with each other.
local torch = require("torch")

---A number, a tensor, or a box of either.
---@alias autograd.Value any

---@class autograd.Trace
---@field level integer
---@field closed boolean it has ended, so its boxes act as the values that they hold
---@field takes_scalars? boolean arithmetic on plain numbers may skip `record`
---@field resolve? fun(box: autograd.Box): autograd.Value what a box means once it is closed
---@field record fun(self: any, op: autograd.Op, args: any[], links: any[], ...): any gives the link

---@class autograd.Box
---@field _value autograd.Value
---@field _trace any
---@field _link any its node on a tape, or its tangent; false for a constant
---@field _view autograd.View|false

---@class autograd.View
---@field base autograd.Box
---@field seen autograd.Value what the base held when the view was taken
---@field op autograd.Op
---@field settings any

---A primitive. Its derivatives are written in differentiable operations, so they nest. `args` are
---its operands, `settings` its other arguments, `y` its result, and `g` the gradient of `y`.
---Without a `jvp`, forward mode derives one from `linear`, `bilinear` or the vjp.
---@class autograd.Op
---@field name string
---@field compute? fun(args: any[], settings: any): any on plain values
---@field vjp? fun(g: any, k: integer, args: any[], settings: any, y: any): any operand k's gradient
---@field vjp_all? fun(g: any, links: any[], args: any[], settings: any, y: any): any[] all at once
---@field add_to? fun(sum: torch.Tensor, g: any, args: any[], settings: any) a sparse vjp, in place
---@field jvp? fun(tangents: any[], args: any[], settings: any, y: any): any the tangent of `y`
---@field linear? number it is linear in this many leading operands, taken together
---@field bilinear? boolean it is linear in each of its two operands
---@field needs? integer[][] the operands that each vjp reads, with 0 for y; by default all
---@field put? fun(base: any, part: any, settings: any): any of a view: its base with a new part

local box = {}

local Box = torch.newmetatable("autograd.Value", nil, nil, nil, function()
  return torch.setmetatable({}, "autograd.Value")
end)
box.class = Box

local getmetatable, setmetatable = getmetatable, setmetatable
local levels = 0

---@return integer level above that of every trace so far
function box.next_level()
  levels = levels + 1
  return levels
end

---@param value autograd.Value
---@param trace any
---@param link any
---@return autograd.Box
local function new(value, trace, link)
  return (setmetatable({ _value = value, _trace = trace, _link = link, _view = false }, Box))
end

---Points `target` at another value. The tensor that it held before is not written to.
---@param target autograd.Box
---@param value autograd.Value
local function rebind(target, value)
  if getmetatable(value) == Box then
    target._value, target._trace, target._link = value._value, value._trace, value._link
  else
    target._value, target._link = value, false
  end
end

local apply

---Brings a value up to date. A box of a closed trace is unwrapped, and a view whose base has been
---changed in place is taken again. The result is a box of an open trace, or a plain value.
---@param value autograd.Value
---@return autograd.Value
local function current(value)
  if getmetatable(value) ~= Box then return value end
  local trace, view = value._trace, value._view
  if trace.closed then return trace.resolve and trace.resolve(value) or current(value._value) end
  if view then
    current(view.base)
    if not rawequal(view.base._value, view.seen) then
      view.seen = view.base._value
      rebind(value, apply(view.op, { view.base }, view.settings))
    end
  end
  return value
end

---Like `current`, but in a new box, which later changes in place do not affect.
---@param value autograd.Value
---@return autograd.Value
local function snapshot(value)
  value = current(value)
  return getmetatable(value) == Box and new(value._value, value._trace, value._link) or value
end

---The higher of a trace and that of a value.
---@param top autograd.Trace?
---@param value autograd.Value
---@return autograd.Trace?
local function higher(top, value)
  if getmetatable(value) ~= Box or top and top.level >= value._trace.level then return top end
  return value._trace
end

---Takes an operand out of its box if that belongs to `top`. Any other is a constant to that trace.
---@param arg autograd.Value
---@param top autograd.Trace
---@return autograd.Value
---@return any link
local function unwrap(arg, top)
  if getmetatable(arg) ~= Box then return arg, false end
  if arg._trace == top then return arg._value, arg._link end
  return snapshot(arg), false
end

---@param op autograd.Op
---@param args any[] which it takes over
---@param settings? any
---@return autograd.Value
function apply(op, args, settings)
  -- The first two operands are handled outside the loops, which LuaJIT compiles badly when short.
  local count, first, second = #args, current(args[1]), current(args[2])
  local top = higher(higher(nil, first), second)
  for k = 3, count do
    args[k] = current(args[k])
    top = higher(top, args[k])
  end
  if not top then
    args[1] = first
    if count > 1 then args[2] = second end
    return op.compute(args, settings)
  end

  local links = count == 1 and { false } or { false, false }
  args[1], links[1] = unwrap(first, top)
  if count > 1 then
    args[2], links[2] = unwrap(second, top)
  end
  local varies = links[1] or links[2]
  local nested = getmetatable(args[1]) == Box or getmetatable(args[2]) == Box
  for k = 3, count do
    args[k], links[k] = unwrap(args[k], top)
    varies, nested = varies or links[k], nested or getmetatable(args[k]) == Box
  end
  local y
  if nested then
    y = apply(op, table.move(args, 1, count, 1, {}), settings)
  else
    y = op.compute(args, settings)
  end
  return new(y, top, varies and top:record(op, args, links, settings, y) or false)
end

---The number or tensor under all levels.
---@param value autograd.Value
---@return any
function box.plain(value)
  if getmetatable(value) ~= Box then return value end
  if value._view then current(value) end
  value = value._value
  return getmetatable(value) == Box and box.plain(value) or value
end

---@param value any
---@return boolean
function box.is(value)
  return getmetatable(value) == Box
end

---Whether any open trace has a derivative for it.
---@param value autograd.Value
---@return boolean
function box.varies(value)
  value = current(value)
  return getmetatable(value) == Box and (value._link ~= false or box.varies(value._value))
end

---Applies a primitive whose result shows part of `x`, and so follows changes to it.
---@param op autograd.Op
---@param x autograd.Value
---@param settings any
---@return autograd.Value
function box.view(op, x, settings)
  local base = current(x)
  local y = apply(op, { base }, settings)
  if getmetatable(y) == Box and type(box.plain(y)) ~= "number" then
    y._view = { base = base, seen = base._value, op = op, settings = settings }
  end
  return y
end

---Raises an error about the caller's program.
---@param message string
---@param ... any
function box.refuse(message, ...)
  error("autograd: " .. message:format(...), 0)
end

---A value as messages show it.
---@param value any
---@return string
function box.describe(value)
  value = box.plain(value)
  if not torch.isTensor(value) then return value == nil and "nil" or "a " .. torch.type(value) end
  if value:dim() == 0 then return "an empty " .. torch.type(value) end
  return ("a %s of %s"):format(torch.type(value), table.concat(value:size():totable(), "x"))
end

box.new, box.apply, box.current, box.snapshot, box.rebind = new, apply, current, snapshot, rebind

return box
