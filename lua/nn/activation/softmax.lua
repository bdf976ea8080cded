---The softmax family.
local define = require("nn.define")

---`nn.SoftMax([dim])` is `exp(x) / sum(exp(x))` along `dim`, which counts from the end if negative.
---By default that is the first dimension of a 1D or 3D input, and the second of a 2D or 4D one.
---@class nn.SoftMax: nn.Module
define("nn.SoftMax", "nn.Module", "SoftMax")

---`nn.LogSoftMax([dim])` is the logarithm of SoftMax, computed without overflow.
---@class nn.LogSoftMax: nn.Module
define("nn.LogSoftMax", "nn.Module", "LogSoftMax")

---`nn.SoftMin([dim])` is SoftMax of `-x`.
---@class nn.SoftMin: nn.Module
define("nn.SoftMin", "nn.Module", "SoftMin")

---SoftMax over the channels at each pixel.
---@class nn.SpatialSoftMax: nn.Module
define("nn.SpatialSoftMax", "nn.Module", "SoftMax")

---LogSoftMax over the channels at each pixel.
---@class nn.SpatialLogSoftMax: nn.Module
define("nn.SpatialLogSoftMax", "nn.Module", "LogSoftMax")
