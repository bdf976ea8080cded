---The feed-forward block of a transformer.
local check = require("nn.check")
local define = require("nn.define")
local nn = require("nn.package")
local rules = require("rekindle.options")

require("nn.graph.DAG")

---`nn.GatedFeedForward(size, hidden, [{activation = nn.SiLU(), bias = false}])` is
---`down(activation(gate(x)) * up(x))`, for three nn.Linear of those names. With SiLU that is
---SwiGLU, and with GELU it is GeGLU.
---Shapes: `* x size` -> the same
---@class nn.GatedFeedForward: nn.DAG
local GatedFeedForward, DAG = define("nn.GatedFeedForward", "nn.DAG")
GatedFeedForward.__arguments = { kinds = { hidden = "number" } }

local OPTIONS = { activation = { rules.table }, bias = { rules.boolean, false } }

---@param size integer
---@param hidden integer
---@param options? { activation?: nn.Module, bias?: boolean }
function GatedFeedForward:__init(size, hidden, options)
  DAG.__init(self)
  check.size(self, "size", size)
  check.size(self, "hidden", hidden)
  local read = rules.read("nn.GatedFeedForward", options, OPTIONS)
  local function projection(name, inputs, outputs)
    return nn.Linear(inputs, outputs, read.bias):setName(name)
  end
  local input, product, down = nn.Identity(), nn.CMulTable(), projection("down", hidden, size)
  local activation = check.module(self, read.activation or nn.SiLU())
  self:connect(input, projection("gate", size, hidden), activation, product)
  self:connect(input, projection("up", size, hidden), product, down)
  self:setInput(input):setOutput(down)
end
