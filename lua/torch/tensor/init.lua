---Tensors and storages: their classes, and the methods that are not mathematics.
local classes = require("torch.tensor.classes")
local native = require("torch.native")
local torch = require("torch.package")

require("torch.tensor.elements")
require("torch.tensor.pieces")
require("torch.tensor.pointers")

for _, dtype in ipairs(classes.dtypes) do
  classes.declare(dtype.name, native.cpu, dtype, dtype.name:lower())
end
torch.setdefaulttensortype("torch.DoubleTensor")
