---Forward mode. A box's link is its tangent, which is computed along with its value.
local Tape = require("autograd.core.tape")
local backward = require("autograd.core.backward")
local box = require("autograd.core.box")
local buffers = require("autograd.core.buffers")
local elementwise = require("autograd.rules.elementwise")

---@class autograd.Tangents: autograd.Trace
local Tangents = {}
Tangents.__index = Tangents

---@param level? integer
---@return autograd.Tangents
function Tangents.new(level)
  return setmetatable({ level = level or box.next_level(), closed = false }, Tangents)
end

---A vjp is linear in `g`, and its transpose is the jvp. So we get the jvp by differentiating the
---vjp with respect to `g`, in reverse mode.
---@param op autograd.Op
---@param args any[]
---@param tangents any[]
---@param settings any
---@param y autograd.Value
---@return autograd.Value?
local function jvp_from_vjp(op, args, tangents, settings, y)
  local tape, seeds = Tape.new(), {}
  local g = tape:leaf(buffers.zeros(y))
  local all = op.vjp_all and op.vjp_all(g, tangents, args, settings, y)
  for k, tangent in ipairs(tangents) do
    if tangent and all then
      seeds[#seeds + 1] = { all[k], tangent }
    elseif tangent then
      seeds[#seeds + 1] = { op.vjp(g, k, args, settings, y), tangent }
    end
  end
  tape:close()
  return backward.run(tape, seeds)[g._link]
end

---@param op autograd.Op
---@param args any[]
---@param tangents any[] with false for constants
---@param settings any
---@param y autograd.Value
---@return autograd.Value?
function Tangents.record(_, op, args, tangents, settings, y)
  if op.jvp then return op.jvp(tangents, args, settings, y) end
  if op.linear then
    for k, arg in ipairs(args) do
      tangents[k] = k > op.linear and arg or tangents[k] or buffers.zeros(arg)
    end
    return box.apply(op, tangents, settings)
  end
  if not op.bilinear then return jvp_from_vjp(op, args, tangents, settings, y) end
  local first = tangents[1] and box.apply(op, { tangents[1], args[2] }, settings)
  local second = tangents[2] and box.apply(op, { args[1], tangents[2] }, settings)
  return elementwise.sum_of(first, second)
end

return Tangents
