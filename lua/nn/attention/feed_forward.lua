---The feed-forward block of a transformer.
local check = require("nn.check")
local define = require("nn.define")
local nn = require("nn.package")
local rules = require("rekindle.options")

require("nn.containers.sequential")

---`nn.GatedFeedForward(size, hidden, [{activation = nn.SiLU(), bias = false}])` is
---`down(activation(gate(x)) * up(x))`, for three nn.Linear of those names. With SiLU that is
---SwiGLU, and with GELU it is GeGLU.
---Shapes: `* x size` -> the same
---@class nn.GatedFeedForward: nn.Sequential
local GatedFeedForward, Sequential = define("nn.GatedFeedForward", "nn.Sequential")
GatedFeedForward.__arguments = { kinds = { hidden = "number" } }

local OPTIONS = { activation = { rules.table }, bias = { rules.boolean, false } }

---@param size integer
---@param hidden integer
---@param options? { activation?: nn.Module, bias?: boolean }
function GatedFeedForward:__init(size, hidden, options)
  Sequential.__init(self)
  check.size(self, "size", size)
  check.size(self, "hidden", hidden)
  local read = rules.read("nn.GatedFeedForward", options, OPTIONS)
  local function projection(name, inputs, outputs)
    return nn.Linear(inputs, outputs, read.bias):setName(name)
  end
  local gate = nn.Sequential():add(projection("gate", size, hidden))
  gate:add(check.module(self, read.activation or nn.SiLU()))
  self:add(nn.ConcatTable():add(gate):add(projection("up", size, hidden)))
  self:add(nn.CMulTable()):add(projection("down", hidden, size))
end
