---Dual numbers: a value with its derivative, outside any call of `jvp`. They share one trace, which
---never closes and is below all others. Each owns its two tensors, so work in place writes to them.
local Tangents = require("autograd.core.tangents")
local box = require("autograd.core.box")
local buffers = require("autograd.core.buffers")
local native = require("autograd.native")
local transforms = require("autograd.transforms")

local dual = {}

---@type table
local DUALS = Tangents.new(0)
dual.trace = DUALS

---The read-only views. Every other view is recognised by its `put`.
local VIEWS = { expand = true, unfold = true }

---A jvp may return an operand's tangent itself, or nil for zero. A dual number is written in place,
---so its tangent must be a tensor of its own.
---@param op autograd.Op
---@param args any[]
---@param tangents any[]
---@param settings any
---@param y any
---@return any
function DUALS:record(op, args, tangents, settings, y)
  local given = {}
  for _, tangent in ipairs(tangents) do
    if type(tangent) == "userdata" then given[native.memory_of(tangent)] = true end
  end
  local tangent = Tangents.record(self, op, args, tangents, settings, y) or buffers.zeros(y)
  if type(tangent) ~= "userdata" or op.put or VIEWS[op.name] then return tangent end
  local is_shared = given[native.memory_of(tangent)] or not tangent:isContiguous()
  return is_shared and buffers.copy(tangent) or tangent
end

---The tensors in which a dual number's results are computed, before they are copied into it.
local spares = setmetatable({}, { __mode = "k" })

---@param target autograd.Box
---@return torch.Tensor[]
function DUALS.spares_of(target)
  spares[target] = spares[target] or {}
  return spares[target]
end

---@param target autograd.Box
---@param result autograd.Value
function DUALS.commit(target, result)
  local value, tangent = box.plain(result), box.is(result) and result._link
  if box.is(result) and result._trace ~= DUALS then
    box.refuse("cannot write a value of a tape or of jvp into a dual number")
  end
  target._value:resizeAs(value):copy(value)
  target._link:resizeAs(value)
  if tangent then
    target._link:copy(tangent)
  else
    target._link:zero()
  end
end

---@param a any
---@param b any
---@return boolean
local function same(a, b)
  return a == b or native.same_shape(a, b) and a:type() == b:type() and a:equal(b)
end

---@param p autograd.Box
---@param q autograd.Box
---@return boolean
function DUALS.equal(p, q)
  return same(p._value, q._value) and same(p._link, q._link)
end

---@param self autograd.Box
---@return string
function DUALS.text(self)
  local form = type(self._value) == "number" and "Dual(%s, %s)" or "value:\n%s\nderivative:\n%s"
  return form:format(tostring(self._value), tostring(self._link))
end

---@param value any
local function check_value(value)
  if box.is(value) then box.refuse("a dual number cannot hold a traced value; use jvp") end
  if type(value) == "number" or native.is_floating(value) then return end
  box.refuse("a dual number holds a number or a floating-point tensor, not %s", box.describe(value))
end

---A value and its derivative, both of which it shares. The derivative is 0 by default.
---@param value torch.Tensor|number
---@param derivative? torch.Tensor|number
---@return autograd.Box
function dual.new(value, derivative)
  check_value(value)
  if derivative == nil then return box.new(value, DUALS, buffers.zeros(value)) end
  transforms.check_alike(value, derivative, "the derivative")
  check_value(derivative)
  return box.new(value, DUALS, derivative)
end

---@param value torch.Tensor|number
---@return autograd.Box dual with a derivative of 0
function dual.constant(value)
  return dual.new(value)
end
DUALS.constant = dual.constant

---@param value any a tensor or a number
---@return autograd.Box dual with a derivative of 1 in every element
function dual.variable(value)
  check_value(value)
  return dual.new(value, type(value) == "number" and 1 or buffers.like(value):fill(1))
end

return dual
