---The functions of mathematics that are seldom activations, as layers.
local define = require("nn.define")

---The sine of each element.
---@class nn.Sin: nn.Module
define("nn.Sin", "nn.Module", "Sin")

---The cosine of each element.
---@class nn.Cos: nn.Module
define("nn.Cos", "nn.Module", "Cos")

---The tangent of each element.
---@class nn.Tan: nn.Module
define("nn.Tan", "nn.Module", "Tan")

---The arcsine of each element.
---@class nn.Asin: nn.Module
define("nn.Asin", "nn.Module", "Asin")

---The arccosine of each element.
---@class nn.Acos: nn.Module
define("nn.Acos", "nn.Module", "Acos")

---The arctangent of each element.
---@class nn.Atan: nn.Module
define("nn.Atan", "nn.Module", "Atan")

---The hyperbolic sine of each element.
---@class nn.Sinh: nn.Module
define("nn.Sinh", "nn.Module", "Sinh")

---The hyperbolic cosine of each element.
---@class nn.Cosh: nn.Module
define("nn.Cosh", "nn.Module", "Cosh")

---The error function of each element.
---@class nn.Erf: nn.Module
define("nn.Erf", "nn.Module", "Erf")

---The reciprocal of each element.
---@class nn.Reciprocal: nn.Module
define("nn.Reciprocal", "nn.Module", "Reciprocal")

---The sign of each element.
---@class nn.Sign: nn.Module
define("nn.Sign", "nn.Module", "Sign")

---The floor of each element.
---@class nn.Floor: nn.Module
define("nn.Floor", "nn.Module", "Floor")

---The ceiling of each element.
---@class nn.Ceil: nn.Module
define("nn.Ceil", "nn.Module", "Ceil")

---The whole part of each element.
---@class nn.Trunc: nn.Module
define("nn.Trunc", "nn.Module", "Trunc")
