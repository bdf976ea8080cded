---Lua's operators on boxes.
local box = require("autograd.core.box")
local elementwise = require("autograd.rules.elementwise")
local matmul = require("autograd.rules.matmul")

local Box, plain, new, ops = box.class, box.plain, box.new, elementwise.ops
local getmetatable, type = getmetatable, type

---@param p autograd.Value
---@param q autograd.Value
---@return autograd.Value
local function times(p, q)
  if type(p) == "number" then return ops.scale(q, p) end
  if type(q) == "number" then return ops.scale(p, q) end
  if type(plain(p)) == "number" or type(plain(q)) == "number" then return ops.cmul(p, q) end
  return matmul.times(p, q)
end

---Makes an operator that records two plain numbers as one step of a tape.
---@param compute fun(x: number, u: number): number
---@param row string which gives the derivatives
---@param general fun(p: any, q: any): any for all other operands
---@param setting? number
---@return fun(p: any, q: any): autograd.Value
local function operator(compute, row, general, setting)
  local derivatives = elementwise.number_derivatives(row)
  return function(p, q)
    ---@type any, any, integer, integer, any
    local x, u, first, second, trace = p, q, 0, 0, nil
    if getmetatable(p) == Box then
      x, first, trace = p._value, p._link or 0, p._trace
    end
    if getmetatable(q) == Box and (not trace or q._trace == trace) then
      u, second, trace = q._value, q._link or 0, q._trace
    end
    if type(x) ~= "number" or type(u) ~= "number" or not trace.takes_scalars then
      return general(p, q)
    end
    local y = compute(x, u)
    local d_first, d_second = derivatives(x, u, y, setting)
    return new(y, trace, trace:step(first, d_first, second, d_second))
  end
end

Box.__add = operator(function(x, u)
  return x + u
end, "add", elementwise.add, 1)

Box.__sub = operator(function(x, u)
  return x - u
end, "add", elementwise.subtract, -1)

Box.__mul = operator(function(x, u)
  return x * u
end, "cmul", times)

Box.__div = operator(function(x, u)
  return x / u
end, "cdiv", ops.cdiv)

Box.__mod, Box.__pow = ops.remainder, elementwise.power

---@return autograd.Value
function Box:__unm()
  return self * -1
end

---@param p autograd.Value
---@param q autograd.Value
---@return boolean
function Box.__lt(p, q)
  return plain(p) < plain(q)
end

---@param p autograd.Value
---@param q autograd.Value
---@return boolean
function Box.__le(p, q)
  return plain(p) <= plain(q)
end

---@param p autograd.Box
---@param q autograd.Box
---@return boolean
function Box.__eq(p, q)
  local equal = p._trace == q._trace and p._trace.equal
  if equal then return equal(p, q) end
  return plain(p) == plain(q)
end

---@return string
function Box:__tostring()
  local text = self._trace.text
  return text and text(self) or tostring(plain(self))
end

---@param p any
---@param q any
---@return string
function Box.__concat(p, q)
  return plain(p) .. plain(q)
end
