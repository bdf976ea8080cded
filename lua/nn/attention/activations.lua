local check = require("nn.check")
local define = require("nn.define")

---`x * P(X <= x)` for a standard normal `X`.
---@class nn.GELU: nn.Module
local GELU, parent = define("nn.GELU", "nn.Module", "GELU")

---@param approximate? "tanh"|"none" "tanh" gives the form that GPT-2 uses
function GELU:__init(approximate)
  parent.__init(self)
  local known = approximate == nil or approximate == "tanh" or approximate == "none"
  self.approximate = check.that(self, known, '"tanh" or "none" as the form', approximate) == "tanh"
end

---`x * sigmoid(x)`
---@class nn.SiLU: nn.Module
define("nn.SiLU", "nn.Module", "SiLU")
